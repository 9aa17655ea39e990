"""Sums of exponentials that carry their own scale, so that a softmax needs one reduction.

It is the online normalizer of Milakov and Gimelshein.
"""

from std.math import isinf

from rune.gpu import WARP_SIZE, bitcast, exp, exp_approx, recip_approx
from rune.gpu._arch.integer import redux_max
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._warp import butterfly_reduce

from .._core.operators import extremum, plus
from .team import Team


@always_inline
def fast_exp(x: SIMD) -> type_of(x):
    """The largest terms have small arguments, where `exp_approx` is as good as `exp`.
    """
    comptime if x.dtype == .float32:
        return exp_approx(x)
    else:
        return exp(x)


@always_inline
def fast_recip(total: Scalar) -> type_of(total):
    """A sum of powers is at least 1, where `recip_approx` is within one unit in the last place.
    """
    comptime if total.dtype == .float32:
        return recip_approx(total)
    else:
        return 1 / total


@always_inline
def finite_or_zero(x: Scalar) -> type_of(x):
    """Subtracting an infinite maximum would give NaN."""
    return 0 if isinf(x) else x


@always_inline
def rescaled(sum: Scalar, old: type_of(sum), new: type_of(sum)) -> type_of(sum):
    """Moves a sum of `exp(x - old)` to a larger reference. The two may be the same infinity.
    """
    return sum * (1 if old == new else fast_exp(old - new))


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
    def relative_to(self, largest: Float32) -> Float32:
        return rescaled(self.sum, self.largest, largest)

    @always_inline
    def bits(self) -> UInt64:
        return bitcast[.uint64, 1](SIMD[.float32, 2](self.largest, self.sum))


@always_inline
def combine_scaled_sums(a: UInt64, b: UInt64) -> UInt64:
    """Either order gives the same bits."""
    var high, low = ScaledSum(bits=a), ScaledSum(bits=b)
    if high.largest < low.largest:
        swap(high, low)
    high.sum += low.relative_to(high.largest)
    return high.bits()


@always_inline
def reduce_scaled_sums(mut team: Team, own: ScaledSum) -> ScaledSum:
    """Reduces over a team of whole warps. Each level takes one exponential, not one a step.
    """
    var same = team

    @always_inline
    def across(bits: UInt64, lanes: Int32) {var same} -> UInt64:
        var term = ScaledSum(bits=bits)
        # The warp's other lanes repeat these ones.
        var largest = _warp_max(term.largest)
        var total = same.reduce_lanes(
            plus[DType.float32], term.relative_to(largest), lanes
        )
        return ScaledSum(largest, total).bits()

    return {
        bits = team.reduce_levels(across, ScaledSum.empty().bits(), own.bits())
    }


@always_inline
def _warp_max(value: Float32) -> Float32:
    """It may ignore a NaN, which then reaches the result through its sum."""
    comptime if COMPUTE_CAPABILITY < 8.0:
        return butterfly_reduce[WARP_SIZE](extremum[True, DType.float32], value)

    # This maps floats to integers of the same order, and back.
    @always_inline
    def flipped(bits: Int32) -> Int32:
        return bits ^ (bits >> 31 & Int32.MAX)

    return bitcast[.float32](
        flipped(redux_max(flipped(bitcast[.int32](value))))
    )
