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
from rune.gpu._arch.integer import activemask, redux_or
from rune.gpu._launching.device import COMPUTE_CAPABILITY, HAS_CLUSTERS
from rune.gpu._warp import LANE_BITS, butterfly_reduce, from_words, to_words

from .._core.operators import either, plus
from .._core.words import element, pack
from .all_gather import (
    GATHER_SLOTS,
    Slot,
    prefetch_signals,
    join_cluster,
    all_gather_in_cluster,
    all_gather_by_signals,
)
from .config import MAX_SHORT_LANES, SHORT_ROW_BLOCK, RowConfig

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
    var _is_lockstep: Bool

    @always_inline
    def __init__(out self, layout: TeamLayout, signals: Int):
        """`signals` is the address of the blocks' signals, or 0 if they need none.
        """
        var in_block = _thread() * layout.inverse >> 16
        self._layout, self.exchanges, self._signals = layout, 0, signals
        self._first_thread = in_block * layout.threads
        self._is_lockstep = True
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
    def __init__(out self, *, in_warp: TeamLayout):
        """Makes a team of a few lanes, whose reductions involve no other team.

        Its shuffles are slower, but the warp can still meet once each team has finished.
        """
        var layout = in_warp
        layout.lanes = Int32(min(UInt32(layout.lanes), MAX_SHORT_LANES))
        layout.threads, layout.groups, layout.blocks = layout.lanes, 1, 1
        self._layout, self.exchanges, self._signals = layout, 0, 0
        self._is_lockstep = False
        self._slots = Slot.unsafe_dangling()
        self.thread_rank, self.block_rank = _thread() & (layout.lanes - 1), 0
        self._first_thread = _thread() - self.thread_rank
        self.index = (block_idx.x * SHORT_ROW_BLOCK + thread_idx.x) >> Int(
            layout.lane_bits
        )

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
        var team = self

        @always_inline
        def across(
            value: Scalar[dtype], lanes: Int32
        ) {imm combine, var team} -> Scalar[dtype]:
            return team.reduce_lanes(combine, value, lanes)

        return self.reduce_levels(across, identity, value)

    @always_inline
    def reduce_levels[
        dtype: DType,
        //,
        Across: def(Scalar[dtype], Int32) -> Scalar[dtype],
    ](
        mut self, across: Across, identity: Scalar[dtype], value: Scalar[dtype]
    ) -> Scalar[dtype]:
        """`across(value, lanes)` reduces over that many adjacent lanes.

        It is applied to a group's threads, then to a block's groups, then to the team's blocks.
        """
        var layout = self._layout
        var total = across(value, layout.lanes)
        if layout.groups == 1 and layout.blocks == 1:
            if self._is_lockstep:
                syncwarp()
            return total
        var slots = self._slots.unsafe_offset(Int(self.exchanges & 1) * _SLOTS)
        if _thread() & (layout.lanes - 1) == 0:
            slots[unsafe_offset=_thread() >> layout.lane_bits] = to_bits(total)
        barrier_sync[0]()
        var own = slots.unsafe_offset(self._first_thread >> layout.lane_bits)
        total = across(
            _read_slot(own, layout.groups, layout.groups_rounded, identity),
            layout.groups_rounded,
        )
        if layout.blocks > 1:
            var gathered = slots.unsafe_offset(_GROUP_SLOTS)
            self._all_gather(gathered, total)
            comptime lanes = Int32(WARP_SIZE)
            total = across(
                _read_slot(gathered, layout.blocks, lanes, identity), lanes
            )
        self.exchanges += 1
        return total

    @always_inline
    def reduce_or(mut self, bits: Scalar) -> type_of(bits):
        """Reduces by a bitwise OR, over a team of whole warps."""
        comptime Bits = type_of(bits)
        comptime if COMPUTE_CAPABILITY < 8.0:
            return self.reduce(either[bits.dtype], Bits(0), bits)

        @always_inline
        def across(own: Bits, lanes: Int32) -> Bits:
            var words = to_words(own)
            comptime for i in range(words.length):
                words[i] = redux_or(words[i])
            return from_words[Bits](words)

        return self.reduce_levels(across, Bits(0), bits)

    @always_inline
    def _all_gather(self, slots: Slot, value: Scalar):
        var bits, blocks = to_bits(value), self._layout.blocks
        if self._signals:
            all_gather_by_signals[ceildiv(size_of[value.dtype](), 4)](
                self._signals,
                slots,
                bits,
                self.exchanges,
                self.block_rank,
                blocks,
            )
        else:
            comptime if HAS_CLUSTERS:
                all_gather_in_cluster(
                    slots, bits, self.exchanges, self.block_rank, blocks
                )

    @always_inline
    def is_whole_warps(self) -> Bool:
        return self._layout.lanes == Int32(WARP_SIZE)

    @always_inline
    def assume_one_block(mut self):
        """Spares the compiler the code for several. Only a team of whole warps can have several.
        """
        self._layout.blocks = 1

    @always_inline
    def _group_mask(self) -> UInt32:
        """A shuffle takes longer for each different mask, so a converged warp shares one.
        """
        var lanes = UInt32(self._layout.lanes)
        if activemask() == UInt32.MAX:
            return UInt32.MAX
        var first = UInt32(_thread()) & (UInt32(WARP_SIZE) - lanes)
        return UInt32.MAX >> (UInt32(WARP_SIZE) - lanes) << first

    @always_inline
    def reduce_lanes[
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
        var total, own_mask = value, UInt32.MAX
        if size_of[dtype]() > 4 or not self._is_lockstep:
            own_mask = self._group_mask()
        comptime for step in range(LANE_BITS):
            if Int32(1 << step) >= lanes:
                return total
            var words = to_words(total)
            comptime for i in range(words.length):
                # Other teams may reduce fewer words, so only the first involves them.
                var is_joint = i == 0 and self._is_lockstep
                var mask = UInt32.MAX if is_joint else own_mask
                words[i] = shuffle_xor(UInt(mask), words[i], UInt32(1 << step))
            total = combine(total, from_words[Scalar[dtype]](words))
        return total


@always_inline
def _read_slot[
    dtype: DType
](slots: Slot, count: Int32, lanes: Int32, identity: Scalar[dtype]) -> Scalar[
    dtype
]:
    """Gives `count` slots to each run of `lanes` lanes."""
    var lane = _thread() & (lanes - 1)
    return (
        from_bits[dtype](slots[unsafe_offset=lane]) if lane
        < count else identity
    )


@always_inline
def _thread() -> Int32:
    return Int32(thread_idx.x)
