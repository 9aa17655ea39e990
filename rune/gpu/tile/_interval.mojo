"""Interval arithmetic, by which one function both masks elements and finds the tiles to skip.

For an element both ends of every interval are the same value, so the compiler reduces each
operation to the plain one. It also drops the checks for overflow, which `MaskedSteps` makes once
for a whole band.
"""


struct TriBool(TrivialRegisterPassable):
    """What a comparison of intervals gives. It has `&`, `|` and `~`, and a `Bool` converts to it.
    """

    var sometimes: Bool
    """False only if the condition holds nowhere."""
    var always: Bool
    """True only if it holds everywhere."""
    var _is_valid: Bool

    comptime UNKNOWN = Self(True, False)
    """Makes a tile be computed, and masked element by element."""

    @doc_hidden
    @always_inline
    def __init__(
        out self, sometimes: Bool, always: Bool, _is_valid: Bool = True
    ):
        self.sometimes, self.always = sometimes, always
        self._is_valid = _is_valid

    @doc_hidden
    @implicit
    @always_inline
    def __init__(out self, holds: Bool):
        self = {holds, holds}

    @always_inline
    def __and__(self, other: Self) -> Self:
        return {
            self.sometimes & other.sometimes,
            self.always & other.always,
            self._is_valid & other._is_valid,
        }

    @always_inline
    def __or__(self, other: Self) -> Self:
        return ~(~self & ~other)

    @always_inline
    def __invert__(self) -> Self:
        return {not self.always, not self.sometimes, self._is_valid}


struct Interval(Absable, TrivialRegisterPassable):
    """The integers from `low` to `high`, both included: one index, or all those of a tile.

    It has `+`, `-`, `abs`, the six comparisons, `*` by an `Int`, and `//` and `%` by a positive one. An
    `Int` converts to it, and `Interval(low, high)` takes two Int32. In a mask, a value that does not fit
    an Int32 fails the launch, and so does any other divisor.
    """

    var low: Int32
    """The first."""
    var high: Int32
    """The last."""
    var _is_valid: Bool

    @doc_hidden
    @always_inline
    def __init__(out self, low: Int32, high: Int32, _is_valid: Bool = True):
        self.low, self.high, self._is_valid = low, high, _is_valid

    @doc_hidden
    @implicit
    @always_inline
    def __init__(out self, value: Int):
        self = Self._narrow(value, value, True)

    @always_inline
    def __init__(out self, *, start: Int, end: Int):
        """Makes the interval that stops before `end`."""
        self = Self._narrow(start, end - 1, True)

    @staticmethod
    @always_inline
    def _narrow(low: Int, high: Int, is_valid: Bool) -> Self:
        var fits = (Int(Int32(low)) == low) & (Int(Int32(high)) == high)
        return {Int32(low), Int32(high), is_valid & fits}

    @always_inline
    def is_point(self) -> Bool:
        """Tells whether it holds a single index."""
        return self.low == self.high

    @always_inline
    def __add__(self, other: Self) -> Self:
        return Self._narrow(
            Int(self.low) + Int(other.low),
            Int(self.high) + Int(other.high),
            self._is_valid & other._is_valid,
        )

    @always_inline
    def __sub__(self, other: Self) -> Self:
        return Self._narrow(
            Int(self.low) - Int(other.high),
            Int(self.high) - Int(other.low),
            self._is_valid & other._is_valid,
        )

    @always_inline
    def __neg__(self) -> Self:
        return Self(0) - self

    @always_inline
    def __mul__(self, factor: Int) -> Self:
        var a, b = Int(self.low) * factor, Int(self.high) * factor
        return Self._narrow(
            a if factor >= 0 else b,
            b if factor >= 0 else a,
            self._is_valid & Self(factor)._is_valid,
        )

    @always_inline
    def __floordiv__(self, divisor: Int) -> Self:
        return {
            self.low // Int32(divisor),
            self.high // Int32(divisor),
            self._is_valid & (0 < divisor <= Int(Int32.MAX)),
        }

    @always_inline
    def __mod__(self, divisor: Int) -> Self:
        var quotient, by = self // divisor, Int32(divisor)
        if quotient.is_point():
            return {self.low % by, self.high % by, quotient._is_valid}
        return {0, by - 1, quotient._is_valid}

    @always_inline
    def __abs__(self) -> Self:
        # A chain of `min` and `max` here would meet the fault in ptxas that docs/cards.md describes.
        var is_low_larger = Int(self.low) + Int(self.high) < 0
        var far = abs(self.low if is_low_larger else self.high)
        var near = abs(self.high if is_low_larger else self.low)
        var has_zero = self.low < 0 and self.high > 0
        return {0 if has_zero else near, far, (-self)._is_valid}

    @always_inline
    def __lt__(self, other: Self) -> TriBool:
        return {
            self.low < other.high,
            self.high < other.low,
            self._is_valid & other._is_valid,
        }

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
