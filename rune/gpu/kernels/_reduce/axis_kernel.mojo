"""The kernel that reduces along some axes, and keeps the others.

It is bound by memory bandwidth. Adjacent threads take adjacent vectors, along the kept axes or
along the reduced ones, whichever are innermost in memory. If there are too few outputs to fill the
device, each is split among blocks, and a second pass reduces the partials in a fixed order.
"""

from std.bit import count_trailing_zeros, next_power_of_two

from rune.gpu import (
    MAX_RANK,
    WARP_SIZE,
    DeviceBuffer,
    Queue,
    barrier,
    block_idx,
    ceildiv,
    grid_dim,
    size_of,
    thread_idx,
)
from rune.gpu._arch.control import opaque
from rune.gpu._launching.device import multiprocessors
from rune.gpu._launching.names import kernel_name
from rune.gpu._launching.pdl import wait_for_prior_grid
from rune.gpu._warp import SharedValues, Value, shfl_xor

from .._core.arrays import Arrays, Loaded
from .._core.axes import leader_of
from .._core.closures import Captured, capture, restore
from .._core.index_map import IndexMap
from .._core.kernel_launch import launch_body
from .._core.numbers import Number
from .._core.operands import Operands
from .._core.operators import fusion_barrier
from .._core.signature import Signature
from .._core.strided import Place, StridedVectors, aligned_arrays

comptime _THREADS = 256
comptime _BLOCKS_PER_SM = 4
# Up to this many terms for each thread, one pass is faster than two.
comptime _SINGLE_PASS_TERMS = 48
comptime _MIN_TERMS_PER_THREAD = 8
comptime _batch[signature: Signature, width: Int] = min(
    signature.steps(width, bytes=64), 16
)


@fieldwise_init
struct _Pass(TrivialRegisterPassable):
    """Each of the `outputs` has `terms`. One of the two counts vectors, and the other elements.
    """

    var outputs: Int
    var terms: Int
    var sharers: Int
    """The threads of a block that share an output."""
    var partials: Int
    var reads_partials: Bool

    @staticmethod
    @no_inline
    def first(
        outputs: Int, terms: Int, along_reduced: Bool, batch: Int
    ) -> Self:
        # A thread takes a few batches if it can, since each step of the tree costs as much.
        var wanted = min(ceildiv(terms, 2 * batch), _THREADS // WARP_SIZE)
        if along_reduced:
            wanted = min(
                max(ceildiv(terms, 4 * batch), min(terms, 4)), _THREADS
            )
        var sharers = max(wanted, _THREADS // next_power_of_two(outputs))
        return {
            outputs,
            terms,
            next_power_of_two(max(1, min(sharers, terms))),
            0,
            False,
        }

    def blocks(self) -> Int:
        return ceildiv(self.outputs, _THREADS // self.sharers)

    def splits(self, multiprocessors: Int) -> Int:
        """Returns how many blocks share each output."""
        var each = ceildiv(self.terms, self.sharers)
        if each <= _SINGLE_PASS_TERMS:
            return 1
        var spare = multiprocessors * _BLOCKS_PER_SM // self.blocks()
        return max(1, min(spare, each // _MIN_TERMS_PER_THREAD))


@fieldwise_init
struct _Terms(TrivialRegisterPassable):
    """One thread's share of an output's terms."""

    var first: Int
    var end: Int
    var step: Int


struct _Layout[signature: Signature, width: Int, along_reduced: Bool](Movable):
    """Finds a term of an output. The inner axes are cut into vectors."""

    comptime _count = Self.signature.count
    comptime _rank = MAX_RANK if Self.signature.has_shapes() else 1
    comptime lanes = 1 if Self.along_reduced else Self.width
    """How many totals a thread holds."""

    var arrays: Arrays[Self.signature, Self.width]
    var inner: StridedVectors[Self._count, Self.width, Self._rank]
    var outer: IndexMap[Self._count, Self._rank]

    @always_inline
    def __init__(out self, mut inner: Operands, outer: Operands) raises:
        self.arrays = {inner}
        self.outer = {outer}
        var aligned = aligned_arrays(outer, Self.width, outer[0].shape.rank)
        self.inner = {inner, leader_of(inner, inner.outputs), aligned}

    @always_inline
    def of_output(self, output: Int) -> Place[Self._count]:
        comptime if Self.along_reduced:
            return {self.outer.offsets(output), 1}
        else:
            return self.inner.locate(output)

    @always_inline
    def of_term(
        self, output: Place[Self._count], term: Int
    ) -> Place[Self._count]:
        comptime if Self.along_reduced:
            return self.inner.locate(term) + output.offsets
        else:
            return output + self.outer.offsets(term)


@always_inline
def launch_axis_reduce[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    //,
    signature: Signature,
    name: StaticString,
    width: Int,
    along_reduced: Bool,
](
    queue: Queue,
    map: Map,
    combine: Combine,
    identity: T,
    mut kept: Operands,
    mut reduced: Operands,
) raises:
    """`kept` and `reduced` come from `split_axes`, and are used up."""
    if kept.length(0) == 0:
        return
    comptime Layout = _Layout[signature, width, along_reduced]
    var layout = Layout(reduced, kept) if along_reduced else Layout(
        kept, reduced
    )
    var first = _Pass.first(
        kept.length(0),
        reduced.length(0),
        along_reduced,
        _batch[signature, width],
    )
    var job = (layout^, first, identity, capture(map), capture(combine))
    var splits = first.splits(multiprocessors(queue))
    var scratch = Optional[DeviceBuffer[.uint8]]()
    if splits > 1:
        scratch = queue.scratch[.uint8](
            splits * first.outputs * Layout.lanes * size_of[T]()
        )
        job[1].partials = Int(scratch.value().unsafe_ptr())
    while True:
        launch_body[
            _reduce_along[Map, Combine, signature, width, along_reduced],
            kernel_name[Map](name + ("_inner" if along_reduced else "_outer")),
            _THREADS,
            min_blocks_per_sm=3,
        ](queue, job, grid=(job[1].blocks(), splits))
        if splits == 1:
            break
        job[1].terms, job[1].reads_partials, splits = splits, True, 1
    _ = scratch^


@always_inline
def _reduce_along[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    //,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    signature: Signature,
    width: Int,
    along_reduced: Bool,
](
    job: Tuple[
        _Layout[signature, width, along_reduced],
        _Pass,
        T,
        Captured[Map],
        Captured[Combine],
    ]
):
    comptime lanes = _Layout[signature, width, along_reduced].lanes
    ref layout = job[0]
    ref combine = restore[Combine](job[4])
    var current, sharers = job[1], job[1].sharers
    # The sharers are adjacent threads, or else `spacing` apart.
    var per_block = _THREADS >> count_trailing_zeros(sharers)
    var spacing = 1 if along_reduced else per_block
    var sharer = thread_idx.x >> count_trailing_zeros(spacing) & sharers - 1
    var output = block_idx.x * per_block + (
        thread_idx.x
        >> count_trailing_zeros(sharers) if along_reduced else thread_idx.x
        & per_block - 1
    )
    var place = layout.of_output(output)
    var has_output = (output < current.outputs) & (place.lanes > 0)
    var terms = _Terms(
        block_idx.y * sharers + sharer,
        current.terms if has_output else 0,
        grid_dim.y * sharers,
    )
    var partials = current.partials + output * lanes * size_of[T]()
    var pitch = current.outputs * lanes * size_of[T]()
    var totals = Array[T, lanes](fill=job[2])
    wait_for_prior_grid()
    if current.reads_partials:
        _add_partials(combine, totals, partials, pitch, terms, place.lanes)
    else:
        _add_terms(restore[Map](job[3]), combine, totals, layout, place, terms)
    comptime for lane in range(lanes):
        var total = _combine_sharers(
            combine, totals[lane], spacing, spacing * sharers
        )
        if has_output & (sharer == 0) & (Int32(lane) < place.lanes):
            if grid_dim.y == 1:
                layout.arrays.store_result(
                    layout.inner.offsets_of(place, lane), total
                )
            else:
                _partial[T](partials + block_idx.y * pitch, lane)[] = total


@always_inline
def _add_terms[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    signature: Signature,
    width: Int,
    //,
](
    map: Map,
    combine: Combine,
    mut totals: Array[T, _],
    layout: _Layout[signature, width, _],
    output: Place[signature.count],
    terms: _Terms,
):
    comptime batch = _batch[signature, width]
    var term = terms.first
    while term < terms.end:
        var loaded = Array[Loaded[signature], batch](uninitialized=True)
        var lanes = Array[Int32, batch](uninitialized=True)
        comptime for step in range(batch):
            var place = layout.of_term(output, term)
            place.lanes = place.lanes if term < terms.end else 0
            loaded[step], lanes[step] = (
                layout.inner.load(layout.arrays, place),
                place.lanes,
            )
            term = opaque(term + terms.step)
        comptime for step in range(batch):
            comptime for lane in range(width):
                if Int32(lane) < lanes[step]:
                    ref total = totals[lane % layout.lanes]
                    total = combine(
                        total,
                        fusion_barrier(
                            layout.arrays.apply(map, loaded[step], lane)
                        ),
                    )


@always_inline
def _add_partials[
    T: Value, count: Int, Combine: def(T, T) -> T, //
](
    combine: Combine,
    mut totals: Array[T, count],
    partials: Int,
    pitch: Int,
    terms: _Terms,
    lanes: Int32,
):
    var identity, term = totals[0], terms.first
    while term < terms.end:
        comptime for _ in range(max(_MIN_TERMS_PER_THREAD // count, 2)):
            comptime for lane in range(count):
                var exists = (term < terms.end) & (Int32(lane) < lanes)
                totals[lane] = combine(
                    totals[lane],
                    _partial[T](
                        partials + term * pitch, lane
                    )[] if exists else identity,
                )
            term = opaque(term + terms.step)


@always_inline
def _partial[T: Value](address: Int, lane: Int) -> Pointer[T, MutAnyOrigin]:
    return {unsafe_from_address = address + lane * size_of[T]()}


@always_inline
def _combine_sharers[
    T: Value, //, Combine: def(T, T) -> T
](combine: Combine, value: T, spacing: Int, end: Int) -> T:
    """Combines over the bits of the thread's index from `spacing` up to `end`.

    The total is in the threads that have none of those bits set.
    """
    var total, bit = value, spacing
    while bit < min(end, WARP_SIZE):
        total = combine(total, shfl_xor(total, bit))
        bit *= 2
    if bit < end:
        var totals = SharedValues[T, _THREADS]()
        totals.write(thread_idx.x, total)
        # The first sharer reads what the other warps wrote.
        barrier()
        if thread_idx.x & (end - spacing) == 0:
            for other in range(bit, end, bit):
                total = combine(total, totals.read(thread_idx.x + other))
        # The next call overwrites `totals`, so every thread must have read it.
        barrier()
    return total
