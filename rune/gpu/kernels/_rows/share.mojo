"""Which columns a thread holds, and how it loads and stores them.

A thread holds several vectors, a team's width apart, so that accesses are coalesced.
Where a row does not start on a vector boundary, all its vectors move back to the one
before. So a row of any length keeps its wide accesses, and only its two ends are masked.
"""

from rune.gpu import StaticTuple, ceildiv, load_vector, store_vector

from .._arrays import Arrays, opaque
from .._operands import Signature
from .._vectors import Words, in_global
from .plan import EVEN, LONG

# No chunk is nearly this long, so 32 bits tell how near a thread is to its row's ends.
comptime _FAR = 1 << 30
# With so many elements of its array on each side, a row's ends are loaded unmasked.
comptime SLACK = 32
# A reduction combines so many neighbours before it asks whether the row has them.
comptime RUN = 4


struct Reach(TrivialRegisterPassable):
    """Which of a thread's vectors lie in its row. The last two fields are constants.
    """

    var first: Int
    """The column of the first lane. It is negative if that lies before the row."""
    var columns: Int
    """The row's length, or 0 if the team has no row."""
    var behind: Int32
    var ahead: Int32
    var stride: Int32
    var width: Int
    var fit: Int

    @always_inline
    def __init__(
        out self, first: Int, columns: Int, stride: Int32, width: Int, fit: Int
    ):
        self.first, self.columns, self.stride = first, columns, stride
        self.width, self.fit = width, fit
        self.behind, self.ahead = Int32(first), Int32(columns - first)
        if fit == LONG:
            self.behind = Int32(min(first, _FAR))
            self.ahead = Int32(min(max(columns - first, -_FAR), _FAR))
        if fit != EVEN and columns == 0:
            self.ahead = 0

    @always_inline
    def offset(self, vector: Int) -> Int32:
        return Int32(vector) * self.stride

    @always_inline
    def has_all(self, vector: Int) -> Bool:
        var is_inside = self.fit == EVEN or vector > 0 or self.behind >= 0
        return is_inside & (
            self.offset(vector) + Int32(self.width) <= self.ahead
        )

    @always_inline
    def has_any(self, vector: Int) -> Bool:
        if self.fit == EVEN:
            return self.has_all(vector)
        return self.offset(vector) < self.ahead

    @always_inline
    def lanes(self, vector: Int) -> UInt32:
        """Returns a bit for each element of a vector that `has_any`."""
        var end = min(self.ahead - self.offset(vector), Int32(self.width))
        var before = UInt32(max(-self.behind, 0) if vector == 0 else 0)
        return ((1 << UInt32(end)) - 1) >> before << before


struct Held(TrivialRegisterPassable):
    """Which of a thread's items are part of the row, in runs of `RUN`."""

    var is_whole: StaticTuple[Bool, 32 // RUN]
    var is_split: StaticTuple[Bool, 32 // RUN]
    var bits: UInt32

    @always_inline
    def __init__[items: Int, width: Int](out self, share: Share[items, width]):
        var reach = share.reach
        self.is_whole, self.is_split, self.bits = (
            {fill = False},
            {fill = False},
            0,
        )
        comptime for vector in range(share.vectors):
            if reach.has_any(vector):
                self.bits |= reach.lanes(vector) << UInt32(vector * width)
        comptime for run in range(ceildiv(items, RUN)):
            comptime first = run * RUN // width
            comptime last = (min(run * RUN + RUN, items) - 1) // width
            self.is_whole[run] = reach.has_all(first) & reach.has_all(last)
            self.is_split[run] = reach.has_any(first) & ~self.is_whole[run]


@fieldwise_init
struct Share[items: Int, width: Int](TrivialRegisterPassable):
    """Moves a thread's elements of one row."""

    var reach: Reach

    comptime vectors = Self.items // Self.width
    comptime Vectors = StaticTuple[Words, Self.vectors]
    comptime _width = Int32(Self.width)

    @always_inline
    def load_aligned[
        signature: Signature, //, i: Int
    ](self, arrays: Arrays[signature, Self.width], start: Int) -> Self.Vectors:
        """The row begins at element `start` of array `i`, which has all its vectors whole.
        """
        var loaded = Self.Vectors(fill=0)
        var reach = self.reach
        var own = arrays.moved(start + reach.first)
        comptime for vector in range(Self.vectors):
            if reach.has_any(vector):
                loaded[vector] = own.load[i](Int(reach.offset(vector)))
        return loaded

    @always_inline
    def load_ragged[
        signature: Signature, //, i: Int
    ](
        self, arrays: Arrays[signature, Self.width], start: Int, slack: Int32
    ) -> Self.Vectors:
        """The array has `slack` more elements on each side, which lanes may be filled with.
        """
        var loaded = Self.Vectors(fill=0)
        var reach = self.reach
        var own = arrays.moved(start + reach.first)
        var room = slack - Int32(arrays.margin[i])
        var is_safe = Array[Bool, Self.vectors](fill=False)
        comptime for vector in range(Self.vectors):
            var offset = reach.offset(vector)
            is_safe[vector] = (offset + reach.behind + room >= 0) & (
                offset < reach.ahead + min(room + 1 - Self._width, Int32(0))
            )
        if own.is_aligned[i](0):
            comptime for vector in range(Self.vectors):
                if is_safe[vector]:
                    loaded[vector] = own.load[i](Int(reach.offset(vector)))
        else:
            comptime for vector in range(Self.vectors):
                if is_safe[vector]:
                    loaded[vector] = own.load_by_words[i](
                        Int(reach.offset(vector))
                    )
        if slack == 0:
            comptime for vector in range(Self.vectors):
                if not is_safe[vector] and reach.has_any(vector):
                    loaded[vector] = own.load_lanes[i](
                        Int(reach.offset(vector)), opaque(reach.lanes(vector))
                    )
        return loaded

    @always_inline
    def store[
        signature: Signature, //, i: Int
    ](
        self,
        arrays: Arrays[signature, Self.width],
        start: Int,
        values: Self.Vectors,
    ):
        var reach = self.reach
        var own = arrays.moved(start + reach.first)
        var is_aligned = reach.fit == EVEN or own.is_aligned[i](0)
        comptime for vector in range(Self.vectors):
            # The compiler moves each vector's arithmetic in here, which saves registers.
            if reach.has_any(vector):
                var index = Int(reach.offset(vector))
                if is_aligned and reach.has_all(vector):
                    own.store[i](index, values[vector])
                else:
                    own.store_lanes[i](
                        index, values[vector], opaque(reach.lanes(vector))
                    )

    @always_inline
    def save[
        dtype: DType
    ](self, address: Int, sums: SIMD[dtype, Self.items], *, adds: Bool):
        """Writes sums to a row of scratch memory, or adds them to it."""
        var reach, row = self.reach, in_global[dtype](address)
        comptime for vector in range(Self.vectors):
            var column = reach.first + Int(reach.offset(vector))
            var values = sums.slice[Self.width, offset=vector * Self.width]()
            if adds:
                values += load_vector[Self.width](row, column, reach.columns)
            store_vector(row, column, reach.columns, values)
