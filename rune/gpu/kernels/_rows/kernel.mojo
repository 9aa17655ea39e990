"""The kernel of `transform_rows`.

Memory bandwidth bounds it: a team loads its row into registers once, runs the function,
and stores the results. With sums over the rows, teams stay and take row after row,
keep the sums in registers, and save them once for `reduce_columns` to finish.
"""

from rune.gpu import StaticTuple, size_of, thread_idx

from .._arrays import Arrays, opaque
from .._functions import Captured, restore
from .._numbers import Number, as_number, part
from .._overlap import await_earlier_work
from .._vectors import convert, pack
from .function import Roles, call
from .plan import EVEN, LONG
from .row import Replay, Row
from .share import SLACK, Reach, Share
from .team import Seating, Team

comptime RowArrays[roles: Roles] = Arrays[roles.signature, roles.width()]
comptime _Share[roles: Roles] = Share[roles.items, roles.width()]


@fieldwise_init
struct Work(TrivialRegisterPassable):
    """Each team takes every `teams`th row."""

    var rows: Int
    var columns: Int
    var teams: Int
    var chunks: Int
    var seating: Seating
    var distance: Int
    """How far ahead to prefetch."""
    var stretch: Int
    """How many elements a block takes at a time."""


@always_inline
def transform_each_row[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    //,
    F: def(mut Row, /, * args: * Args) -> Result,
    roles: Roles,
    fit: Int,
](job: Tuple[RowArrays[roles], Work, Captured[F]]):
    """In place of each sum's output, `job` has scratch memory with a row for each team.
    """
    comptime has_sums = roles.sums() > 0
    comptime leader = roles.leader()
    comptime is_long = fit == LONG
    var arrays, work = job[0], job[1]
    ref function = restore[F](job[2])
    var team = Team(work.seating)
    var stride = team.size() * Int32(arrays.width)
    var first = Int(team.member) * arrays.width
    comptime if fit != EVEN:
        # All of a team's rows move back alike, since `teams` is a multiple of the width.
        var skew = arrays.skew[leader]() + team.number * work.columns
        first -= skew & (arrays.width - 1)
    var sums = _Sums[roles]()
    var rows_done = 0
    await_earlier_work()
    while True:
        var index = rows_done + team.number
        comptime if has_sums:
            index, first = opaque(index), Int(opaque(Int32(first)))
        var columns = work.columns if index < work.rows else 0
        var replay = Replay(work.chunks, is_long)
        comptime if not is_long:
            if thread_idx.x == 0:
                _prefetch[roles](arrays, work, index, Int(team.rank))
        while True:
            var skipped = replay.chunk * Int(team.size()) * roles.items
            var share = _Share[roles](
                Reach(first + skipped, columns, stride, arrays.width, fit)
            )
            var values = _load[Args, roles, fit](arrays, work, share, index)
            var row = Row(
                index, work.columns, _team=team, _replay=replay, _share=share
            )
            var result = call(function, row, values)
            team, replay = row._team, row._replay
            if index < work.rows and replay.has_result():
                _store[roles](arrays, share, index, team.member == 0, result)
                sums.add(result)
                comptime if is_long:
                    sums.save(arrays, share, team, adds=rows_done > 0)
            if not is_long or not replay.advance():
                break
        rows_done += work.teams
        # A block's teams share its barriers, so they leave together.
        if not has_sums or rows_done + team.first_in_block >= work.rows:
            break
    if not is_long and team.number < work.rows:
        var share = _Share[roles](Reach(first, work.columns, stride, arrays.width, fit))
        sums.save(arrays, share, team, adds=False)


@always_inline
def _prefetch[
    roles: Roles
](arrays: RowArrays[roles], work: Work, index: Int, rank: Int):
    var start = index * work.columns + rank * work.stretch + work.distance
    var end = min(start + work.stretch, work.rows * work.columns)
    comptime for i in range(roles.signature.outputs, roles.signature.count):
        comptime if roles.is_matrix(i):
            arrays.prefetch[i](start, end)


@always_inline
def _load[
    Args: TypeList[Trait=Number, ...], roles: Roles, fit: Int
](
    arrays: RowArrays[roles],
    work: Work,
    share: _Share[roles],
    index: Int,
) -> Tuple[*Args]:
    comptime outputs = roles.signature.outputs
    var loaded = StaticTuple[share.Vectors, len(Args)](
        fill=share.Vectors(fill=0)
    )
    var start = index * work.columns
    var has_slack = SLACK <= start <= (work.rows - 1) * work.columns - SLACK
    comptime for a in range(len(Args)):
        comptime i = outputs + a
        comptime is_matrix = roles.is_matrix(i)
        comptime if roles.is_per_row(i):
            if index < work.rows:
                loaded[a][0] = arrays.singly().load[i](index)
        elif fit == EVEN:
            loaded[a] = share.load_even[i](arrays, start if is_matrix else 0)
        elif is_matrix:
            loaded[a] = share.load_ragged[i, may_be_aligned=True](
                arrays, start, Int32(SLACK if has_slack else 0)
            )
        else:
            loaded[a] = share.load_ragged[i, may_be_aligned=False](arrays, 0, 0)

    var values = Tuple[*Args]()
    comptime for a in range(len(Args)):
        comptime i = outputs + a
        comptime shape = roles.shapes[i]
        var vectors = loaded[a]
        var items = SIMD[shape.dtype, shape.width]()
        comptime for item in range(shape.width):
            items[item] = arrays.element[i, shape.dtype](
                vectors[item // arrays.width], item % arrays.width
            )
        values[a] = as_number[Args[a]](items)
    return values


@always_inline
def _store[
    Result: AnyType, //, roles: Roles
](
    arrays: RowArrays[roles],
    share: _Share[roles],
    index: Int,
    is_first_member: Bool,
    result: Result,
):
    comptime for i in range(roles.signature.outputs):
        comptime dtype = arrays.dtype[i]
        comptime if roles.is_per_row(i):
            if is_first_member:
                arrays.singly().store[i](index, pack(part[i, dtype](result)))
        elif roles.is_matrix(i):
            var items = part[i, roles.shapes[i].dtype, roles.items](result)
            var vectors = share.Vectors(fill=0)
            comptime for vector in range(share.vectors):
                comptime offset = vector * arrays.width
                var values = items.slice[arrays.width, offset=offset]()
                vectors[vector] = pack(convert[dtype](values))
            share.store[i](arrays, index * share.reach.columns, vectors)


struct _Sums[roles: Roles]:
    """A thread's sums over its rows, for each `PerColumn` output."""

    comptime _Part = SIMD[Self.roles.sum_dtype(), Self.roles.items]

    var _parts: Array[Self._Part, Self.roles.signature.outputs]

    @always_inline
    def __init__(out self):
        self._parts = {fill = 0}

    @always_inline
    def add[Result: AnyType](mut self, result: Result):
        comptime for i in range(Self.roles.signature.outputs):
            comptime if Self.roles.is_sum(i):
                self._parts[i] += part[i, Self._Part.dtype, Self.roles.items](
                    result
                )

    @always_inline
    def save(
        mut self,
        arrays: RowArrays[Self.roles],
        share: _Share[Self.roles],
        team: Team,
        *,
        adds: Bool,
    ):
        """Moves the sums to the team's row of scratch memory."""
        comptime for i in range(Self.roles.signature.outputs):
            comptime if Self.roles.is_sum(i):
                var row_bytes = share.reach.columns * size_of[Self._Part.dtype]()
                var address = arrays.addresses[i] + team.number * row_bytes
                share.save(address, self._parts[i], adds=adds)
                self._parts[i] = 0
