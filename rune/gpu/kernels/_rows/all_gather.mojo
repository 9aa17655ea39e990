"""An all-gather of one value per block, into the shared memory of each block of a team.

A cluster uses distributed shared memory. Other teams use signals in global memory. Both are
double-buffered: a block cannot start its third all-gather before the others have sent their
second, and by then they have read the first.
"""

from rune.gpu import (
    WARP_SIZE,
    barrier,
    block_dim,
    block_idx,
    fence_mbarrier_init,
    thread_idx,
)
from rune.gpu._arch.cluster import (
    barrier_cluster_arrive_relaxed,
    barrier_cluster_wait,
    st_async,
)
from rune.gpu._arch.global_memory import prefetch_global_l2
from rune.gpu._arch.mbarrier import (
    mbarrier_arrive_expect_tx,
    mbarrier_init,
    mbarrier_wait_parity,
)
from rune.gpu._launching.signals import SIGNAL_BYTES, load_signal, store_signal


comptime Slot = Pointer[UInt64, MutUntrackedOrigin, address_space=.SHARED]

# A buffer has one slot per block, followed by an mbarrier.
comptime _MBARRIER = WARP_SIZE
comptime GATHER_SLOTS = _MBARRIER + 1

# Each block has two signals in each buffer. The four fill one 32-byte sector.
comptime SIGNALS_PER_BLOCK = 4


@always_inline
def join_cluster(first_buffer: Slot, stride: Int):
    """Tells the cluster that this block has started, and that its mbarriers are ready.
    """
    # ptxas turns a plain `if` into predicates, and racecheck then counts idle threads as writers.
    var buffer = UInt32(thread_idx.x)
    while buffer < 2:
        mbarrier_init[1](
            _address(first_buffer, Int(buffer) * stride + _MBARRIER)
        )
        fence_mbarrier_init()
        buffer += UInt32(block_dim.x)
    barrier_cluster_arrive_relaxed()


@always_inline
def all_gather_in_cluster(
    slots: Slot,
    bits: UInt64,
    exchange: UInt32,
    block_rank: Int32,
    blocks: Int32,
):
    """An asynchronous store needs no fence, which would wait for global memory.

    It releases at the cluster's scope, and must be acquired at that scope. That invalidates
    the L1 cache, so one warp does it for the block.
    """
    # Every thread arrived in `join_cluster`, so every thread waits.
    if exchange == 0:
        barrier_cluster_wait()
    if thread_idx.x < WARP_SIZE:
        _all_gather_in_warp(slots, bits, exchange, block_rank, blocks)
    barrier()


@always_inline
def _all_gather_in_warp(
    slots: Slot,
    bits: UInt64,
    exchange: UInt32,
    block_rank: Int32,
    blocks: Int32,
):
    var mbarrier = _address(slots, _MBARRIER)
    if thread_idx.x == 0:
        mbarrier_arrive_expect_tx(mbarrier, UInt32(8 * blocks))
    if Int32(thread_idx.x) < blocks:
        st_async(
            UInt32(thread_idx.x),
            _address(slots, Int(block_rank)),
            bits,
            mbarrier,
        )
    mbarrier_wait_parity[acquire_cluster=True](mbarrier, exchange >> 1 & 1)


@always_inline
def prefetch_signals(signals: Int):
    """Prefetches this block's signals, which earlier rows have evicted from L2.
    """
    if thread_idx.x == 0:
        prefetch_global_l2(_signal(signals, Int32(block_idx.x), 0))


@always_inline
def all_gather_by_signals[
    words: Int
](
    signals: Int,
    slots: Slot,
    bits: UInt64,
    exchange: UInt32,
    block_rank: Int32,
    blocks: Int32,
):
    """Gathers the low `words` 32-bit words of `bits`. All the team's blocks must be co-resident.
    """
    var other = Int32(thread_idx.x)
    if other < blocks:
        var first = _signal(
            signals, Int32(block_idx.x) - block_rank + other, exchange
        )
        var received = UInt64(0)
        comptime for word in range(words):
            var address = first + word * SIGNAL_BYTES
            if other == block_rank:
                store_signal(
                    address, exchange + 1, UInt32(bits >> UInt64(32 * word))
                )
        comptime for word in range(words):
            while True:
                var tag, own = load_signal(first + word * SIGNAL_BYTES)
                if tag == exchange + 1:
                    received |= UInt64(own) << UInt64(32 * word)
                    break
        slots[unsafe_offset=other] = received
    barrier()


@always_inline
def _signal(signals: Int, block: Int32, exchange: UInt32) -> Int:
    var index = Int(block) * SIGNALS_PER_BLOCK + Int(exchange & 1) * 2
    return signals + index * SIGNAL_BYTES


@always_inline
def _address(slots: Slot, index: Int) -> UInt32:
    return UInt32(Int(slots.unsafe_offset(index)))
