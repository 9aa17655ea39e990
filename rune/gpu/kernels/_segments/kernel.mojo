"""The kernel of `reduce_segments`.

It is bound by memory bandwidth, or by latency where the items are gathered. A team is lanes of one
warp, across the columns and along the items. The teams' size suits the mean segment, and a whole
warp takes any that is much longer. The order of every sum is fixed.
"""

from std.bit import count_trailing_zeros

from rune.gpu import (
    WARP_SIZE,
    Queue,
    block_idx,
    lane_id,
    size_of,
    thread_idx,
    vote,
)
from rune.gpu._launching.names import kernel_name
from rune.gpu._launching.pdl import wait_for_prior_grid
from rune.gpu._warp import Value, shfl_idx, shfl_xor

from .._core.arrays import Arrays, Loaded
from .._core.closures import Captured, capture, restore
from .._core.index_map import IndexMap, Offsets
from .._core.kernel_launch import launch_body
from .._core.numbers import Number
from .._core.operands import Operands
from .._core.operators import fusion_barrier
from .._core.signature import Signature
from .._core.strided import Place, StridedVectors, aligned_arrays
from .segments import Segments
from .phase import MAX_BATCH, THREADS, Phase, Task, partial_pitch

# A lane loads this much of a long segment's partials at once.
comptime _PARTIAL_BYTES_IN_FLIGHT = 64
# Over this many items for each lane, a segment is given to the whole warp.
comptime _MAX_LANE_ITEMS = 32


@fieldwise_init
struct _Phases(Movable):
    """A launch's first `boundary` blocks run its first phase, and the rest its second.
    """

    var both: Array[Phase, 2]
    var boundary: Int


struct _Layout[signature: Signature](Movable):
    comptime width = Self.signature.width()
    comptime _count = Self.signature.count

    var arrays: Arrays[Self.signature, Self.width]
    var columns: StridedVectors[Self._count, Self.width]
    var items: IndexMap[Self._count]
    var segment_strides: Offsets[Self._count]

    @always_inline
    def __init__(
        out self, operands: Operands, mut columns: Operands, items: Operands
    ) raises:
        self.arrays = {operands}
        self.items = {items}
        self.segment_strides = {fill = 0}
        var aligned = aligned_arrays(items, Self.width, items[0].shape.rank)
        comptime for i in range(Self.signature.outputs):
            self.segment_strides[i] = operands[i].stride(0)
            aligned &= ~(Int(operands[i].stride(0) % Self.width != 0) << i)
        self.columns = {columns, 0, aligned}


@always_inline
def launch_segments[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    //,
    signature: Signature,
](
    queue: Queue,
    map: Map,
    combine: Combine,
    identity: T,
    segments: Segments,
    operands: Operands,
    mut columns: Operands,
    items: Operands,
) raises:
    """There must be segments and columns. `columns` is used up."""
    var layout = _Layout[signature](operands, columns, items)
    var chunks = Phase(segments, items.length(0), layout.columns.vectors)
    var scratch = queue.scratch[.uint8](
        chunks.chunks() * chunks.vectors * partial_pitch[Array[T, layout.width]]
    )
    chunks.partials = Int(scratch.unsafe_ptr())
    var long, short = chunks.of_long_segments(), chunks.of_short_segments()
    var phases = _Phases([chunks, chunks], 0)
    var job = (layout^, phases^, identity, capture(map), capture(combine))
    # The first launch makes the partials, and the second reduces the segments.
    for _ in range(2):
        var grid = job[1].boundary + job[1].both[1].blocks()
        if grid:
            launch_body[
                _reduce_segments[Map, Combine, signature],
                kernel_name[Map]("reduce_segments"),
                THREADS,
                min_blocks_per_sm=4,
            ](queue, job, grid=grid)
        job[1] = {[long, short], long.blocks()}
    _ = scratch^


@always_inline
def _reduce_segments[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    //,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    signature: Signature,
](job: Tuple[_Layout[signature], _Phases, T, Captured[Map], Captured[Combine]]):
    comptime width = signature.width()
    ref layout = job[0]
    ref combine = restore[Combine](job[4])
    var is_second, lane = block_idx.x >= job[1].boundary, lane_id()
    ref phase = job[1].both.unsafe_ptr()[unsafe_offset=Int(is_second)]
    var block = block_idx.x - (job[1].boundary if is_second else 0)
    var warp, band = divmod(
        UInt(block * THREADS + thread_idx.x) // UInt(WARP_SIZE),
        UInt(phase.bands()),
    )
    var across_bits = count_trailing_zeros(phase.across)
    var vector = Int(band) * phase.across + (lane & (phase.across - 1))
    var place = layout.columns.locate(vector)
    wait_for_prior_grid()
    var own = phase.own_task(Int(warp), lane)
    var lane_items = (own.end - own.start) * phase.across
    var needs_warp = phase.is_serial or (
        phase.team < WARP_SIZE and lane_items > _MAX_LANE_ITEMS * phase.team
    )
    var waits = needs_warp and own.index >= 0 and lane & (phase.team - 1) == 0
    var waiting = vote[.uint32](waits and own.start < own.end)
    # Most segments of an embedding are empty, so those take a short path.
    var empty = vote[.uint32](waits and own.start == own.end)
    while empty:
        var index = shfl_idx(own.index, Int(count_trailing_zeros(empty)))
        if place.lanes:
            _store(layout, index, place, Array[T, width](fill=job[2]))
        empty &= empty - 1
    # First each team takes its own task, and then the warp takes each of the others.
    var task = Task(-1, 0, 0) if needs_warp else own
    var team = max(phase.team, phase.across)
    while True:
        var totals = Array[T, width](fill=job[2])
        var rank = (lane & (team - 1)) >> across_bits
        if place.lanes and task.start < task.end:
            _add_task(
                restore[Map](job[3]),
                combine,
                totals,
                layout,
                phase,
                task,
                place,
                vector,
                rank,
                team >> across_bits,
            )
        var bit = phase.across
        while bit < team:
            comptime for i in range(width):
                totals[i] = combine(totals[i], shfl_xor(totals[i], bit))
            bit *= 2
        if task.index >= 0 and rank == 0 and place.lanes:
            if phase.writes_partials():
                phase.partial[type_of(totals)](task.index, vector)[] = totals^
            else:
                _store(layout, task.index, place, totals)
        if not waiting:
            break
        task = shfl_idx(own, Int(count_trailing_zeros(waiting)))
        team, waiting = WARP_SIZE, waiting & (waiting - 1)


@always_inline
def _add_task[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    signature: Signature,
    //,
](
    map: Map,
    combine: Combine,
    mut totals: Array[T, _],
    layout: _Layout[signature],
    phase: Phase,
    task: Task,
    place: Place[signature.count],
    vector: Int,
    rank: Int,
    ranks: Int,
):
    """Adds every `ranks`th term, from the `rank`th on: first the partials, and then the items.
    """
    comptime width = layout.width
    comptime batch = min(signature.steps(width, bytes=64), MAX_BATCH)
    var first_chunk, chunks = phase.chunks_in(task)
    if phase.writes_partials():
        chunks = 0
    comptime Totals = type_of(totals)
    comptime at_once = max(_PARTIAL_BYTES_IN_FLIGHT // size_of[Totals](), 1)
    var chunk = rank
    while chunk < chunks:
        var partials = Array[Totals, at_once](uninitialized=True)
        comptime for step in range(at_once):
            var source = first_chunk + min(chunk + step * ranks, chunks - 1)
            partials[step] = phase.partial[Totals](source, vector)[].copy()
        comptime for step in range(at_once):
            if chunk < chunks:
                comptime for i in range(width):
                    totals[i] = combine(totals[i], partials[step][i])
            chunk += ranks
    var gap_start, gap = (
        first_chunk << phase.chunk_bits,
        chunks << phase.chunk_bits,
    )
    var position, end = task.start + rank, task.end - gap

    @always_inline
    def next_items(out items: Array[Int, batch]) {mut position, imm}:
        items = {fill = -1}
        comptime for step in range(batch):
            if position < end:
                items[step] = phase.item_at(
                    position + (gap if position >= gap_start else 0)
                )
            position += ranks

    var items = next_items()
    while items[0] >= 0:
        var loaded = Array[Loaded[signature], batch](fill={fill = 0})
        comptime for step in range(batch):
            if items[step] >= 0:
                loaded[step] = layout.columns.load(
                    layout.arrays, place + layout.items.offsets(items[step])
                )
        # The order's loads overlap those of the items.
        var batched = items^
        items = next_items()
        comptime for step in range(batch):
            comptime for i in range(width):
                if (batched[step] >= 0) & (Int32(i) < place.lanes):
                    totals[i] = combine(
                        totals[i],
                        fusion_barrier(
                            layout.arrays.apply(map, loaded[step], i)
                        ),
                    )


@always_inline
def _store[
    T: Value, signature: Signature, //
](
    layout: _Layout[signature],
    segment: Int,
    var place: Place[signature.count],
    totals: Array[T, _Layout[signature].width],
):
    comptime for i in range(signature.outputs):
        place.offsets[i] += segment * layout.segment_strides[i]
        layout.columns.store[i](
            layout.arrays, place, layout.arrays.pack_output[i](totals)
        )
