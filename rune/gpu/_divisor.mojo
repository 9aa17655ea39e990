"""Division by a number that is fixed for a launch."""

from std.bit import bit_width


struct Divisor(TrivialRegisterPassable):
    """Divides numbers below 2^31 by a multiplication. Integer division takes a GPU 200 cycles.
    """

    var value: UInt32
    var _multiplier: UInt32
    var _shift: UInt32

    @no_inline
    def __init__(out self, value: Int):
        var divisor = UInt(max(value, 1))
        var shift = 31 + bit_width(divisor - 1)
        self.value, self._shift = UInt32(value), UInt32(shift)
        self._multiplier = UInt32(((1 << shift) + divisor - 1) // divisor)

    @always_inline
    def divmod(self, number: UInt32) -> Tuple[UInt32, UInt32]:
        """Returns the quotient and the remainder."""
        var product = UInt64(number) * UInt64(self._multiplier)
        var quotient = UInt32(product >> UInt64(self._shift))
        return quotient, number - quotient * self.value
