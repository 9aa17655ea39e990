"""The first two launches of a pass: each segment's digit counts, and their scan."""

from rune.gpu import (
    WARP_SIZE,
    barrier,
    block_idx,
    lane_id,
    thread_idx,
    unsafe_stack_allocation,
)
from rune.gpu._launching.pdl import wait_for_prior_grid

from .digits import DIGITS, DigitExtractor, Histograms, count_one, load_tile

comptime SCAN_THREADS = 1024
comptime SCAN_BLOCKS = DIGITS // WARP_SIZE
comptime _SCAN_WARPS = SCAN_THREADS // WARP_SIZE
comptime _SEGMENTS_PER_WARP = 18
comptime MAX_SEGMENTS = _SCAN_WARPS * _SEGMENTS_PER_WARP


@always_inline
def count_digits[
    bits: DType, is_float: Bool, items: Int
](job: Tuple[Int, Histograms, DigitExtractor[bits, is_float]]):
    """Counts one segment's digits. `job` starts with the address of the keys.

    The padding past the end is counted too. It has the last digit, so it displaces no key.
    """
    var address, histograms, digit = job
    var first = block_idx.x * histograms.tiles_per_segment
    var end = min(first + histograms.tiles_per_segment, histograms.tiles)
    var counters = unsafe_stack_allocation[
        DIGITS, UInt32, address_space=.SHARED
    ]()
    var running_count = UInt32(0)
    counters[unsafe_offset=thread_idx.x] = 0
    wait_for_prior_grid()
    for tile in range(first, end):
        var keys = load_tile[items](
            address, tile, histograms.length, digit.padding_key
        )
        histograms.of_tile(tile, thread_idx.x)[] = running_count
        # Every thread must have read its counter before any thread increments it.
        barrier()
        comptime for item in range(items):
            count_one(counters, digit(keys[item]))
        # All the tile's keys must be counted before the counters are read.
        barrier()
        running_count = counters[unsafe_offset=thread_idx.x]
    histograms.of_segment(block_idx.x, thread_idx.x)[] = Int(running_count)


@always_inline
def scan_histograms(histograms: Histograms):
    """Replaces each digit's counts by their exclusive scan over the segments.

    A block takes 32 digits, and each of its warps a range of segments.
    """
    var segments = histograms.segments
    var column = histograms.of_segment(0, block_idx.x * WARP_SIZE + lane_id())
    var warp = thread_idx.x >> 5
    var per_warp = (segments + _SCAN_WARPS - 1) >> 5
    var first = warp * per_warp
    var own_segments = min(per_warp, segments - first)
    var counts = Array[UInt32, _SEGMENTS_PER_WARP](fill=0)
    wait_for_prior_grid()
    comptime for i in range(_SEGMENTS_PER_WARP):
        if i < own_segments:
            counts[i] = UInt32(column[unsafe_offset=(first + i) * DIGITS])
    var total = 0
    comptime for i in range(_SEGMENTS_PER_WARP):
        total += Int(counts[i])
    var totals = unsafe_stack_allocation[
        SCAN_THREADS, Int, address_space=.SHARED
    ]()
    totals[unsafe_offset=thread_idx.x] = total
    # Each warp reads the totals of the warps before it.
    barrier()
    var position = 0
    comptime for other in range(_SCAN_WARPS - 1):
        if other < warp:
            position += totals[unsafe_offset=other * WARP_SIZE + lane_id()]
    comptime for i in range(_SEGMENTS_PER_WARP):
        if i < own_segments:
            column[unsafe_offset=(first + i) * DIGITS] = position
        position += Int(counts[i])
    if warp == _SCAN_WARPS - 1:
        column[unsafe_offset=segments * DIGITS] = position
