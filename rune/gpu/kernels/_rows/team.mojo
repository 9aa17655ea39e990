"""Combining one value from each of the threads that share a row."""

from std.bit import count_trailing_zeros, next_power_of_two

from rune.gpu import (
    WARP_SIZE,
    barrier,
    block_idx,
    ceildiv,
    inlined_assembly,
    size_of,
    thread_idx,
    unsafe_stack_allocation,
)

from ..._lanes import LANE_BITS, from_partner, reduce_groups
from .._card import HAS_CLUSTERS, MOST_CLUSTERED
from .._vectors import element, pack
from .plan import Plan

# One exchange has a slot for each group, then one for each block, then an mbarrier.
comptime _BLOCK_SLOTS = WARP_SIZE
comptime _MBARRIER = _BLOCK_SLOTS + MOST_CLUSTERED
comptime _SLOTS = _MBARRIER + 1

comptime Slot = Pointer[UInt64, MutUntrackedOrigin, address_space=.SHARED]


@always_inline
def to_bits(value: Scalar) -> UInt64:
    comptime assert (
        size_of[value.dtype]() <= 8
    ), "a row is reduced in at most 64 bits"
    return element[.uint64, .uint64](pack(value), 0)


@always_inline
def from_bits[dtype: DType](bits: UInt64) -> Scalar[dtype]:
    return element[dtype, dtype](pack(bits), 0)


struct Seating(TrivialRegisterPassable):
    """A plan, in the form that takes a thread fewest instructions."""

    var threads: Int32
    var blocks: Int32
    var lanes: Int32
    var teams_in_block: Int32
    var lane_bits: Int32
    var groups: Int32
    var groups_rounded: Int32
    """The groups of a team in one block, rounded up to a power of two."""
    var inverse: Int32
    """A thread's number times this is its team's, with 16 bits after the point."""

    def __init__(out self, plan: Plan):
        self.threads, self.blocks = Int32(plan.threads), Int32(plan.blocks)
        self.lanes = Int32(plan.lanes)
        self.teams_in_block = Int32(plan.teams_in_block)
        self.lane_bits = count_trailing_zeros(self.lanes)
        self.groups = self.threads // self.lanes
        self.groups_rounded = next_power_of_two(self.groups)
        self.inverse = (
            ceildiv(Int32(1 << 16), self.threads) if plan.teams_in_block
            > 1 else 0
        )


struct Team(TrivialRegisterPassable):
    """Exchanges take turns at two sets of slots, so each needs only one barrier.

    A thread that writes a set has passed the barrier of the exchange between, and
    so every other thread has finished reading that set.
    """

    var first_in_block: Int
    """The number of the block's first team."""
    var number: Int
    """The team's place in the grid."""
    var member: Int32
    """This thread's place in the team."""
    var rank: Int32
    """This block's place in the team."""
    var _seating: Seating
    var _first_thread: Int32
    var _exchanges: UInt32
    var _slots: Slot

    @always_inline
    def __init__(out self, seating: Seating):
        var in_block = _thread() * seating.inverse >> 16
        self._seating, self._exchanges = seating, 0
        self._first_thread = in_block * seating.threads
        self._slots = unsafe_stack_allocation[
            2 * _SLOTS, UInt64, address_space=.SHARED
        ]()
        self.first_in_block = block_idx.x * Int(seating.teams_in_block)
        self.member, self.rank = _thread() - self._first_thread, 0
        self.number = self.first_in_block + Int(in_block)
        comptime if HAS_CLUSTERS:
            if seating.blocks > 1:
                self.number = Int(_special["%clusterid.x"]())
                self.first_in_block = self.number
                self.rank = _special["%cluster_ctarank"]()
                self.member += self.rank * seating.threads
                self._announce()

    @always_inline
    def size(self) -> Int32:
        return self._seating.threads * self._seating.blocks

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
        var seating = self._seating
        var total = _reduce_group(combine, value, seating.lanes)
        if seating.groups == 1 and seating.blocks == 1:
            return total
        var slots = self._slots.unsafe_offset(Int(self._exchanges & 1) * _SLOTS)
        if _thread() & (seating.lanes - 1) == 0:
            slots[unsafe_offset=_thread() >> seating.lane_bits] = to_bits(total)
        barrier()
        total = identity
        var lane = _thread() & (seating.groups_rounded - 1)
        if lane < seating.groups:
            var group = (self._first_thread >> seating.lane_bits) + lane
            total = from_bits[dtype](slots[unsafe_offset=group])
        total = _reduce_group(combine, total, seating.groups_rounded)
        comptime if HAS_CLUSTERS:
            if seating.blocks > 1:
                self._trade(slots, to_bits(total))
                var other = _thread() & Int32(MOST_CLUSTERED - 1)
                total = identity
                if other < seating.blocks:
                    total = from_bits[dtype](
                        slots[unsafe_offset=_BLOCK_SLOTS + Int(other)]
                    )
                total = reduce_groups[MOST_CLUSTERED](combine, total)
        self._exchanges += 1
        return total

    @always_inline
    def _announce(self):
        """Tells the cluster that this block has started, and that its mbarriers are ready.
        """
        if thread_idx.x < 2:
            _execute[
                (
                    "mbarrier.init.shared::cta.b64 [$0], 1;"
                    " fence.mbarrier_init.release.cluster;"
                ),
                "r",
            ](_address(self._slots, thread_idx.x * _SLOTS + _MBARRIER))
        inlined_assembly[
            "barrier.cluster.arrive.relaxed;", NoneType, constraints="~{memory}"
        ]()

    @always_inline
    def _trade(self, slots: Slot, bits: UInt64):
        """Sends this block's value to every block of the cluster, and waits for theirs.

        An asynchronous store needs no fence, which would wait for global memory.
        """
        var mbarrier = _address(slots, _MBARRIER)
        if self._exchanges == 0:
            inlined_assembly[
                "barrier.cluster.wait;", NoneType, constraints="~{memory}"
            ]()
        if thread_idx.x == 0:
            _execute[
                "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r"
            ](mbarrier, UInt32(8 * self._seating.blocks))
        if _thread() < self._seating.blocks:
            _execute[
                (
                    "{ .reg .b32 slot, twin; mapa.shared::cluster.u32 slot, $0,"
                    " $2; mapa.shared::cluster.u32 twin, $1, $2;"
                    " st.async.shared::cluster.mbarrier::complete_tx::bytes.b64"
                    " [slot], $3, [twin]; }"
                ),
                "r,r,r,l",
            ](
                _address(slots, _BLOCK_SLOTS + Int(self.rank)),
                mbarrier,
                UInt32(thread_idx.x),
                bits,
            )
        _execute[
            (
                "{ .reg .pred done; WAIT:"
                " mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;"
                " @!done bra WAIT; }"
            ),
            "r,r",
        ](mbarrier, self._exchanges >> 1 & 1)


@always_inline
def _reduce_group[
    dtype: DType,
    //,
    Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
](combine: Combine, value: Scalar[dtype], lanes: Int32) -> Scalar[dtype]:
    var total = value
    comptime for step in range(LANE_BITS):
        if Int32(1 << step) >= lanes:
            return total
        total = combine(total, from_partner(total, 1 << step))
    return total


@always_inline
def _address(slots: Slot, index: Int) -> UInt32:
    return UInt32(Int(slots.unsafe_offset(index)))


@always_inline
def _thread() -> Int32:
    return Int32(thread_idx.x)


@always_inline
def _special[register: StaticString]() -> Int32:
    return inlined_assembly[
        "mov.u32 $0, " + register + ";",
        Int32,
        constraints="=r",
        has_side_effect=False,
    ]()


@always_inline
def _execute[
    text: StaticString, constraints: StaticString, *Operands: AnyType
](*operands: *Operands):
    inlined_assembly[text, NoneType, constraints=constraints + ",~{memory}"](
        *operands
    )
