"""Prefetching a later block's input into the L2 cache (sm_90).

A block that waits for other blocks, or computes for long, has no loads in flight meanwhile. So
each block also prefetches a range of its own size, further ahead. That keeps DRAM busy, and
shortens the latency of each block's own loads.
"""

from rune.gpu import Queue
from rune.gpu._arch.tma import cp_async_bulk_prefetch_l2
from rune.gpu._launching.device import COMPUTE_CAPABILITY, multiprocessors

from .words import VECTOR_BYTES

# Data that is prefetched much further ahead is evicted by the stores in between.
comptime _BYTES_PER_SM = 24 * 1024
# For blocks that exchange values through global memory, and would queue behind the prefetches.
comptime _SHORT_RANGE_BYTES_PER_SM = 13 * 1024


def prefetch_distance(
    queue: Queue, input_bytes: Int, *, short_range: Bool = False
) raises -> Int:
    """Returns how many elements ahead to prefetch. `input_bytes` is one element of each input.
    """
    var bytes_per_sm = (
        _SHORT_RANGE_BYTES_PER_SM if short_range else _BYTES_PER_SM
    )
    return multiprocessors(queue) * bytes_per_sm // max(1, input_bytes)


@always_inline
def prefetch(start: Int, end: Int):
    """Prefetches the aligned part of an address range. One thread of the block calls it.
    """
    comptime if COMPUTE_CAPABILITY >= 9.0:
        var first = (start + VECTOR_BYTES - 1) & -VECTOR_BYTES
        var bytes = (end & -VECTOR_BYTES) - first
        if bytes > 0:
            cp_async_bulk_prefetch_l2(first, UInt32(bytes))
