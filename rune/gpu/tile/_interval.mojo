"""Interval arithmetic, by which one function both masks elements and finds the tiles to skip.

For an element both ends of every interval are the same value, so the compiler reduces each
operation to the plain one.
"""


@fieldwise_init
struct TriBool(TrivialRegisterPassable):
    """What a comparison of intervals gives. It has `&`, `|` and `~`, and a `Bool` converts to it.
    """

    var sometimes: Bool
    """False only if the condition holds nowhere."""
    var always: Bool
    """True only if it holds everywhere."""

    comptime UNKNOWN = Self(True, False)
    """Makes a tile be computed, and masked element by element."""

    @doc_hidden
    @implicit
    @always_inline
    def __init__(out self, holds: Bool):
        self = {holds, holds}

    @always_inline
    def __and__(self, other: Self) -> Self:
        return {self.sometimes & other.sometimes, self.always & other.always}

    @always_inline
    def __or__(self, other: Self) -> Self:
        return {self.sometimes | other.sometimes, self.always | other.always}

    @always_inline
    def __invert__(self) -> Self:
        return {not self.always, not self.sometimes}


@fieldwise_init
struct Interval(Absable, TrivialRegisterPassable):
    """The integers from `low` to `high`, both included: one index, or all those of a tile.

    It has `+`, `-`, `abs`, the six comparisons, `*` by an `Int`, and `//` and `%` by a positive one. An
    `Int` converts to it, and `Interval(low, high)` takes two Int32. All values must fit an Int32.
    """

    var low: Int32
    """The first."""
    var high: Int32
    """The last."""

    @doc_hidden
    @implicit
    @always_inline
    def __init__(out self, value: Int):
        self = {Int32(value), Int32(value)}

    @always_inline
    def __init__(out self, *, start: Int, end: Int):
        """Makes the interval that stops before `end`."""
        self = {Int32(start), Int32(end - 1)}

    @always_inline
    def is_point(self) -> Bool:
        """Tells whether it holds a single index."""
        return self.low == self.high

    @always_inline
    def __add__(self, other: Self) -> Self:
        return {self.low + other.low, self.high + other.high}

    @always_inline
    def __sub__(self, other: Self) -> Self:
        return {self.low - other.high, self.high - other.low}

    @always_inline
    def __neg__(self) -> Self:
        return {-self.high, -self.low}

    @always_inline
    def __mul__(self, factor: Int) -> Self:
        var a, b = self.low * Int32(factor), self.high * Int32(factor)
        return Self(a, b) if factor >= 0 else Self(b, a)

    @always_inline
    def __floordiv__(self, divisor: Int) -> Self:
        return {self.low // Int32(divisor), self.high // Int32(divisor)}

    @always_inline
    def __mod__(self, divisor: Int) -> Self:
        if (self // divisor).is_point():
            return {self.low % Int32(divisor), self.high % Int32(divisor)}
        return {0, Int32(divisor - 1)}

    @always_inline
    def __abs__(self) -> Self:
        # A chain of `min` and `max` here would meet the fault in ptxas that docs/cards.md describes.
        var is_low_larger = Int(self.low) + Int(self.high) < 0
        var far = abs(self.low if is_low_larger else self.high)
        var near = abs(self.high if is_low_larger else self.low)
        return {0 if self.low < 0 and self.high > 0 else near, far}

    @always_inline
    def __lt__(self, other: Self) -> TriBool:
        return {self.low < other.high, self.high < other.low}

    @always_inline
    def __le__(self, other: Self) -> TriBool:
        return ~(other < self)

    @always_inline
    def __gt__(self, other: Self) -> TriBool:
        return other < self

    @always_inline
    def __ge__(self, other: Self) -> TriBool:
        return ~(self < other)

    @always_inline
    def __eq__(self, other: Self) -> TriBool:
        return (self <= other) & (self >= other)

    @always_inline
    def __ne__(self, other: Self) -> TriBool:
        return ~(self == other)
