"""Sums of exponentials that carry their own scale, so that a softmax needs one reduction.

It is the online normalizer of Milakov and Gimelshein.
"""

from std.math import isinf

from rune.gpu import bitcast, exp, exp_approx


@always_inline
def fast_exp(x: SIMD) -> type_of(x):
    """The largest terms have small arguments, where `exp_approx` is as good as `exp`.
    """
    comptime if x.dtype == .float32:
        return exp_approx(x)
    else:
        return exp(x)


@always_inline
def finite_or_zero(x: Scalar) -> type_of(x):
    """Subtracting an infinite maximum would give NaN."""
    return 0 if isinf(x) else x


@fieldwise_init
struct ScaledSum(TrivialRegisterPassable):
    """The number `sum * exp(largest)`."""

    var largest: Float32
    var sum: Float32

    @always_inline
    def __init__(out self, *, bits: UInt64):
        var pair = bitcast[.float32, 2](bits)
        self = {pair[0], pair[1]}

    @always_inline
    @staticmethod
    def empty() -> Self:
        return {Float32.MIN, 0}

    @always_inline
    def bits(self) -> UInt64:
        return bitcast[.uint64, 1](SIMD[.float32, 2](self.largest, self.sum))


@always_inline
def combine_scaled_sums(a: UInt64, b: UInt64) -> UInt64:
    """Either order gives the same bits."""
    var high, low = ScaledSum(bits=a), ScaledSum(bits=b)
    if high.largest < low.largest:
        swap(high, low)
    var factor = exp_approx(low.largest - high.largest)
    high.sum += low.sum * (1 if low.largest == high.largest else factor)
    return high.bits()
