"""Tiles in registers, and their arithmetic."""

from rune.gpu import block_idx, shuffle_xor
from rune.gpu._arch.control import scheduling_barrier
from rune.gpu._convert import convert

from ._any_tile import AnyTile
from ._layout import STRIP_ROWS, Layout
from ._number import Number


struct Tile[dtype: DType, rows: Int, columns: Int, warps: Int](
    Absable, AnyTile, TrivialRegisterPassable
):
    """A matrix in the registers of a block's threads, which all operate on it together.

    It has `+`, `-`, `*`, `/`, `//`, `%`, `&`, `|`, `~`, `abs` and the six comparisons, which give
    a tile of `bool`. The other operand is a tile or a number of the same dtype, or an `Int`. An extent of 1
    broadcasts, as in NumPy, and so does assignment.

    Parameters:
        dtype: The element type.
        rows: 1, or a multiple of 16 times `warps`.
        columns: 1, or a multiple of 8.
        warps: The block's `warps`.
    """

    comptime _DTYPE = Self.dtype
    comptime _ROWS = Self.rows
    comptime _COLUMNS = Self.columns
    comptime _IS_SHARED = False
    comptime _IS_TRANSPOSED = False
    comptime _IS_DYNAMIC = False
    comptime _layout = Layout(Self.rows, Self.columns, Self.warps)
    comptime _Values = SIMD[Self.dtype, Self._layout.width()]
    comptime _Of[dtype: DType] = Tile[
        dtype, Self.rows, Self.columns, Self.warps
    ]
    comptime _With[dtype: DType, rows: Int, columns: Int] = Tile[
        dtype, max(Self.rows, rows), max(Self.columns, columns), Self.warps
    ]
    comptime _Column = Tile[Self.dtype, Self.rows, 1, Self.warps]
    comptime _Part[width: Int] = Tile[
        Self.dtype, STRIP_ROWS * Self.warps, width, Self.warps
    ]
    comptime _Number = Scalar[Self.dtype]
    comptime _Combine = def(Self._Number, Self._Number) thin -> Self._Number

    var _values: Self._Values

    @always_inline
    def __init__(out self, value: Self._Number):
        """Makes a tile whose every element is `value`."""
        self = {_values = _splat[Self._layout.width()](value)}

    @doc_hidden
    @always_inline
    def __init__(out self, *, _values: Self._Values):
        comptime assert not Self._layout.error(), Self._layout.error()
        self._values = _values

    @implicit
    @always_inline
    def __init__(out self, other: Tile):
        """Broadcasts a tile of the same dtype."""
        comptime assert other.dtype == Self.dtype, String(
            t"a tile of {other.dtype} does not convert to {Self.dtype} by"
            t" itself: call cast"
        )
        comptime assert (
            other.rows in (1, Self.rows)
            and other.columns in (1, Self.columns)
            and other.warps == Self.warps
        ), String(
            t"a {other._layout.shape()} tile of {other.warps} warps does not"
            t" broadcast to {Self._layout.shape()} and {Self.warps} warps"
        )
        comptime if other.rows == Self.rows and other.columns == Self.columns:
            self = rebind[Self](other)
        else:
            self = Self(Self._Number())
            comptime for r in range(Self._layout.row_slots()):
                comptime for c in range(Self._layout.column_slots()):
                    self._set[r, c](rebind[Self._Number](other._get[r, c]()))

    @always_inline("nodebug")
    def _get[row_slot: Int, column_slot: Int](self) -> Self._Number:
        return self._values[
            comptime (Self._layout.index(row_slot, column_slot))
        ]

    @always_inline("nodebug")
    def _set[row_slot: Int, column_slot: Int](mut self, value: Self._Number):
        self._values[
            comptime (Self._layout.index(row_slot, column_slot))
        ] = value

    @always_inline("nodebug")
    def _slice[
        row_slot: Int, column_slot: Int, width: Int
    ](self) -> SIMD[Self.dtype, width]:
        comptime first = Self._layout.index(row_slot, column_slot)
        return self._values.slice[width, offset=first]()

    @always_inline("nodebug")
    def _insert[
        row_slot: Int, column_slot: Int
    ](mut self, values: SIMD[Self.dtype, _]):
        comptime first = Self._layout.index(row_slot, column_slot)
        comptime for i in range(values.length):
            self._values[first + i] = values[i]

    @always_inline
    def _strip[
        strip: Int, width: Int = Self.columns, first: Int = 0
    ](self) -> Self._Part[width]:
        """Returns some columns of one strip of each warp."""
        comptime if Self.rows == STRIP_ROWS * Self.warps and width == Self.columns:
            return rebind[Self._Part[width]](self)
        else:
            comptime offset = Self._layout.index(2 * strip, first // 4)
            var part = Self._Part[width](Self._Number())
            comptime for i in range(width // 2):
                part._values[i] = self._values[offset + i]
            return part

    @always_inline
    def _set_strip[strip: Int](mut self, part: Tile[Self.dtype, ...]):
        comptime if part.rows == Self.rows:
            self = rebind[Self](part)
        else:
            comptime for i in range(Self.columns // 2):
                self._values[strip * Self.columns // 2 + i] = part._values[i]

    @always_inline
    def part[width: Int](self, row: Int, column: Int) -> Self._Part[width]:
        """Returns `16 * warps` rows of `width` columns, from multiples of those.

        A loop over a tile's parts compiles to less code than the same work on the whole tile.
        """
        comptime assert (
            Self.rows > 1 and Self.columns % width == 0
        ), "a part's columns must divide those of a matrix"
        comptime for strip in range(Self._layout.strips()):
            comptime for first in range(0, Self.columns, width):
                comptime top = Self._layout.row(2 * strip)
                if top + first > 0 and row == top and column == first:
                    # Otherwise ptxas would select each register, from every part.
                    scheduling_barrier()
                    return self._strip[strip, width, first]()
        return self._strip[0, width]()

    @always_inline
    def cast[to: DType](self) -> Self._Of[to]:
        """Converts each element to the dtype `to`."""
        return {_values = convert[to](self._values)}

    @always_inline
    def map[function: def(x: SIMD) thin -> type_of(x)](self) -> Self:
        """Applies a maths function of `rune.gpu`, as in `tile.map[exp]()`."""
        return {_values = function(self._values)}

    @always_inline
    def map[
        to: DType, //, F: def(Self._Number) -> Scalar[to]
    ](self, function: F) -> Self._Of[to]:
        """Applies a function of one number to each element."""
        var result = Self._Of[to](Scalar[to]())
        comptime for i in range(Self._layout.count()):
            result._values[i] = function(self._values[i])
        return result

    @always_inline
    def select(
        self, a: Tile, b: Tile
    ) -> Self._With[a.dtype, max(a.rows, b.rows), max(a.columns, b.columns)]:
        """For a tile of `bool`: takes each element from `a` where it holds, and otherwise from `b`.
        """
        comptime assert Self.dtype == .bool, "only a tile of bool can select"
        comptime All = Self._With[
            a.dtype, max(a.rows, b.rows), max(a.columns, b.columns)
        ]
        var chosen = All._Of[.bool](self)._values
        return {_values = chosen.select(All(a)._values, All(b)._values)}

    @always_inline
    def select(
        self, a: Tile, b: Number[a.dtype]
    ) -> Self._With[a.dtype, a.rows, a.columns]:
        """Takes a number for `b`. For one in place of `a`, invert the condition.
        """
        return self.select(a, type_of(a)(b.value))

    @always_inline
    def row_max(self) -> Self._Column:
        """Returns each row's maximum, as a column. It ignores NaN."""
        return self._reduce_rows[_larger[Self.dtype, 1]]()

    @always_inline
    def row_min(self) -> Self._Column:
        """Returns each row's minimum, as a column. It ignores NaN."""
        return self._reduce_rows[_smaller[Self.dtype, 1]]()

    @always_inline
    def row_sum(self) -> Self._Column:
        """Returns each row's sum, as a column. It adds in the tile's dtype."""
        return self._reduce_rows[_plus[Self.dtype]]()

    @always_inline
    def _reduce_rows[combine: Self._Combine](self) -> Self._Column:
        comptime if Self.columns == 1:
            return self
        return self._within_lanes[combine]()._across_lanes[combine]()

    @always_inline
    def _within_lanes[
        combine: Self._Combine = _plus[Self.dtype]
    ](self) -> Self._Column:
        var result = Self._Column(Self._Number())
        comptime for r in range(Self._layout.row_slots()):
            var total = self._get[r, 0]()
            comptime for c in range(1, Self._layout.column_slots()):
                total = combine(total, self._get[r, c]())
            result._set[r, 0](total)
        return result

    @always_inline
    def _across_lanes[
        combine: Self._Combine = _plus[Self.dtype]
    ](var self) -> Self:
        """Four adjacent lanes share a row."""
        comptime for distance in [1, 2]:
            comptime for r in range(Self._layout.row_slots()):
                var own = self._get[r, 0]()
                self._set[r, 0](
                    combine(own, shuffle_xor(own, UInt32(distance)))
                )
        return self

    @always_inline
    def _beside(
        self, other: Tile
    ) -> Tuple[
        Self._With[Self.dtype, other.rows, other.columns]._Values,
        Self._With[Self.dtype, other.rows, other.columns]._Values,
    ]:
        """Broadcasts both to one shape."""
        comptime Both = Self._With[Self.dtype, other.rows, other.columns]
        return Both(self)._values, Both(other)._values

    @always_inline
    def __add__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a + b}

    @always_inline
    def __add__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values + Self(other.value)._values}

    @always_inline
    def __radd__(self, other: Number[Self.dtype]) -> Self:
        return {_values = Self(other.value)._values + self._values}

    @always_inline
    def __iadd__(mut self, other: Tile):
        self = self + other

    @always_inline
    def __iadd__(mut self, other: Number[Self.dtype]):
        self = self + other

    @always_inline
    def __sub__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a - b}

    @always_inline
    def __sub__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values - Self(other.value)._values}

    @always_inline
    def __rsub__(self, other: Number[Self.dtype]) -> Self:
        return {_values = Self(other.value)._values - self._values}

    @always_inline
    def __isub__(mut self, other: Tile):
        self = self - other

    @always_inline
    def __isub__(mut self, other: Number[Self.dtype]):
        self = self - other

    @always_inline
    def __mul__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a * b}

    @always_inline
    def __mul__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values * Self(other.value)._values}

    @always_inline
    def __rmul__(self, other: Number[Self.dtype]) -> Self:
        return {_values = Self(other.value)._values * self._values}

    @always_inline
    def __imul__(mut self, other: Tile):
        self = self * other

    @always_inline
    def __imul__(mut self, other: Number[Self.dtype]):
        self = self * other

    @always_inline
    def __truediv__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a / b}

    @always_inline
    def __truediv__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values / Self(other.value)._values}

    @always_inline
    def __rtruediv__(self, other: Number[Self.dtype]) -> Self:
        return {_values = Self(other.value)._values / self._values}

    @always_inline
    def __itruediv__(mut self, other: Tile):
        self = self / other

    @always_inline
    def __itruediv__(mut self, other: Number[Self.dtype]):
        self = self / other

    @always_inline
    def __floordiv__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a // b}

    @always_inline
    def __floordiv__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values // Self(other.value)._values}

    @always_inline
    def __mod__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a % b}

    @always_inline
    def __mod__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values % Self(other.value)._values}

    @always_inline
    def __and__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a & b}

    @always_inline
    def __and__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values & Self(other.value)._values}

    @always_inline
    def __or__(
        self, other: Tile
    ) -> Self._With[Self.dtype, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a | b}

    @always_inline
    def __or__(self, other: Number[Self.dtype]) -> Self:
        return {_values = self._values | Self(other.value)._values}

    @always_inline
    def __lt__(
        self, other: Tile
    ) -> Self._With[.bool, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a.lt(b)}

    @always_inline
    def __lt__(self, other: Number[Self.dtype]) -> Self._Of[.bool]:
        return {_values = self._values.lt(Self(other.value)._values)}

    @always_inline
    def __le__(
        self, other: Tile
    ) -> Self._With[.bool, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a.le(b)}

    @always_inline
    def __le__(self, other: Number[Self.dtype]) -> Self._Of[.bool]:
        return {_values = self._values.le(Self(other.value)._values)}

    @always_inline
    def __gt__(
        self, other: Tile
    ) -> Self._With[.bool, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a.gt(b)}

    @always_inline
    def __gt__(self, other: Number[Self.dtype]) -> Self._Of[.bool]:
        return {_values = self._values.gt(Self(other.value)._values)}

    @always_inline
    def __ge__(
        self, other: Tile
    ) -> Self._With[.bool, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a.ge(b)}

    @always_inline
    def __ge__(self, other: Number[Self.dtype]) -> Self._Of[.bool]:
        return {_values = self._values.ge(Self(other.value)._values)}

    @always_inline
    def __eq__(
        self, other: Tile
    ) -> Self._With[.bool, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = a.eq(b)}

    @always_inline
    def __eq__(self, other: Number[Self.dtype]) -> Self._Of[.bool]:
        return {_values = self._values.eq(Self(other.value)._values)}

    @always_inline
    def __ne__(
        self, other: Tile
    ) -> Self._With[.bool, other.rows, other.columns]:
        var a, b = self._beside(other)
        return {_values = ~a.eq(b)}

    @always_inline
    def __ne__(self, other: Number[Self.dtype]) -> Self._Of[.bool]:
        return {_values = ~self._values.eq(Self(other.value)._values)}

    @always_inline
    def __neg__(self) -> Self:
        return {_values = -self._values}

    @always_inline
    def __invert__(self) -> Self:
        return {_values = ~self._values}

    @always_inline
    def __abs__(self) -> Self:
        return {_values = abs(self._values)}


@always_inline
def maximum(a: Tile, b: Tile) -> a._With[a.dtype, b.rows, b.columns]:
    """Returns the larger of each pair of elements, or the one that is not NaN.
    """
    var x, y = a._beside(b)
    return {_values = _larger(x, y)}


@always_inline
def maximum(a: Tile, b: Number[a.dtype]) -> type_of(a):
    """Takes a number for the second."""
    return maximum(a, type_of(a)(b.value))


@always_inline
def minimum(a: Tile, b: Tile) -> a._With[a.dtype, b.rows, b.columns]:
    """Returns the smaller of each pair of elements, or the one that is not NaN.
    """
    var x, y = a._beside(b)
    return {_values = _smaller(x, y)}


@always_inline
def minimum(a: Tile, b: Number[a.dtype]) -> type_of(a):
    """Takes a number for the second."""
    return minimum(a, type_of(a)(b.value))


@always_inline
def _splat[width: Int](value: Scalar) -> SIMD[value.dtype, width]:
    return value


@always_inline
def _larger[
    dtype: DType, n: SIMDLength
](a: SIMD[dtype, n], b: SIMD[dtype, n]) -> SIMD[dtype, n]:
    return max(_unfused(a), _unfused(b))


@always_inline
def _smaller[
    dtype: DType, n: SIMDLength
](a: SIMD[dtype, n], b: SIMD[dtype, n]) -> SIMD[dtype, n]:
    return min(_unfused(a), _unfused(b))


@always_inline
def _unfused(x: SIMD) -> type_of(x):
    """XORs 32-bit integers with a zero, or ptxas might drop a negation, as docs/cards.md says.
    """
    comptime if x.dtype in (DType.int32, DType.uint32):
        return x ^ type_of(x)(block_idx.z)
    return x


@always_inline
def _plus[dtype: DType](a: Scalar[dtype], b: Scalar[dtype]) -> Scalar[dtype]:
    return a + b
