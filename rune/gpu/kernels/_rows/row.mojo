"""What a user's function sees of its row."""

from rune.gpu import Tensor, bitcast, log
from rune.gpu._arch.control import opaque
from rune.gpu._convert import convert
from rune.gpu._failure import fail

from .._core.numbers import WideType
from .._core.operators import (
    CompareType,
    fusion_barrier,
    either,
    extremum,
    extremum_identity,
    plus,
)
from .config import ALIGNED
from .exponentials import (
    ScaledSum,
    combine_scaled_sums,
    fast_exp,
    fast_recip,
    finite_or_zero,
    reduce_scaled_sums,
    rescaled,
)
from .fragment import RUN, ItemMask, VectorBounds, Fragment
from .replay import Replay
from .team import Team, from_bits, to_bits

# Mojo 1.2 crashes if a closure's signature depends on a function call, so this has none.
comptime _is_wide[dtype: DType] = (
    dtype == .float64
    or dtype == .int64
    or dtype == .uint64
    or dtype == .int
    or dtype == .uint
)

comptime RowPart[
    dtype: DType, items: Int = 16 if _is_wide[dtype] else 32
] = SIMD[dtype, items]
"""The elements of a row that one thread holds. Treat it as the whole row.

Parameters:
    dtype: The type to compute in.
    items: How many there are: 2, 4, 8, 16 or 32. Fewer take fewer registers.
"""


struct Row:
    """A row of `transform_rows`. Its reductions cover all the threads that share it.

    Which reductions are made may depend on the row and on earlier results, but not on
    single elements of a part, which differ between those threads.
    """

    var index: Int
    """The row's number."""
    var length: Int
    """How many columns it has."""

    var _inverse_length: Float32
    var _team: Team
    var _replay: Optional[Replay]
    var _bounds: VectorBounds
    var _mask: ItemMask
    var _has_reduced: Bool

    @doc_hidden
    @always_inline
    def __init__(
        out self,
        index: Int,
        length: Int,
        *,
        _inverse_length: Float32,
        _team: Team,
        _replay: Optional[Replay],
        _fragment: Fragment,
    ):
        self.index, self.length = index, length
        self._inverse_length = _inverse_length
        self._team, self._replay = _team, _replay
        self._bounds, self._mask = _fragment.bounds, ItemMask(_fragment)
        self._has_reduced = False

    @always_inline
    def columns[items: Int](self) -> SIMD[.int, items]:
        """Returns the column of each of this thread's elements.

        Parameters:
            items: The length of the function's parts.

        Returns:
            The columns. Padding has the column of the element that it copies.
        """
        var bounds, columns = self._bounds, SIMD[.int, items]()
        comptime for item in range(items):
            var vector, lane = item // bounds.width, item % bounds.width
            if bounds.source_lanes(vector) & (1 << UInt32(lane)):
                columns[item] = bounds.first + bounds.source(vector) + lane
        return columns

    @always_inline
    def gather[
        dtype: DType, items: Int = 16 if _is_wide[dtype] else 32, *Ts: Indexer
    ](self, table: Tensor, *indices: *Ts) -> RowPart[dtype, items]:
        """Loads a row of another tensor, with vector loads where it is aligned.

        Parameters:
            dtype: The type to cast the elements to.
            items: The length of the function's parts.
            Ts: The indices' types.

        Args:
            table: A tensor whose last axis is as long as this row.
            indices: One for each of its other axes. One out of range fails the launch.

        Returns:
            This thread's part of that row.
        """
        table._require_rank(len(Ts) + 1)
        var first, is_inside = table._locate(*indices)
        if not is_inside:
            fail["an index is out of its tensor's range"]()
        if table.shape[len(Ts)] != self.length:
            fail["row.gather needs a tensor with rows of this row's length"]()
        var stride, part = table.stride(len(Ts)), SIMD[table.dtype, items]()
        # The width is a constant once this is inlined, so only one of these remains.
        comptime for width in [1, 2, 4, 8, 16]:
            comptime if width <= items:
                if self._bounds.width == width:
                    part = self._bounds.gather[items, width](first, stride)
        return convert[dtype](part)

    @always_inline
    def one_hot[
        dtype: DType, items: Int = 16 if _is_wide[dtype] else 32
    ](self, column: Some[Indexer]) -> RowPart[dtype, items]:
        """Returns 1 at one column, and 0 at the others. It is faster than comparing `columns`.

        Parameters:
            dtype: The type of the result.
            items: The length of the function's parts.

        Args:
            column: The column. One out of range fails the launch.

        Returns:
            This thread's part of the row.
        """
        var hits, part = (
            self._bounds.items_at(index(column)),
            RowPart[dtype, items](),
        )
        # The compiler would convert each bit to a float, at three instructions apiece.
        var one = opaque(Float32(1)).cast[dtype]()
        comptime for item in range(items):
            part[item] = one if hits & (1 << UInt32(item)) else 0
        return part

    @always_inline
    def at(mut self, part: SIMD, column: Some[Indexer]) -> Scalar[part.dtype]:
        """Finds a value at one column. It counts as a reduction.

        Args:
            part: This thread's part of the values.
            column: The column, the same in all the row's threads. One out of range fails the
                launch.

        Returns:
            The value.
        """
        comptime Bits = Scalar[
            DType.uint64 if _is_wide[part.dtype] else DType.uint32
        ]
        var own, hits = Scalar[part.dtype](), self._bounds.items_at(
            index(column)
        )
        if hits:
            # This keeps the branch, which all but one warp skip.
            hits = opaque(hits)
            comptime for item in range(part.length):
                own = part[item] if hits & (1 << UInt32(item)) else own
        var bits = to_bits(own).cast[Bits.dtype]()
        if not self._replay and self._team.is_whole_warps():
            self._has_reduced = True
            bits = self._team.reduce_or(bits)
        else:
            if not self._replay:
                self._team.assume_one_block()
            bits = self._reduce_team(either[Bits.dtype], Bits(0), bits)
        return from_bits[part.dtype](UInt64(bits))

    @always_inline
    def sum(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Adds a value over the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The sum. Floats are added in at least Float32, and rounded once.
        """
        comptime if part.dtype.is_floating_point():
            return convert[part.dtype](self._sum[WideType[part.dtype]](part))
        else:
            return self._sum[part.dtype](part)

    @always_inline
    def sum[
        items: SIMDLength
    ](mut self, a: SIMD[.float32, items], b: SIMD[.float32, items]) -> Tuple[
        Float32, Float32
    ]:
        """Adds two values over the row, in one reduction.

        Parameters:
            items: The length of the function's parts.

        Args:
            a: This thread's part of the first values.
            b: Its part of the second.

        Returns:
            The two sums.
        """
        comptime add = plus[DType.float32]
        var own = SIMD[.float32, 2](
            self._reduce_thread(add, Float32(0), a),
            self._reduce_thread(add, Float32(0), b),
        )
        var sums = bitcast[.float32, 2](
            self._reduce_team(_add_pairs, UInt64(0), bitcast[.uint64, 1](own))
        )
        return sums[0], sums[1]

    @always_inline
    def mean(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Averages a value over the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The mean. The mean of integers is exact, and rounded towards zero.
        """
        comptime dtype = part.dtype
        comptime if dtype == .float64:
            var total = self._sum[dtype](part)
            return total / Scalar[dtype](self.length)
        elif dtype.is_floating_point():
            # Division is a subroutine call, which costs registers.
            var total = self._sum[DType.float32](part)
            return convert[dtype](total * self._inverse_length)
        elif not _is_wide[dtype]:
            var total = self._sum[DType.int64](part)
            return (total / Int64(max(self.length, 1))).cast[dtype]()
        else:
            # The sum may not fit 64 bits, but the sum of each half does.
            var high = self._sum[DType.int64](part >> 32).cast[.int128]()
            var low = self._sum[DType.uint64](part & 0xFFFFFFFF).cast[.int128]()
            var total = (high << 32) + low
            return (total / Int128(max(self.length, 1))).cast[dtype]()

    @always_inline
    def mean[
        items: SIMDLength
    ](mut self, a: SIMD[.float32, items], b: SIMD[.float32, items]) -> Tuple[
        Float32, Float32
    ]:
        """Averages two values over the row, in one reduction.

        Parameters:
            items: The length of the function's parts.

        Args:
            a: This thread's part of the first values.
            b: Its part of the second.

        Returns:
            The two means.
        """
        var first, second = self.sum(a, b)
        return first * self._inverse_length, second * self._inverse_length

    @always_inline
    def max(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Finds the largest value in the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The largest, or NaN if any is.
        """
        return self._extreme[is_max=True](part)

    @always_inline
    def min(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Finds the smallest value in the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The smallest, or NaN if any is.
        """
        return self._extreme[is_max=False](part)

    @always_inline
    def softmax(mut self, part: SIMD) -> type_of(part):
        """Computes `exp(part) / sum(exp(part))` without overflow, in one reduction.

        Args:
            part: This thread's part of the values, in Float32 or Float64. Float32 uses
                `exp_approx`.

        Returns:
            Its part of the probabilities.
        """
        var own = self._own_max(part)
        var powers = fast_exp(part - finite_or_zero(own))
        var largest, total = self._sum_scaled(own, powers)
        return powers * (fast_exp(own - largest) * fast_recip(total))

    @always_inline
    def logsumexp(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Computes `log(sum(exp(part)))` as `softmax` does.

        Args:
            part: This thread's part of the values, in Float32 or Float64.

        Returns:
            The result.
        """
        var own = self._own_max(part)
        var largest, total = self._sum_scaled(
            own, fast_exp(part - finite_or_zero(own))
        )
        return largest + log(total)

    @always_inline
    def reduce[
        dtype: DType,
        items: SIMDLength,
        //,
        Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
    ](
        mut self,
        combine: Combine,
        identity: Scalar[dtype],
        part: SIMD[dtype, items],
    ) -> Scalar[dtype]:
        """Combines a value over the row, with any operator.

        Parameters:
            dtype: The values' type, of at most 64 bits.
            items: The length of the function's parts.
            Combine: The operator's type.

        Args:
            combine: An associative and commutative operator.
            identity: The value that `combine` leaves any other unchanged by.
            part: This thread's part of the values.

        Returns:
            The result.
        """
        var own = self._reduce_thread(combine, identity, fusion_barrier(part))
        return self._reduce_team(combine, identity, own)

    @always_inline
    def _sum[dtype: DType](mut self, part: SIMD) -> Scalar[dtype]:
        comptime zero = Scalar[dtype](0)
        var own = self._reduce_thread(plus[dtype], zero, convert[dtype](part))
        return self._reduce_team(plus[dtype], zero, own)

    @always_inline
    def _own_max(self, part: SIMD) -> Scalar[part.dtype]:
        comptime assert (
            part.dtype == .float32 or part.dtype == .float64
        ), "softmax and logsumexp take a RowPart of Float32 or Float64"
        return part.reduce_max()

    @always_inline
    def _sum_scaled[
        dtype: DType, //
    ](mut self, own_max: Scalar[dtype], powers: SIMD[dtype, _]) -> Tuple[
        Scalar[dtype], Scalar[dtype]
    ]:
        """Returns the row's maximum, and its sum of powers relative to that. This thread's are
        relative to `own_max`.
        """
        var zero = Scalar[dtype](0)
        var own = self._reduce_thread(plus[dtype], zero, powers)
        comptime if dtype == .float32:
            var both = ScaledSum(own_max.cast[.float32](), own.cast[.float32]())
            if self._replay or self._team.is_whole_warps():
                var total = self._reduce_scaled(both)
                return total.largest.cast[dtype](), total.sum.cast[dtype]()
            self._team.assume_one_block()
        var largest = self._reduce_team(
            extremum[True, dtype], Scalar[dtype].MIN, own_max
        )
        return largest, self._reduce_team(
            plus[dtype], zero, rescaled(own, own_max, largest)
        )

    @always_inline
    def _reduce_scaled(mut self, own: ScaledSum) -> ScaledSum:
        if not self._replay:
            self._has_reduced = True
            return reduce_scaled_sums(self._team, own)
        return {
            bits = self._reduce_team(
                combine_scaled_sums, ScaledSum.empty().bits(), own.bits()
            )
        }

    @always_inline
    def _extreme[*, is_max: Bool](mut self, part: SIMD) -> Scalar[part.dtype]:
        """Padding duplicates real elements, so it needs masking only in an empty row.
        """
        comptime dtype = CompareType[part.dtype]
        comptime identity = extremum_identity[part.dtype, is_max]()
        var values = fusion_barrier(convert[dtype](part))
        # Independent chains hide each comparison's latency.
        comptime count = min(RUN, Int(part.length))
        var chains = values.slice[count]()
        comptime for item in range(count, part.length):
            comptime i = item % count
            chains[i] = extremum[is_max](chains[i], values[item])
        var own = chains[0]
        comptime for i in range(1, count):
            own = extremum[is_max](own, chains[i])
        if self._bounds.variant != ALIGNED and self.length == 0:
            own = identity
        return convert[part.dtype](
            self._reduce_team(extremum[is_max, dtype], identity, own)
        )

    @always_inline
    def _reduce_team[
        dtype: DType,
        //,
        Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
    ](
        mut self, combine: Combine, identity: Scalar[dtype], own: Scalar[dtype]
    ) -> Scalar[dtype]:
        if not self._replay:
            self._has_reduced = True
            return self._team.reduce(combine, identity, own)
        var team = self._team
        ref replay = self._replay.unsafe_value()
        if not replay.is_completed():
            replay.stop(combine, identity, own, team)
        return replay.next_result[dtype]()

    @always_inline
    def _reduce_thread[
        dtype: DType,
        items: SIMDLength,
        //,
        Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
    ](
        self,
        combine: Combine,
        identity: Scalar[dtype],
        part: SIMD[dtype, items],
    ) -> Scalar[dtype]:
        """Reduces this thread's items.

        The tree is fixed at compile time, which keeps the user's function small enough to inline.
        """
        comptime size = min(RUN, Int(items))
        var total = identity
        comptime for run in range(items // size):
            var own = part[run * size]
            comptime for item in range(run * size + 1, run * size + size):
                own = combine(own, part[item])
            total = combine(total, own) if self._mask.is_whole[run] else total
            if self._mask.is_split[run]:
                var bits = opaque(self._mask.bits)
                comptime for item in range(run * size, run * size + size):
                    if bits & (1 << UInt32(item)):
                        total = combine(total, part[item])
        return total


@always_inline
def _add_pairs(a: UInt64, b: UInt64) -> UInt64:
    return bitcast[.uint64, 1](
        bitcast[.float32, 2](a) + bitcast[.float32, 2](b)
    )
