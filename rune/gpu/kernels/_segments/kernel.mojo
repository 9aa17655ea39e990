"""The kernel of `reduce_segments`.

It is bound by memory bandwidth, or by latency where the items are gathered. A team is lanes of one
warp, across the columns and along the items. The teams' size suits the mean segment, and a whole
warp takes any that is much longer.

So that no segment takes long, a first pass reduces each fixed chunk of items that lies within one
segment. The second then reads those partials in place of their items. The order of both is fixed.
"""

from std.bit import bit_width, count_trailing_zeros, next_power_of_two

from rune.gpu import (
    WARP_SIZE,
    Queue,
    ceildiv,
    global_idx,
    lane_id,
    size_of,
    vote,
)
from rune.gpu._failure import fail
from rune.gpu._warp import Value, shfl_idx, shfl_xor

from .._core.arrays import Arrays, Loaded
from .._core.closures import Captured, capture, restore
from .._core.device import COMPUTE_CAPABILITY
from .._core.index_map import IndexMap, Offsets
from .._core.kernel_launch import launch_body
from .._core.names import kernel_name
from .._core.numbers import Number
from .._core.operands import Operands
from .._core.pdl import wait_for_prior_grid
from .._core.signature import Signature
from .._core.strided import Place, StridedVectors, aligned_arrays
from .._core.words import VECTOR_BYTES, in_global
from .segments import Segments

comptime _THREADS = 128
comptime _MAX_BATCH = 4
# A lane loads this much of a long segment's partials at once.
comptime _PARTIAL_BYTES = 128
# Over this many items for each lane, a segment is given to the whole warp.
comptime _MAX_LANE_ITEMS = 32
# A warp takes this many short, wide segments in turn, which pays for loading their offsets.
comptime _TURNS = 8


comptime _pitch[T: AnyType] = next_power_of_two(size_of[T]())


@fieldwise_init
struct _Task(TrivialRegisterPassable):
    """A chunk or a segment, and its positions in sorted order. `index` is -1 for none.
    """

    var index: Int
    var start: Int
    var end: Int


struct _Pass(TrivialRegisterPassable):
    var offsets: Int
    var order: Int
    var partials: Int
    var segments: Int
    var items: Int
    var vectors: Int
    """The number of vectors across the columns."""
    var chunk_bits: Int
    var across: Int
    """A team's lanes across the columns."""
    var team: Int
    """The lanes that hold one task. If they are fewer than `across`, the tasks take turns."""
    var is_first: Bool

    @no_inline
    def __init__(out self, segments: Segments, items: Int, vectors: Int):
        self.offsets = Int(segments._offsets.unsafe_ptr())
        self.order = Int(
            segments._order.value().unsafe_ptr()
        ) if segments._order else 0
        self.partials, self.segments = 0, segments.count
        self.items, self.vectors = items, vectors
        self.across = min(next_power_of_two(vectors), WARP_SIZE)
        # With the square root of the items, a segment's partials take as long as its two ends.
        var along_bits = count_trailing_zeros(WARP_SIZE // self.across)
        self.chunk_bits = along_bits + max(
            bit_width(items >> along_bits) // 2 - 3, 5
        )
        self.team, self.is_first = WARP_SIZE, True

    def become_second(mut self):
        var along = next_power_of_two(
            max(1, self.items // self.segments // _MAX_BATCH)
        )
        self.team, self.is_first = min(self.across * along, WARP_SIZE), False
        if self.across == WARP_SIZE and along == 1:
            self.team = WARP_SIZE // _TURNS

    @always_inline
    def chunks(self) -> Int:
        return self.items >> self.chunk_bits

    @always_inline
    def bands(self) -> Int:
        return (self.vectors + self.across - 1) >> count_trailing_zeros(
            self.across
        )

    @always_inline
    def warps_per_band(self) -> Int:
        var tasks = self.chunks() if self.is_first else self.segments
        return ceildiv(tasks * self.team, WARP_SIZE)

    def grid(self) -> Int:
        return ceildiv(
            self.warps_per_band() * self.bands() * WARP_SIZE, _THREADS
        )

    @always_inline
    def own_task(self, warp: Int, lane: Int) -> _Task:
        var team_bits = count_trailing_zeros(self.team)
        if self.team >= self.across:
            return self._task((warp * WARP_SIZE + lane) >> team_bits)
        if warp >= self.warps_per_band():
            return {-1, 0, 0}
        # Long segments tend to be neighbours, so tasks that take turns are far apart.
        return self._task(warp + (lane >> team_bits) * self.warps_per_band())

    @always_inline
    def _task(self, index: Int) -> _Task:
        if self.is_first:
            var start, end = (
                index << self.chunk_bits,
                (index + 1) << self.chunk_bits,
            )
            if index < self.chunks() and self._is_in_one_segment(start, end):
                return {index, start, end}
        elif index < self.segments:
            var start, end = self._offset(index), self._offset(index + 1)
            if not 0 <= start <= end <= self.items:
                fail[
                    "a segment's offsets are out of order, or out of its items'"
                    " range"
                ]()
            return {index, start, end}
        return {-1, 0, 0}

    @always_inline
    def _is_in_one_segment(self, start: Int, end: Int) -> Bool:
        var low, high = 0, self.segments
        while high - low > 1:
            var middle = (low + high) >> 1
            if self._offset(middle) <= start:
                low = middle
            else:
                high = middle
        return self._offset(low) <= start and end <= self._offset(low + 1)

    @always_inline
    def _offset(self, segment: Int) -> Int:
        return Int(in_global[.int64](self.offsets)[unsafe_offset=segment])

    @always_inline
    def item_at(self, position: Int) -> Int:
        if self.order:
            return Int(in_global[.uint32](self.order)[unsafe_offset=position])
        return position

    @always_inline
    def partial[T: AnyType](self, chunk: Int, vector: Int) -> Pointer[T, MutAnyOrigin]:
        """`T` is a vector's totals."""
        var address = self.partials + (chunk * self.vectors + vector) * _pitch[T]
        # The mask changes nothing, but lets the compiler use vector accesses.
        return {unsafe_from_address = address & -min(_pitch[T], VECTOR_BYTES)}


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
    var first = _Pass(segments, items.length(0), layout.columns.vectors)
    var scratch = queue.scratch[.uint8](
        first.chunks() * first.vectors * _pitch[Array[T, layout.width]]
    )
    first.partials = Int(scratch.unsafe_ptr())
    var job = (layout^, first, identity, capture(map), capture(combine))
    for is_first in [True, False]:
        if not is_first:
            job[1].become_second()
        if not is_first or first.chunks():
            launch_body[
                _reduce_segments[Map, Combine, signature],
                kernel_name[Map]("reduce_segments"),
                _THREADS,
                min_blocks_per_sm=5 if COMPUTE_CAPABILITY == 9.0 else 4,
            ](queue, job, grid=job[1].grid())
    _ = scratch^


@always_inline
def _reduce_segments[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    //,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    signature: Signature,
](job: Tuple[_Layout[signature], _Pass, T, Captured[Map], Captured[Combine]]):
    comptime width = signature.width()
    ref layout = job[0]
    ref combine = restore[Combine](job[4])
    var current, lane = job[1], lane_id()
    var warp, band = divmod(
        UInt(global_idx.x) // UInt(WARP_SIZE), UInt(current.bands())
    )
    var across_bits = count_trailing_zeros(current.across)
    var vector = Int(band) * current.across + (lane & (current.across - 1))
    var place = layout.columns.locate(vector)
    wait_for_prior_grid()
    var own = current.own_task(Int(warp), lane)
    var lane_items = (own.end - own.start) * current.across
    var needs_warp = current.team < current.across or (
        current.team < WARP_SIZE and lane_items > _MAX_LANE_ITEMS * current.team
    )
    var waits = needs_warp and own.index >= 0 and lane & (current.team - 1) == 0
    var waiting = vote[.uint32](waits and own.start < own.end)
    # Most segments of an embedding are empty, so those take a short path.
    var empty = vote[.uint32](waits and own.start == own.end)
    while empty:
        var index = shfl_idx(own.index, Int(count_trailing_zeros(empty)))
        if place.lanes:
            _store(layout, index, place, Array[T, width](fill=job[2]))
        empty &= empty - 1
    # First each team takes its own task, and then the warp takes each of the others.
    var task = _Task(-1, 0, 0) if needs_warp else own
    var team = max(current.team, current.across)
    while True:
        var totals = Array[T, width](fill=job[2])
        var rank = (lane & (team - 1)) >> across_bits
        if place.lanes and task.start < task.end:
            _add_task(
                restore[Map](job[3]),
                combine,
                totals,
                layout,
                current,
                task,
                place,
                vector,
                rank,
                team >> across_bits,
            )
        var bit = current.across
        while bit < team:
            comptime for i in range(width):
                totals[i] = combine(totals[i], shfl_xor(totals[i], bit))
            bit *= 2
        if task.index >= 0 and rank == 0 and place.lanes:
            if current.is_first:
                current.partial[type_of(totals)](task.index, vector)[] = totals^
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
    current: _Pass,
    task: _Task,
    place: Place[signature.count],
    vector: Int,
    rank: Int,
    ranks: Int,
):
    """Adds every `ranks`th term, from the `rank`th on: first the partials, and then the items.
    """
    comptime width = layout.width
    comptime batch = min(signature.steps(width, bytes=64), _MAX_BATCH)
    var first_chunk = -(-task.start >> current.chunk_bits)
    var chunks = 0 if current.is_first else max(
        (task.end >> current.chunk_bits) - first_chunk, 0
    )
    comptime Totals = type_of(totals)
    comptime at_once = max(_PARTIAL_BYTES // size_of[Totals](), 1)
    var chunk = rank
    while chunk < chunks:
        var partials = Array[Totals, at_once](uninitialized=True)
        comptime for step in range(at_once):
            var source = first_chunk + min(chunk + step * ranks, chunks - 1)
            partials[step] = current.partial[Totals](source, vector)[].copy()
        comptime for step in range(at_once):
            if chunk < chunks:
                comptime for i in range(width):
                    totals[i] = combine(totals[i], partials[step][i])
            chunk += ranks
    var gap_start, gap = (
        first_chunk << current.chunk_bits,
        chunks << current.chunk_bits,
    )
    var position, end = task.start + rank, task.end - gap

    @always_inline
    def next_items(out items: Array[Int, batch]) {mut position, imm}:
        items = {fill = -1}
        comptime for step in range(batch):
            if position < end:
                items[step] = current.item_at(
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
                        totals[i], layout.arrays.apply(map, loaded[step], i)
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
