"""What a user's function sees of its row."""

from std.os import abort

from rune.gpu import barrier, thread_idx, unsafe_stack_allocation

from .._arrays import opaque
from .._functions import plus
from .._numbers import larger, smaller
from .plan import EVEN
from .share import RUN, Held, Reach, Share
from .team import Team, from_bits, to_bits
from .trade import Slot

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

comptime _MOST_REPLAYED = 64


struct Replay(TrivialRegisterPassable):
    """Lets a function run on a row that is too long for its team's registers.

    The function runs on each chunk in turn, and that pass settles its first reduction.
    The next pass settles the second, and so on. Only the pass in which all are
    settled gives results that are stored.
    """

    var is_on: Bool
    var chunks: Int
    var chunk: Int
    var settled: Int
    var reached: Int
    var _so_far: UInt64
    var _results: Slot

    @always_inline
    def __init__(out self, chunks: Int, is_on: Bool):
        self.is_on, self.chunks = is_on, chunks
        self.chunk, self.settled, self.reached, self._so_far = 0, 0, 0, 0
        self._results = unsafe_stack_allocation[
            _MOST_REPLAYED, UInt64, address_space=.SHARED
        ]()

    @always_inline
    def has_result(self) -> Bool:
        """Tells whether the call that has just returned saw only true totals.
        """
        return not self.is_on or self.reached <= self.settled

    @always_inline
    def advance(mut self) -> Bool:
        """Moves to the next call on this row, if one is needed."""
        self.chunk += 1
        if self.chunk == self.chunks:
            if self.has_result():
                return False
            self.chunk, self.settled = 0, self.settled + 1
        self.reached = 0
        return True


struct Row:
    """A row of `transform_rows`. Its reductions cover all the threads that share it.

    All those threads must make the same reductions, in the same order.
    """

    var index: Int
    """The row's number."""
    var length: Int
    """How many columns it has."""

    var _inverse_length: Float32
    var _team: Team
    var _replay: Replay
    var _reach: Reach
    var _held: Held

    @doc_hidden
    @always_inline
    def __init__(
        out self,
        index: Int,
        length: Int,
        *,
        _inverse_length: Float32,
        _team: Team,
        _replay: Replay,
        _share: Share,
    ):
        self.index, self.length = index, length
        self._inverse_length = _inverse_length
        self._team, self._replay = _team, _replay
        self._reach, self._held = _share.reach, Held(_share)

    @always_inline
    def columns[items: Int](self) -> SIMD[.int, items]:
        """Returns the column of each of this thread's elements.

        Parameters:
            items: The length of the function's parts.

        Returns:
            The columns. Those below 0, or from `length` on, belong to no element.
        """
        var reach, columns = self._reach, SIMD[.int, items]()
        comptime for item in range(items):
            var vector = item // reach.width
            var start = reach.first + reach.offset(vector)
            if reach.fit != EVEN and not reach.has_any(vector):
                start = self.length
            columns[item] = start + item % reach.width
        return columns

    @always_inline
    def sum(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Adds a value over the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The sum.
        """
        return self.reduce(plus[part.dtype], Scalar[part.dtype](0), part)

    @always_inline
    def mean(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Averages a value over the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The mean.
        """
        comptime if part.dtype == .float32:
            # Dividing takes a subroutine, and registers for it.
            return self.sum(part) * self._inverse_length.cast[part.dtype]()
        else:
            return self.sum(part) / Scalar[part.dtype](self.length)

    @always_inline
    def max(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Finds the largest value in the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The largest, or NaN if any is.
        """
        return self.reduce(larger[part.dtype], Scalar[part.dtype].MIN, part)

    @always_inline
    def min(mut self, part: SIMD) -> Scalar[part.dtype]:
        """Finds the smallest value in the row.

        Args:
            part: This thread's part of the values.

        Returns:
            The smallest, or NaN if any is.
        """
        return self.reduce(smaller[part.dtype], Scalar[part.dtype].MAX, part)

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
        ref replay = self._replay
        var is_replayed, number = replay.is_on, replay.reached
        replay.reached += 1
        if is_replayed and number != replay.settled:
            if number > replay.settled:
                return identity
            return from_bits[dtype](replay._results[unsafe_offset=number])
        var total = self._reduce_own(combine, identity, part)
        ref again = self._replay
        if is_replayed:
            if again.chunk > 0:
                total = combine(from_bits[dtype](again._so_far), total)
            again._so_far = to_bits(total)
            if again.chunk < again.chunks - 1:
                return identity
        total = self._team.reduce(combine, identity, total)
        if is_replayed:
            if number == _MOST_REPLAYED:
                abort()
            if thread_idx.x == 0:
                self._replay._results[unsafe_offset=number] = to_bits(total)
            barrier()
        return total

    @always_inline
    def _reduce_own[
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
        """Its shape is fixed at compile time, which keeps a user's function small enough to inline.
        """
        comptime size = min(RUN, Int(items))
        var total = identity
        comptime for run in range(items // size):
            var own = part[run * size]
            comptime for item in range(run * size + 1, run * size + size):
                own = combine(own, part[item])
            total = combine(total, own) if self._held.is_whole[run] else total
            if self._held.is_split[run]:
                var bits = opaque(self._held.bits)
                comptime for item in range(run * size, run * size + size):
                    if bits & (1 << UInt32(item)):
                        total = combine(total, part[item])
        return total
