"""Named barriers within a block.

Unlike `__syncthreads()`, `barrier.sync` is not `.aligned`: the threads of a warp may reach it
from different branches.
"""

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
def bar_sync_warpgroup(warp: UInt32):
    """Synchronizes the first warpgroup on barrier 2, and the second on barrier 3.

    The ids are immediates, because an id in a register makes the block reserve all 16 barriers.
    """
    asm[
        (
            "{ .reg .pred p; setp.lt.u32 p, $0, 4;"
            " @p bar.sync 2, 128; @!p bar.sync 3, 128; }"
        ),
        "r",
    ](warp)
