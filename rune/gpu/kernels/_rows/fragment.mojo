"""A thread's fragment of a row: its columns, loads and stores.

A fragment is several vectors, strided by the team's size so that accesses coalesce. They start
at the row's first vector boundary, and each is entirely in or out of bounds. That leaves a
ragged row's two edges, its head and its tail, each shorter than a vector. The team's last two
threads load those as their last vectors, so only a thread's last vector needs a mask.

The function also runs on padding, and may compute an address from it. So padding copies the
row's own columns, the same ones in every array. An out-of-bounds vector copies the row's first
whole vector, unless the row is short. All other padding copies column 0.
"""

from rune.gpu import StaticTuple, ceildiv, load_vector, size_of, store_vector
from rune.gpu._arch.control import opaque
from rune.gpu._failure import fail

from .._core.arrays import Arrays
from .._core.signature import Signature
from .._core.words import (
    VECTOR_BYTES,
    Words,
    blend,
    in_global,
    low_bits,
    pack,
    unpack,
    unsigned,
)
from .config import EDGES, ALIGNED, LONG, RAGGED, SHORT

# Far longer than any chunk, so a distance to the row's end can be clamped to 32 bits.
comptime _MAX_DISTANCE = 1 << 30
# A reduction checks bounds once for each run of this many items.
comptime RUN = 4


struct VectorBounds(TrivialRegisterPassable):
    """Which of a thread's vectors are in bounds. The last three fields fold to constants.
    """

    var first: Int
    """The column of the first vector."""
    var columns: Int
    var is_edge: Bool
    var is_short: Bool
    """Whether the row is too short to be sure of a whole vector."""
    var _padding_offset: Int
    var _remaining: Int32
    var _stride: Int32
    var _last_offset: Int
    var _last_lanes: UInt32
    var width: Int
    var vectors: Int
    var variant: Int

    @always_inline
    def __init__(
        out self,
        *,
        first: Int,
        columns: Int,
        team_size: Int32,
        followers: Int32,
        width: Int,
        vectors: Int,
        variant: Int,
    ):
        """`followers` is how many threads come after this one in the row."""
        self.first, self.columns = first, columns
        self.width, self.vectors, self.variant = width, vectors, variant
        self._stride = team_size * Int32(width)
        self._remaining = _clamped(columns - first, variant)
        var head = 0 if variant == ALIGNED else first & (width - 1)
        self.is_short = (variant == SHORT) | (variant == RAGGED) & (
            columns < 2 * width - 1
        )
        # In a shifted copy, a vector past the row's end is all column 0.
        var padding = head + 2 * width if self.is_short else head
        self._padding_offset = padding - first
        self.is_edge = (variant != ALIGNED) & (followers < EDGES)
        var offset = Int32(vectors - 1) * self._stride
        var is_whole = offset + Int32(width) <= self._remaining
        self._last_offset = Int(offset)
        self._last_lanes = low_bits(width) if is_whole else 0
        if self.is_edge:
            self._assign_edge(is_head=followers > 0)

    @always_inline
    def _assign_edge(mut self, *, is_head: Bool):
        var width = Int32(self.width)
        var head = Int32(self.first) & (width - 1)
        var head_length = min(head, _clamped(self.columns, self.variant))
        if is_head:
            self._last_offset = Int(head - width) - self.first
            self._last_lanes = low_bits(head_length) << UInt32(width - head)
        else:
            self._last_offset = Int(self._remaining & -width)
            var tail = (
                self._remaining & (width - 1) if head_length == head else 0
            )
            self._last_lanes = low_bits(tail)

    @always_inline
    def is_masked(self, vector: Int) -> Bool:
        return self.variant != ALIGNED and vector == self.vectors - 1

    @always_inline
    def offset(self, vector: Int) -> Int:
        if not self.is_masked(vector):
            return Int(Int32(vector) * self._stride)
        # Only in a long row can the offset to the head exceed 32 bits.
        var last = self._last_offset
        return last if self.variant == LONG else Int(Int32(last))

    @always_inline
    def source(self, vector: Int) -> Int:
        """Returns the offset that a vector is loaded from, even if it is out of bounds.
        """
        var offset = self.offset(vector)
        if not self.has_any(vector):
            offset = self._padding_offset
        return offset if self.variant == LONG else Int(opaque(Int32(offset)))

    @always_inline
    def source_lanes(self, vector: Int) -> UInt32:
        """Returns a bit for each element that comes from `source`, and is not column 0 instead.
        """
        if self.is_masked(vector) and self.has_any(vector):
            return self.lanes(vector)
        var is_loaded = self.has_any(vector) | ~self.is_short
        return low_bits(self.width) if is_loaded else 0

    @always_inline
    def has_all(self, vector: Int) -> Bool:
        return (
            Int32(vector) * self._stride + Int32(self.width) <= self._remaining
        )

    @always_inline
    def has_any(self, vector: Int) -> Bool:
        if self.is_masked(vector):
            return self._last_lanes != 0
        return self.has_all(vector)

    @always_inline
    def lanes(self, vector: Int) -> UInt32:
        """Returns a bit for each element of a vector that `has_any`."""
        if self.is_masked(vector):
            return opaque(self._last_lanes)
        return low_bits(self.width)

    @always_inline
    def items_at(self, column: Int) -> UInt32:
        """Returns a bit for each of the thread's items that is at `column`, or pads with it.
        """
        if UInt(column) >= UInt(self.columns):
            fail["a column is out of its row's range"]()
        var distance, items = column - self.first, UInt32(0)
        # Most threads have no such item, which is quicker to tell.
        var is_near = self.is_edge | (column < 2 * self.width)
        for vector in range(self.vectors):
            var lane = (
                _clamped(distance, self.variant) - Int32(vector) * self._stride
            )
            is_near |= UInt32(lane) < UInt32(self.width)
        if not is_near:
            return 0
        for vector in range(self.vectors):
            var lane = _clamped(distance - self.source(vector), self.variant)
            var lanes = self.source_lanes(vector)
            var hits = 1 << min(UInt32(lane), 31) & lanes
            hits |= lanes ^ low_bits(self.width) if column == 0 else 0
            items |= hits << UInt32(vector * self.width)
        return items

    @always_inline
    def gather[
        dtype: DType, //, items: Int, width: Int
    ](
        self, row: Pointer[Scalar[dtype], _, address_space=.GLOBAL], stride: Int
    ) -> SIMD[dtype, items]:
        """Loads the thread's items of a row that has any address and stride."""
        comptime alignment = min(width * size_of[dtype](), VECTOR_BYTES)
        var part = SIMD[dtype, items]()
        comptime for vector in range(items // width):
            var lanes, values = self.source_lanes(vector), SIMD[dtype, width]()
            var first = row.unsafe_offset(
                (self.first + self.source(vector)) * stride
            )
            if (
                (lanes == low_bits(width))
                & (stride == 1)
                & (Int(first) & (alignment - 1) == 0)
            ):
                values = first.unsafe_load[width=width, alignment=alignment]()
            elif self.columns:
                comptime for lane in range(width):
                    values[lane] = (
                        first[] if lanes & (1 << UInt32(lane)) else row[]
                    )
                    first = first.unsafe_offset(opaque(stride))
            part = part.insert[offset=vector * width](values)
        return part


@always_inline
def _clamped(count: Int, variant: Int) -> Int32:
    return Int32(
        min(max(count, -_MAX_DISTANCE), _MAX_DISTANCE) if variant
        == LONG else count
    )


struct ItemMask(TrivialRegisterPassable):
    """Which of a thread's items are in bounds, in runs of `RUN`."""

    var is_whole: StaticTuple[Bool, 32 // RUN]
    var is_split: StaticTuple[Bool, 32 // RUN]
    var bits: UInt32

    @always_inline
    def __init__[
        items: Int, width: Int
    ](out self, fragment: Fragment[items, width]):
        var bounds = fragment.bounds
        self.is_whole, self.is_split, self.bits = (
            {fill = False},
            {fill = False},
            0,
        )
        comptime for vector in range(fragment.vectors):
            if bounds.is_masked(vector):
                self.bits |= bounds._last_lanes << UInt32(vector * width)
            elif width < RUN and bounds.has_all(vector):
                self.bits |= low_bits(width) << UInt32(vector * width)
        comptime for run in range(ceildiv(items, RUN)):
            comptime first = run * RUN // width
            comptime last = (min(run * RUN + RUN, items) - 1) // width
            if bounds.is_masked(last):
                self.is_split[run] = True
            else:
                self.is_whole[run] = bounds.has_all(last)
                self.is_split[run] = bounds.has_all(first) & ~self.is_whole[run]


@fieldwise_init
struct Fragment[items: Int, width: Int](TrivialRegisterPassable):
    """Loads and stores a thread's elements of a row that begins at element `start` of array `i`.
    """

    var bounds: VectorBounds

    comptime vectors = Self.items // Self.width
    comptime Vectors = StaticTuple[Words, Self.vectors]

    @always_inline
    def load_aligned[
        signature: Signature, //, i: Int
    ](self, arrays: Arrays[signature, Self.width], start: Int) -> Self.Vectors:
        """An edge is loaded whole, so the array must reach that far."""
        var loaded = Self.Vectors(fill=0)
        var bounds = self.bounds
        var own = arrays.advanced(start + bounds.first)
        comptime for vector in range(Self.vectors):
            loaded[vector] = own.load[i](bounds.source(vector))
        return loaded

    @always_inline
    def load_ragged[
        signature: Signature, //, i: Int
    ](
        self,
        arrays: Arrays[signature, Self.width],
        start: Int,
        column_zero: Words,
        *,
        stride: Int,
        is_inner: Bool,
    ) -> Self.Vectors:
        """An inner row has a vector or more of its array on each side. `pad_edge` must follow.
        """
        var bounds = self.bounds
        var own = arrays.advanced(start + bounds.first * stride)
        var is_within = ~bounds.is_short & (is_inner | ~bounds.is_edge)
        if own.is_aligned[i](0) & is_within & (stride == 1):
            return self.load_aligned[i](arrays, start)
        # With a constant stride, each element's address is an immediate offset.
        if stride == 1:
            return self._load_elements[i](own, column_zero, 1)
        return self._load_elements[i](own, column_zero, stride)

    @always_inline
    def load_short[
        signature: Signature, //, i: Int
    ](self, arrays: Arrays[signature, Self.width], start: Int) -> Self.Vectors:
        """Loads each element by itself, and pads with column 0."""
        var column_zero = arrays.as_scalars().load[i](start)
        var own = arrays.advanced(start + self.bounds.first)
        var loaded = self._load_elements[i](own, column_zero, 1)
        self.pad_edge[own.bytes[i]](loaded, column_zero)
        return loaded

    @always_inline
    def _load_elements[
        signature: Signature, //, i: Int
    ](
        self,
        own: Arrays[signature, Self.width],
        column_zero: Words,
        stride: Int,
    ) -> Self.Vectors:
        var bounds, loaded = self.bounds, Self.Vectors(fill=0)
        comptime for vector in range(Self.vectors):
            var source = bounds.source(vector) * stride
            if bounds.is_masked(vector):
                loaded[vector] = own.load_masked[i](
                    source, bounds.source_lanes(vector), stride
                )
            elif bounds.source_lanes(vector):
                loaded[vector] = own.load_masked[i](source, UInt32.MAX, stride)
            else:
                loaded[vector] = self._copies[own.bytes[i]](column_zero)
        return loaded

    @always_inline
    def pad_edge[
        bytes: Int
    ](self, mut loaded: Self.Vectors, column_zero: Words):
        """Puts column 0 in place of what lies outside the row."""
        comptime last = Self.vectors - 1
        var outside = self.bounds.source_lanes(last) ^ low_bits(Self.width)
        if outside:
            loaded[last] = blend[bytes, Self.width](
                loaded[last], outside, self._copies[bytes](column_zero)
            )

    @always_inline
    @staticmethod
    def _copies[bytes: Int](var element: Words) -> Words:
        # The compiler would otherwise wait for the element before it starts other loads.
        comptime for word in range(ceildiv(bytes, 4)):
            element[word] = opaque(element[word])
        comptime Bits = unsigned[bytes]
        return pack(SIMD[Bits, Self.width](unpack[Bits, 1](element)))

    @always_inline
    def store[
        signature: Signature, //, i: Int, *, leads: Bool
    ](
        self,
        arrays: Arrays[signature, Self.width],
        first: Int,
        stride: Int,
        values: Self.Vectors,
    ):
        """`first` is the index of the first vector. Vectors are aligned in the array that `leads`.
        """
        var bounds, own = self.bounds, arrays.advanced(first)
        var is_aligned = (
            leads
            or bounds.variant == ALIGNED
            or own.is_aligned[i](0) & (stride == 1)
        )
        comptime for vector in range(Self.vectors):
            # The compiler sinks each vector's arithmetic into this branch, which saves registers.
            if bounds.has_any(vector):
                var index = bounds.offset(vector)
                if is_aligned and bounds.has_all(vector):
                    own.store[i](index, values[vector])
                elif bounds.is_masked(vector) and stride == 1:
                    own.store_masked[i](
                        index, values[vector], bounds.lanes(vector), 1
                    )
                else:
                    own.store_masked[i](
                        index * stride,
                        values[vector],
                        bounds.lanes(vector),
                        stride,
                    )

    @always_inline
    def save[
        dtype: DType
    ](self, address: Int, sums: SIMD[dtype, Self.items], *, accumulate: Bool):
        """Writes sums to a row of scratch memory, or adds them to it."""
        var bounds, row = self.bounds, in_global[dtype](address)
        comptime for vector in range(Self.vectors):
            var column = bounds.first + bounds.offset(vector)
            var values = sums.slice[Self.width, offset=vector * Self.width]()
            if bounds.has_any(vector):
                if accumulate:
                    values += load_vector[Self.width](
                        row, column, bounds.columns
                    )
                store_vector(row, column, bounds.columns, values)
