"""Runs a function on a row that is too long for its team's registers.

The first pass runs the function on each chunk, stops it at its first reduction, and completes
that reduction. The next pass replays the result and stops at the second reduction, and so on.
In the last pass the function returns. It therefore never continues with a partial result.
"""

from rune.gpu import barrier, thread_idx, unsafe_stack_allocation
from rune.gpu._arch.control import ret
from rune.gpu._failure import fail
from rune.gpu._warp import SharedValues

from .all_gather import Slot
from .config import MAX_LONG_THREADS
from .team import Team, from_bits, to_bits

# The results fill most of the 48 KiB of static shared memory.
comptime _MAX_REDUCTIONS = 4096


struct Replay(TrivialRegisterPassable):
    """Each pass runs from the last chunk to the first, which holds the padding's source.
    """

    var chunk: Int
    var _chunks: Int
    var completed: Int
    var _reached: Int
    var _results: Slot
    # Per-thread state, carried from one chunk's call to the next.
    var _totals: SharedValues[UInt64, MAX_LONG_THREADS]
    var _exchanges: SharedValues[UInt32, MAX_LONG_THREADS]
    var _stops: SharedValues[UInt32, MAX_LONG_THREADS]

    @always_inline
    def __init__(out self, chunks: Int):
        self.chunk, self._chunks = chunks - 1, chunks
        self.completed, self._reached = 0, 0
        self._results = unsafe_stack_allocation[
            _MAX_REDUCTIONS + 1, UInt64, address_space=.SHARED
        ]()
        self._totals = {}
        self._exchanges = {}
        self._stops = {}

    @always_inline
    def begin_call(self):
        self._stops.write(thread_idx.x, 0)

    @always_inline
    def end_call(self):
        """Call this after the user's function returns."""
        _require_inlined(not self._stops.read(thread_idx.x))

    @always_inline
    def save_exchanges(self, team: Team):
        """Saves the team's exchange count for the next call."""
        self._exchanges.write(thread_idx.x, team.exchanges)

    @always_inline
    def advance(mut self, mut team: Team) -> Bool:
        """Moves to the next call on this row, or returns False and is ready for another row.
        """
        team.exchanges = self._exchanges.read(thread_idx.x)
        self.chunk -= 1
        if self.chunk >= 0:
            return True
        self.chunk = self._chunks - 1
        if not self._stops.read(thread_idx.x):
            self.completed = 0
            return False
        self.completed += 1
        if self.completed > _MAX_REDUCTIONS:
            fail["a function may reduce so long a row at most 4096 times"]()
        return True

    @always_inline
    def is_completed(self) -> Bool:
        """Tells whether an earlier pass found the next reduction's result."""
        _require_inlined(self._reached <= self.completed)
        return self._reached < self.completed

    @always_inline
    def next_result[dtype: DType](mut self) -> Scalar[dtype]:
        self._reached += 1
        return from_bits[dtype](self._results[unsafe_offset=self._reached - 1])

    @always_inline
    def stop[
        dtype: DType,
        //,
        Combine: def(Scalar[dtype], Scalar[dtype]) -> Scalar[dtype],
    ](
        self,
        combine: Combine,
        identity: Scalar[dtype],
        own: Scalar[dtype],
        var team: Team,
    ):
        """Accumulates this thread's value for the chunk, then returns from `_process_chunk`.

        The compiler cannot see the `ret`, so results must leave through memory.
        """
        var total = own
        if self.chunk < self._chunks - 1:
            var earlier = self._totals.read(thread_idx.x)
            total = combine(from_bits[dtype](earlier), total)
        if self.chunk == 0:
            total = team.reduce(combine, identity, total)
            if thread_idx.x == 0:
                self._results[unsafe_offset=self.completed] = to_bits(total)
            # Every thread reads the result in the next pass.
            barrier()
        self._totals.write(thread_idx.x, to_bits(total))
        self._stops.write(thread_idx.x, 1)
        self.save_exchanges(team)
        ret()


@always_inline
def _require_inlined(holds: Bool):
    if not holds:
        fail["a function that reduces so long a row cannot be recursive"]()
