"""How `reduce_segments` divides its work among warps.

So that no segment takes long, the first phase reduces each fixed chunk of items that lies within one
segment. A segment that holds such a chunk is long, and reads those partials in place of their items.
Long segments are started before the others, and are spread over more warps.
"""

from std.bit import bit_width, count_trailing_zeros, next_power_of_two

from rune.gpu import WARP_SIZE, ceildiv, size_of
from rune.gpu._failure import fail

from .._core.words import VECTOR_BYTES, in_global
from .segments import Segments

comptime THREADS = 128
comptime MAX_BATCH = 4
comptime partial_pitch[Totals: AnyType] = next_power_of_two(size_of[Totals]())

comptime _CHUNKS = 0
comptime _LONG = 1
comptime _SHORT = 2

# Where most tasks have little to do, a warp looks up this many at once, and takes them in turn.
comptime _TASKS_PER_WARP = 16
comptime _LONG_LANES_ACROSS = 4


@fieldwise_init
struct Task(TrivialRegisterPassable):
    """A chunk or a segment, and its positions in sorted order. `index` is -1 for none.
    """

    var index: Int
    var start: Int
    var end: Int


struct Phase(TrivialRegisterPassable):
    """The tasks of one kind. The columns are cut into bands, and a warp works on one band.
    """

    var offsets: Int
    var order: Int
    var partials: Int
    var segments: Int
    var items: Int
    var vectors: Int
    """The number of vectors across the columns."""
    var chunk_bits: Int
    var across: Int
    """A band's width, in lanes."""
    var team: Int
    """The lanes that look up one task, and reduce it unless `is_serial`."""
    var is_serial: Bool
    """Whether the whole warp reduces its teams' tasks, one after another."""
    var _kind: Int

    @no_inline
    def __init__(out self, segments: Segments, items: Int, vectors: Int):
        """Makes the phase of chunks."""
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
        self.team, self.is_serial, self._kind = WARP_SIZE, False, _CHUNKS

    def of_long_segments(self, out phase: Self):
        """Each chunk looks up the segment whose first it is."""
        phase = self
        phase.across = min(self.across, _LONG_LANES_ACROSS)
        phase.team, phase.is_serial = WARP_SIZE // _TASKS_PER_WARP, True
        phase._kind = _LONG

    def of_short_segments(self, out phase: Self):
        """The teams' size suits the mean segment."""
        var along = next_power_of_two(
            max(1, self.items // self.segments // MAX_BATCH)
        )
        phase = self
        phase.team, phase._kind = min(self.across * along, WARP_SIZE), _SHORT
        if self.across == WARP_SIZE and along == 1:
            phase.team, phase.is_serial = WARP_SIZE // _TASKS_PER_WARP, True

    @always_inline
    def writes_partials(self) -> Bool:
        return self._kind == _CHUNKS

    @always_inline
    def chunks(self) -> Int:
        return self.items >> self.chunk_bits

    @always_inline
    def chunks_in(self, task: Task) -> Tuple[Int, Int]:
        """Returns the first chunk that lies within a task, and how many do."""
        var first = -(-task.start >> self.chunk_bits)
        return first, max((task.end >> self.chunk_bits) - first, 0)

    @always_inline
    def bands(self) -> Int:
        return (self.vectors + self.across - 1) >> count_trailing_zeros(
            self.across
        )

    @always_inline
    def _warps_per_band(self) -> Int:
        var tasks = self.segments if self._kind == _SHORT else self.chunks()
        return ceildiv(tasks * self.team, WARP_SIZE)

    def blocks(self) -> Int:
        return ceildiv(
            self._warps_per_band() * self.bands() * WARP_SIZE, THREADS
        )

    @always_inline
    def own_task(self, warp: Int, lane: Int) -> Task:
        var team_bits, warps = (
            count_trailing_zeros(self.team),
            self._warps_per_band(),
        )
        if warp >= warps:
            return {-1, 0, 0}
        # Longer segments tend to be neighbours, so tasks that take turns are far apart.
        return self._task(
            warp
            + (lane >> team_bits)
            * warps if self.is_serial else (warp * WARP_SIZE + lane)
            >> team_bits
        )

    @always_inline
    def _task(self, index: Int) -> Task:
        var is_short = self._kind == _SHORT
        if index >= (self.segments if is_short else self.chunks()):
            return {-1, 0, 0}
        var start = index << self.chunk_bits
        var segment = self._segment(
            index if is_short else self._segment_at(start)
        )
        var first, chunks = self.chunks_in(segment)
        if self._kind == _CHUNKS:
            if first <= index < first + chunks:
                return {index, start, start + (1 << self.chunk_bits)}
        elif chunks == 0 if is_short else chunks > 0 and first == index:
            return segment
        return {-1, 0, 0}

    @always_inline
    def _segment(self, index: Int) -> Task:
        var start, end = self._offset(index), self._offset(index + 1)
        if not 0 <= start <= end <= self.items:
            fail[
                "a segment's offsets are out of order, or out of its items'"
                " range"
            ]()
        return {index, start, end}

    @always_inline
    def _segment_at(self, position: Int) -> Int:
        var low, high = 0, self.segments
        while high - low > 1:
            var middle = (low + high) >> 1
            if self._offset(middle) <= position:
                low = middle
            else:
                high = middle
        return low

    @always_inline
    def _offset(self, segment: Int) -> Int:
        return Int(in_global[.int64](self.offsets)[unsafe_offset=segment])

    @always_inline
    def item_at(self, position: Int) -> Int:
        if self.order:
            return Int(in_global[.uint32](self.order)[unsafe_offset=position])
        return position

    @always_inline
    def partial[
        Totals: AnyType
    ](self, chunk: Int, vector: Int) -> Pointer[Totals, MutAnyOrigin]:
        comptime bytes = partial_pitch[Totals]
        var address = self.partials + (chunk * self.vectors + vector) * bytes
        # The mask changes nothing, but lets the compiler use vector accesses.
        return {unsafe_from_address = address & -min(bytes, VECTOR_BYTES)}
