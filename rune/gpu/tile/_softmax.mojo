"""A softmax along rows that arrive a tile at a time."""

from std.math.constants import log2e

from rune.gpu import exp2_approx, log2_approx, recip_approx

from ._block import Block
from ._register import Tile, maximum


struct OnlineSoftmax[rows: Int, warps: Int](ImplicitlyCopyable):
    """Each row's running maximum and sum, for `softmax(scale * scores) @ values`.

    Parameters:
        rows: The number of rows.
        warps: The block's `warps`.
    """

    comptime _Column = Tile[.float32, Self.rows, 1, Self.warps]

    var _scale: Float32
    var _peak: Self._Column
    var _lane_sums: Self._Column
    """A row's four lanes add theirs only at the end."""
    var _correction: Self._Column

    @always_inline
    def __init__(out self, block: Block[Self.warps], scale: Float32 = 1):
        """Starts with no scores. `scale` must be positive."""
        self._scale, self._peak = scale * log2e, {Float32.MIN_FINITE}
        self._lane_sums, self._correction = {0}, {1}

    @always_inline
    def update(mut self, scores: Tile[.float32, ...]) -> type_of(scores):
        """Returns the next scores' weights, which are not yet normalized. -inf has a weight of 0.
        """
        var previous = self._peak
        self._peak = maximum(previous, scores.row_max() * self._scale)
        self._correction = (previous - self._peak).map[exp2_approx]()
        var weights: type_of(scores) = scores * self._scale - self._peak
        weights = weights.map[exp2_approx]()
        self._lane_sums = (
            self._lane_sums * self._correction + weights._within_lanes()
        )
        return weights

    @always_inline
    def rescale(self, total: Tile[.float32, ...]) -> type_of(total):
        """Brings a sum over the earlier weights to the scale of the latest `update`.
        """
        return total * self._correction

    @always_inline
    def normalize(self, total: Tile[.float32, ...]) -> type_of(total):
        """Divides by the sum of the weights. A row that has none gives zeros.
        """
        var sums = self._lane_sums._across_lanes()
        return total * (sums != 0).select(sums.map[recip_approx](), 0)

    @always_inline
    def log_sums(self) -> Self._Column:
        """Returns each row's `log(sum(exp(scale * scores)))`, or -inf if it has no weights.
        """
        var sums = self._lane_sums._across_lanes()
        return (self._peak + sums.map[log2_approx]()) * (1 / log2e)
