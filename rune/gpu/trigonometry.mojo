"""Sine and cosine that are accurate for every Float32.

On a GPU, `std.math` uses one approximate instruction, whose error grows with the angle.
These subtract whole quarter turns exactly enough, and take a polynomial of the rest.
"""

from std import math
from std.memory import bitcast

# Pi / 2 as a sum of three Float32, which is exact enough for angles below `_NEAR`.
comptime _QUARTER_TURN: Array[Float32, 3] = [
    1.5707964,
    -4.371139e-8,
    -1.7151245e-15,
]
comptime _NEAR = Float32(1 << 20)
# Adding it rounds a small Float32 to an integer, which is then its low bits.
comptime _ROUNDER = Float32(3 << 22)
# The binary digits of 2 / pi, after 32 zeros.
comptime _TWO_OVER_PI: Array[UInt32, 8] = [
    0,
    0xA2F9836E,
    0x4E441529,
    0xFC2757D1,
    0xF534DDC0,
    0xDB629599,
    0x3C439041,
    0xFE5163AB,
]


@always_inline
def sin[
    dtype: DType, width: SIMDLength, //
](angle: SIMD[dtype, width]) -> SIMD[dtype, width]:
    """Returns the sine, within 2 units in the last place of a Float32 at any angle.

    Parameters:
        dtype: A float. Narrower ones are computed in Float32, and Float64 by `std.math`.
        width: How many angles there are.

    Args:
        angle: In radians.

    Returns:
        The sine, which is NaN for an infinite angle.
    """
    comptime assert dtype.is_floating_point(), "sin: the angle must be a float"
    comptime if dtype == .float64:
        return math.sin(angle)
    else:
        return _each_sine[0](angle)


@always_inline
def cos[
    dtype: DType, width: SIMDLength, //
](angle: SIMD[dtype, width]) -> SIMD[dtype, width]:
    """Returns the cosine, as accurately as `sin` does the sine.

    Parameters:
        dtype: A float.
        width: How many angles there are.

    Args:
        angle: In radians.

    Returns:
        The cosine, which is NaN for an infinite angle.
    """
    comptime assert dtype.is_floating_point(), "cos: the angle must be a float"
    comptime if dtype == .float64:
        return math.cos(angle)
    else:
        return _each_sine[1](angle)


@always_inline
def _each_sine[quarters_ahead: UInt32](angle: SIMD) -> type_of(angle):
    var result = angle.cast[.float32]()
    comptime for lane in range(angle.length):
        var quarters, rest = _in_quarter_turns(result[lane])
        result[lane] = _sine(quarters + quarters_ahead, rest)
    return result.cast[angle.dtype]()


@always_inline
def _sine(quarters: UInt32, rest: Float32) -> Float32:
    """The polynomials have the least relative error for a `rest` of up to 0.83.
    """
    var square = rest * rest
    var odd = square.fma(-1.9473334e-4, 8.331838e-3).fma(square, -0.1666665)
    var even = square.fma(2.4392224e-5, -1.3886951e-3).fma(square, 4.1666638e-2)
    var sine = (odd * square).fma(rest, rest) if square else rest
    var cosine = even.fma(square, -0.5).fma(square, 1)
    var value = cosine if quarters & 1 else sine
    return -value if quarters & 2 else value


@always_inline
def _in_quarter_turns(angle: Float32) -> Tuple[UInt32, Float32]:
    """Returns the nearest number of quarter turns, modulo 4, and the radians left over.
    """
    if _NEAR <= abs(angle) <= Float32.MAX_FINITE:
        return _far_in_quarter_turns(angle)
    var rounded = angle.fma(2 / math.pi, _ROUNDER)
    var quarters, rest = rounded - _ROUNDER, angle
    comptime for part in _QUARTER_TURN:
        rest = quarters.fma(-part, rest)
    # The parts differ in sign, and so lose that of a zero.
    return bitcast[.uint32](rounded), rest if angle else angle


@no_inline
def _far_in_quarter_turns(angle: Float32) -> Tuple[UInt32, Float32]:
    """Multiplies by 96 digits of 2 / pi. The earlier ones would only add whole turns.
    """
    var bits = bitcast[.uint32](angle)
    var mantissa = UInt64(bits & 0x7FFFFF | 0x800000)
    var first_digit = (bits >> 23 & 0xFF) - 120
    var words = SIMD[.uint64, 4](0)
    comptime for start in range(5):
        if first_digit >> 5 == UInt32(start):
            comptime for i in range(3):
                comptime high, low = _TWO_OVER_PI[start + i], _TWO_OVER_PI[
                    start + i + 1
                ]
                words[i] = UInt64(high) << 32 | UInt64(low)
    var products = (words << UInt64(first_digit & 31) >> 32) * mantissa
    # Quarter turns, with 62 bits after the point.
    var turns = (products[0] << 32) + products[1] + (products[2] >> 32)
    turns = -turns if angle < 0 else turns
    var quarters = (turns + (1 << 61)) >> 62
    var rest = (turns - (quarters << 62)).cast[.int64]().cast[.float64]()
    return UInt32(quarters), (rest * (math.pi / (1 << 63))).cast[.float32]()
