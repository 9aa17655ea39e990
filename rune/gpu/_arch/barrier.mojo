"""Named barriers within a block.

Unlike `__syncthreads()`, `barrier.sync` is not `.aligned`: the threads of a warp may reach it
from different branches.
"""

from std.collections.string.string_span import get_static_string
from std.sys import inlined_assembly

from .ptx import asm


@always_inline
def barrier_sync[id: Int]():
    """Waits for every thread of the block that has not exited."""
    asm[String(t"barrier.sync {id};")]()


@always_inline
def barrier_sync[id: Int](threads: UInt32):
    """Waits until `threads` threads, a multiple of 32, have arrived."""
    asm[String(t"barrier.sync {id}, $0;"), "r"](threads)


@always_inline
def barrier_red_or[id: Int](threads: UInt32, condition: Bool) -> Bool:
    """Waits likewise, and tells whether the condition holds in any of them."""
    return inlined_assembly[
        get_static_string[String(t"barrier.red.or.pred $0, {id}, $1, $2;")](),
        Bool,
        constraints="=b,r,b,~{memory}",
    ](threads, condition)
