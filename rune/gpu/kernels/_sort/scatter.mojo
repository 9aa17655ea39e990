"""The last launch of a pass: ranking a tile's keys, and scattering them and their values.

The kernel is bound by shared memory and by warp votes. Each warp ranks its keys in the order in
which it loaded them, which keeps the sort stable.
"""

from std.bit import pop_count

from rune.gpu import (
    WARP_SIZE,
    barrier,
    block,
    block_idx,
    cluster_sync_relaxed,
    lane_id,
    size_of,
    syncwarp,
    thread_idx,
    unsafe_stack_allocation,
)
from rune.gpu._arch.integer import vote_ballot_same_bit
from rune.gpu._arch.shared_memory import Shared
from rune.gpu._launching.device import HAS_CLUSTERS
from rune.gpu._launching.pdl import wait_for_prior_grid

from .._core.operators import plus
from .._core.prefetch import prefetch
from .._core.words import in_global, unsigned
from .digits import (
    DIGITS,
    DIGIT_BITS,
    THREADS,
    DigitExtractor,
    Histograms,
    count_one,
    load_tile,
)
from .packed import Packed

comptime _WARPS = THREADS // WARP_SIZE
# With the counters, a tile of this size needs no dynamic shared memory.
comptime _THREAD_BYTES = 128


def max_items_per_thread(key_bytes: Int, value_bytes: Int) -> Int:
    """Keys and values reuse the same shared memory, and even the narrowest takes a register.
    """
    return _THREAD_BYTES // max(4, key_bytes, value_bytes)


@fieldwise_init
struct Pairs(TrivialRegisterPassable):
    """The addresses of some keys, and of their values if they have any."""

    var keys: Int
    var values: Int

    def shares_an_array_with(self, other: Self) -> Bool:
        var mine = [self.keys, self.values if self.values else self.keys]
        return other.keys in mine or other.values in mine


@always_inline
def scatter[
    key: DType, is_float: Bool, value_bytes: Int, items: Int
](job: Tuple[Pairs, Pairs, Histograms, DigitExtractor[key, is_float], Int]):
    """The kernel. `job` starts with the destination and the source, and ends with the prefetch
    distance.
    """
    comptime tile, value = THREADS * items, unsigned[max(1, value_bytes)]
    var dst, src, histograms, digit, prefetch_ahead = job
    var sorted = unsafe_stack_allocation[
        tile * max(size_of[key](), value_bytes),
        UInt8,
        alignment=16,
        address_space=.SHARED,
    ]()
    var sorted_keys = sorted.unsafe_bitcast[Scalar[key]]()
    var counters = _shared[.uint32, _WARPS * DIGITS]()
    # A key's position in the output is its rank in the sorted tile plus its digit's offset.
    var digit_offsets = _shared[.int, DIGITS]()
    var own_counters = counters.unsafe_offset((thread_idx.x >> 5) * DIGITS)
    comptime for i in range(DIGITS // WARP_SIZE):
        own_counters[unsafe_offset=i * WARP_SIZE + lane_id()] = 0
    syncwarp()

    wait_for_prior_grid()
    # The grid is rounded up to whole clusters.
    if block_idx.x >= histograms.tiles:
        return
    # The padding past the end has the last digit, and so stays last.
    var keys = load_tile[items](
        src.keys, block_idx.x, histograms.length, digit.padding_key
    )
    var before, total = _global_counts(histograms)
    if thread_idx.x == 0:
        var start = block_idx.x * tile + prefetch_ahead
        var end = min(start + tile, histograms.length)
        prefetch(
            src.keys + start * size_of[key](), src.keys + end * size_of[key]()
        )
        prefetch(
            src.values + start * value_bytes, src.values + end * value_bytes
        )
    digit_offsets[unsafe_offset=thread_idx.x] = before
    # Count each warp's digits, and turn the counts into each warp's first rank for each digit.
    var digits = Packed[items, bytes=1]()
    comptime for item in range(items):
        count_one(own_counters, digit(keys[item]))
        digits.put[item](digit(keys[item]))
    # Thread `d` reads every warp's counter of digit `d`.
    barrier()
    var lower = _counts_to_ranks(counters, total)
    if histograms.tiles > 1:
        digit_offsets[unsafe_offset=thread_idx.x] += lower
    # Each warp reads the ranks that other warps' threads wrote.
    barrier()

    # Rank the keys, which sorts the tile in shared memory.
    var ranks = Packed[items, bytes=2]()
    comptime for item in range(items):
        var rank = _claim_rank(own_counters, digits.get[item]())
        sorted_keys[unsafe_offset=rank] = keys[item]
        ranks.put[item](rank)
    var values = Array[Scalar[value], items](uninitialized=True)
    comptime if value_bytes:
        values = load_tile[items](
            src.values, block_idx.x, histograms.length, Scalar[value]()
        )
    _sync_before_stores()

    # Store the keys in sorted order, and then the values.
    var remaining = Int32(
        min(histograms.length - block_idx.x * tile, tile) - thread_idx.x
    )
    comptime for item in range(items):
        var rank = item * THREADS + thread_idx.x
        var moved = sorted_keys[unsafe_offset=rank]
        digits.put[item](digit(moved))
        var position = digit_offsets[unsafe_offset=digit(moved)] + rank
        if Int32(item * THREADS) < remaining:
            in_global[key](dst.keys)[unsafe_offset=position] = moved
        _end_batch[item]()
    comptime if value_bytes:
        var sorted_values = sorted.unsafe_bitcast[Scalar[value]]()
        # The values overwrite the keys, so every thread must have read its keys.
        barrier()
        comptime for item in range(items):
            sorted_values[unsafe_offset=ranks.get[item]()] = values[item]
        _sync_before_stores()
        comptime for item in range(items):
            var rank = item * THREADS + thread_idx.x
            var moved = sorted_values[unsafe_offset=rank]
            var position = (
                digit_offsets[unsafe_offset=digits.get[item]()] + rank
            )
            if Int32(item * THREADS) < remaining:
                in_global[value](dst.values)[unsafe_offset=position] = moved
            _end_batch[item]()


@always_inline
def _sync_before_stores():
    """Synchronizes the block, and its cluster, so that adjacent tiles store at the same time.

    Where two tiles' runs share a sector, the L2 cache merges the stores only if they arrive
    close together. Otherwise it must read the sector from DRAM.
    """
    barrier()
    comptime if HAS_CLUSTERS:
        cluster_sync_relaxed()


@always_inline
def _end_batch[item: Int]():
    """Stops ptxas from starting on every item at once, which would run out of registers.
    """
    comptime if item % 8 == 7:
        syncwarp()


@always_inline
def _shared[dtype: DType, count: Int]() -> Shared[dtype]:
    return unsafe_stack_allocation[
        count, Scalar[dtype], address_space=.SHARED
    ]()


@always_inline
def _global_counts(histograms: Histograms) -> Tuple[Int, Int]:
    """Returns how many keys have this thread's digit in earlier tiles, and in all.
    """
    if histograms.tiles == 1:
        return 0, 0
    var segment = Int(
        UInt32(block_idx.x) // UInt32(histograms.tiles_per_segment)
    )
    var in_segment = Int(histograms.of_tile(block_idx.x, thread_idx.x)[])
    return (
        histograms.of_segment(segment, thread_idx.x)[] + in_segment,
        histograms.of_segment(histograms.segments, thread_idx.x)[],
    )


@always_inline
def _counts_to_ranks(counters: Shared[.uint32], total: Int) -> Int:
    """Replaces each warp's count of a digit by the rank of its first such key.

    Returns how many keys outside this tile have a lower digit than this thread's.
    """
    var column = counters.unsafe_offset(thread_idx.x)
    var counts = SIMD[.uint32, _WARPS]()
    comptime for warp in range(_WARPS):
        counts[warp] = column[unsafe_offset=warp * DIGITS]
    # A tile's count takes 16 bits, so one scan serves both sums.
    var lower = block.scan[block_size=THREADS, exclusive=True](
        plus[DType.int], 0, total << 16 | Int(counts.reduce_add())
    )
    var rank = UInt32(lower & 0xFFFF)
    comptime for warp in range(_WARPS):
        column[unsafe_offset=warp * DIGITS] = rank
        rank += counts[warp]
    return (lower >> 16) - (lower & 0xFFFF)


@always_inline
def _claim_rank(counters: Shared[.uint32], digit: UInt32) -> UInt32:
    """Gives the lanes that share a digit that digit's next ranks, in lane order.
    """
    var peers = _match_any(digit)
    var rank = counters[unsafe_offset=digit] + pop_count(
        peers & ((1 << UInt32(lane_id())) - 1)
    )
    # Every peer must have read the counter before the last peer advances it.
    syncwarp()
    if peers >> UInt32(lane_id()) == 1:
        counters[unsafe_offset=digit] = rank + 1
    syncwarp()
    return rank


@always_inline
def _match_any(digit: UInt32) -> UInt32:
    """Returns the mask of the lanes with the same digit.

    Eight ballots are faster than `match.any`, which loops over the distinct values.
    """
    var peers = UInt32.MAX
    comptime for bit in range(DIGIT_BITS):
        peers &= vote_ballot_same_bit[bit](digit)
    return peers
