"""An all-reduce over a team: by shuffles, then shared memory, then between blocks."""

from std.bit import count_trailing_zeros, next_power_of_two

from rune.gpu import (
    WARP_SIZE,
    block_idx,
    ceildiv,
    shuffle_xor,
    size_of,
    syncwarp,
    thread_idx,
    unsafe_stack_allocation,
)
from rune.gpu._arch.barrier import barrier_sync
from rune.gpu._arch.cluster import cluster_ctarank, clusterid_x
from rune.gpu._warp import LANE_BITS, butterfly_reduce, from_words, to_words

from .._core.device import HAS_CLUSTERS, MAX_CLUSTER_SIZE
from .._core.operators import plus
from .._core.words import element, pack
from .all_gather import (
    GATHER_SLOTS,
    Slot,
    prefetch_signals,
    join_cluster,
    all_gather_in_cluster,
    all_gather_by_signals,
)
from .config import RowConfig

# An exchange uses one slot per shuffle group, followed by the all-gather's slots.
comptime _GROUP_SLOTS = WARP_SIZE
comptime _SLOTS = _GROUP_SLOTS + GATHER_SLOTS


@always_inline
def to_bits(value: Scalar) -> UInt64:
    comptime assert (
        size_of[value.dtype]() <= 8
    ), "a row is reduced in at most 64 bits"
    return element[.uint64, .uint64](pack(value), 0)


@always_inline
def from_bits[dtype: DType](bits: UInt64) -> Scalar[dtype]:
    return element[dtype, dtype](pack(bits), 0)


struct TeamLayout(TrivialRegisterPassable):
    """A `RowConfig`, precomputed on the host to save instructions in the kernel.
    """

    var threads: Int32
    var blocks: Int32
    var lanes: Int32
    var teams_in_block: Int32
    var lane_bits: Int32
    var groups: Int32
    var groups_rounded: Int32
    """The groups of a team in one block, rounded up to a power of two."""
    var inverse: Int32
    """The reciprocal of `threads` in 16.16 fixed point, for dividing a thread index."""

    def __init__(out self, config: RowConfig):
        self.threads, self.blocks = Int32(config.threads), Int32(config.blocks)
        self.lanes = Int32(config.lanes)
        self.teams_in_block = Int32(config.teams_in_block)
        self.lane_bits = count_trailing_zeros(self.lanes)
        self.groups = self.threads // self.lanes
        self.groups_rounded = next_power_of_two(self.groups)
        self.inverse = (
            ceildiv(Int32(1 << 16), self.threads) if config.teams_in_block
            > 1 else 0
        )


struct Team(TrivialRegisterPassable):
    """One thread's view of its team.

    Exchanges through shared memory are double-buffered, so each needs only one barrier. A thread
    that writes a buffer has passed the previous exchange's barrier, so every other thread has
    finished reading that buffer.

    Teams that share a warp or a block may make different reductions. A shuffle, or a barrier
    that is not `.aligned`, waits until each thread has reached one anywhere in the code, or has
    exited. Every reduction runs the same sequence of those that involve other teams, so any two
    reductions stay in step. A team reads only its own lanes and slots.
    """

    var index: Int
    """The team's index in the grid."""
    var thread_rank: Int32
    """This thread's rank in the team."""
    var block_rank: Int32
    """This block's rank in the team."""
    var exchanges: UInt32
    var _layout: TeamLayout
    var _first_thread: Int32
    var _slots: Slot
    var _signals: Int

    @always_inline
    def __init__(out self, layout: TeamLayout, signals: Int):
        """`signals` is the address of the blocks' signals, or 0 if they need none.
        """
        var in_block = _thread() * layout.inverse >> 16
        self._layout, self.exchanges, self._signals = layout, 0, signals
        self._first_thread = in_block * layout.threads
        self._slots = unsafe_stack_allocation[
            2 * _SLOTS, UInt64, address_space=.SHARED
        ]()
        self.thread_rank, self.block_rank = _thread() - self._first_thread, 0
        self.index = block_idx.x * Int(layout.teams_in_block) + Int(in_block)
        if signals:
            var index = UInt32(block_idx.x) // UInt32(layout.blocks)
            self._join(
                Int32(index),
                Int32(block_idx.x) - Int32(index) * layout.blocks,
            )
            prefetch_signals(signals)
        elif layout.blocks > 1:
            comptime if HAS_CLUSTERS:
                self._join(clusterid_x(), cluster_ctarank())
                join_cluster(self._slots.unsafe_offset(_GROUP_SLOTS), _SLOTS)

    @always_inline
    def _join(mut self, index: Int32, block_rank: Int32):
        self.index, self.block_rank = Int(index), block_rank
        self.thread_rank += block_rank * self._layout.threads

    @always_inline
    def size(self) -> Int32:
        return self._layout.threads * self._layout.blocks

    @always_inline
    def synchronize(mut self):
        """Orders the team's accesses to memory, as any reduction does."""
        _ = self.reduce(plus[DType.uint32], UInt32(0), UInt32(0))

    @always_inline
    def reduce[
        dtype: DType,
        //,
        Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
    ](
        mut self,
        combine: Combine,
        identity: Scalar[dtype],
        value: Scalar[dtype],
    ) -> Scalar[dtype]:
        """Every thread gets the same bits."""
        var layout = self._layout
        var total = self._reduce_lanes(combine, value, layout.lanes)
        if layout.groups == 1 and layout.blocks == 1:
            syncwarp()
            return total
        var slots = self._slots.unsafe_offset(Int(self.exchanges & 1) * _SLOTS)
        if _thread() & (layout.lanes - 1) == 0:
            slots[unsafe_offset=_thread() >> layout.lane_bits] = to_bits(total)
        barrier_sync[0]()
        total = identity
        var lane = _thread() & (layout.groups_rounded - 1)
        if lane < layout.groups:
            var group = (self._first_thread >> layout.lane_bits) + lane
            total = from_bits[dtype](slots[unsafe_offset=group])
        total = self._reduce_lanes(combine, total, layout.groups_rounded)
        var exchange, gathered = self.exchanges, slots.unsafe_offset(
            _GROUP_SLOTS
        )
        var bits, blocks = to_bits(total), layout.blocks
        if self._signals:
            comptime words = ceildiv(size_of[dtype](), 4)
            all_gather_by_signals[words](
                self._signals, gathered, bits, exchange, self.block_rank, blocks
            )
            total = _reduce_slots[WARP_SIZE](
                combine, identity, gathered, blocks
            )
        elif blocks > 1:
            comptime if HAS_CLUSTERS:
                all_gather_in_cluster(
                    gathered, bits, exchange, self.block_rank, blocks
                )
                total = _reduce_slots[MAX_CLUSTER_SIZE](
                    combine, identity, gathered, blocks
                )
        self.exchanges += 1
        return total

    @always_inline
    def _group_mask(self) -> UInt32:
        var lanes = UInt32(self._layout.lanes)
        var first = UInt32(_thread()) & (UInt32(WARP_SIZE) - lanes)
        return UInt32.MAX >> (UInt32(WARP_SIZE) - lanes) << first

    @always_inline
    def _reduce_lanes[
        dtype: DType,
        //,
        Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
    ](self, combine: Combine, value: Scalar[dtype], lanes: Int32) -> Scalar[
        dtype
    ]:
        """A butterfly reduction over `lanes` adjacent lanes of one shuffle group.
        """
        if lanes == Int32(WARP_SIZE):
            return butterfly_reduce[WARP_SIZE](combine, value)
        var total = value
        comptime for step in range(LANE_BITS):
            if Int32(1 << step) >= lanes:
                return total
            var words = to_words(total)
            comptime for i in range(words.length):
                # Other teams may reduce fewer words, so only the first involves them.
                var mask = self._group_mask() if i else UInt32.MAX
                words[i] = shuffle_xor(UInt(mask), words[i], UInt32(1 << step))
            total = combine(total, from_words[Scalar[dtype]](words))
        return total


@always_inline
def _reduce_slots[
    dtype: DType,
    Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
    //,
    max_count: Int,
](
    combine: Combine, identity: Scalar[dtype], slots: Slot, count: Int32
) -> Scalar[dtype]:
    var lane, value = _thread() & Int32(max_count - 1), identity
    if lane < count:
        value = from_bits[dtype](slots[unsafe_offset=lane])
    return butterfly_reduce[max_count](combine, value)


@always_inline
def _thread() -> Int32:
    return Int32(thread_idx.x)
