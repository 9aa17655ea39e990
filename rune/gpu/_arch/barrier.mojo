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
