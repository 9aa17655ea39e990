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
from .plan import EDGES, EVEN, LONG
from .row import Replay, Row
from .share import Reach, Share
from .shifted import Shifts
from .team import Seating, Team

comptime RowArrays[roles: Roles] = Arrays[roles.signature, roles.width()]
comptime _Share[roles: Roles] = Share[roles.items, roles.width()]
comptime _Loaded[roles: Roles] = StaticTuple[
    _Share[roles].Vectors, roles.signature.count
]


@fieldwise_init
struct Work(TrivialRegisterPassable):
    """Each team takes every `teams`th row."""

    var rows: Int
    var columns: Int
    var inverse_columns: Float32
    var inner_rows: Int
    """So many rows after the first have a vector or more of the matrix on each side."""
    var teams: Int
    var chunks: Int
    var seating: Seating
    var board: Int
    """The address of the blocks' signals, or 0."""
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

    Unless the rows are even, it has the shifted copies of each `PerColumn` input.
    """
    comptime has_sums, is_long = roles.sums() > 0, fit == LONG
    # With sums, so few threads fit that each must load its next row while it computes.
    comptime loads_early = has_sums and fit == EVEN
    var arrays, work = job[0], job[1]
    ref function = restore[F](job[2])
    comptime may_use_board = roles.may_use_board(fit)
    var team = Team(work.seating, work.board if may_use_board else 0)
    var first = team.member * Int32(arrays.width)
    comptime if fit != EVEN:
        # All of a team's rows have the same head, since `teams` is a multiple of the width.
        first += Int32(shifts_of[roles](arrays, work.columns).head(team.number))
    var sums = _Sums[roles]()
    var rows_done = 0
    await_earlier_work()
    var early = _load[roles, fit](
        arrays,
        work,
        _share_of[roles, fit](work, team, first, team.number),
        team.number,
    )
    while True:
        var index = rows_done + team.number
        comptime if has_sums:
            index, first = opaque(index), opaque(first)
        if not is_long and thread_idx.x == 0:
            _prefetch[roles](arrays, work, opaque(index), Int(team.rank))
        var replay = Replay(work.chunks, is_long)
        while True:
            var share = _share_of[roles, fit](
                work, team, first, index, replay.chunk
            )
            var loaded = _load[roles, fit](arrays, work, share, index)
            comptime if loads_early:
                comptime for i in range(roles.signature.count):
                    comptime if roles.is_matrix(i):
                        loaded[i] = early[i]
                var next = index + work.teams
                early = _load[roles, fit](
                    arrays,
                    work,
                    _share_of[roles, fit](work, team, first, next),
                    next,
                )
            var row = Row(
                index,
                work.columns,
                _inverse_length=work.inverse_columns,
                _team=team,
                _replay=replay,
                _share=share,
            )
            var result = call(function, row, _as_arguments[Args, roles](loaded))
            team, replay = row._team, row._replay
            if index < work.rows and replay.has_result():
                _store[roles](
                    arrays, work, share, index, team.member == 0, result
                )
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
        sums.save(
            arrays,
            _share_of[roles, fit](work, team, first, team.number),
            team,
            adds=False,
        )


@always_inline
def shifts_of[
    roles: Roles
](arrays: RowArrays[roles], columns: Int) -> Shifts[roles.width()]:
    return {columns, arrays.skew[roles.leader()]()}


@always_inline
def _share_of[
    roles: Roles, fit: Int
](work: Work, team: Team, first: Int32, index: Int, chunk: Int = 0) -> _Share[
    roles
]:
    var is_last_chunk = fit != LONG or chunk == work.chunks - 1
    return {
        Reach(
            first=Int(first) + chunk * Int(team.size()) * roles.items,
            columns=work.columns if index < work.rows else 0,
            team_size=team.size(),
            followers=team.size() - 1 - team.member if is_last_chunk else EDGES,
            width=_Share[roles].width,
            vectors=_Share[roles].vectors,
            fit=fit,
        )
    }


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
    roles: Roles, fit: Int
](
    arrays: RowArrays[roles],
    work: Work,
    share: _Share[roles],
    index: Int,
) -> _Loaded[roles]:
    var loaded = _Loaded[roles](fill=_Share[roles].Vectors(fill=0))
    var start = index * work.columns
    var is_inner = UInt(index - 1) < UInt(work.inner_rows)
    comptime for i in range(roles.signature.outputs, roles.signature.count):
        comptime is_matrix = roles.is_matrix(i)
        comptime if roles.is_per_row(i):
            if index < work.rows:
                loaded[i][0] = arrays.singly().load[i](index)
        elif fit == EVEN:
            loaded[i] = share.load_aligned[i](arrays, start if is_matrix else 0)
        elif is_matrix:
            loaded[i] = share.load_ragged[i](arrays, start, is_inner)
        else:
            var in_copy = shifts_of[roles](arrays, work.columns).start(index)
            loaded[i] = share.load_aligned[i](arrays, in_copy)
    return loaded


@always_inline
def _as_arguments[
    Args: TypeList[Trait=Number, ...], roles: Roles
](loaded: _Loaded[roles]) -> Tuple[*Args]:
    comptime width = roles.width()
    var values = Tuple[*Args]()
    comptime for a in range(len(Args)):
        comptime i = roles.signature.outputs + a
        comptime shape = roles.shapes[i]
        var vectors = loaded[i]
        var items = SIMD[shape.dtype, shape.width]()
        comptime for item in range(shape.width):
            items[item] = RowArrays[roles].element[i, shape.dtype](
                vectors[item // width], item % width
            )
        values[a] = as_number[Args[a]](items)
    return values


@always_inline
def _store[
    Result: AnyType, //, roles: Roles
](
    arrays: RowArrays[roles],
    work: Work,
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
            share.store[i, is_leader=i == roles.leader()](
                arrays, index * work.columns, vectors
            )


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
                var row_bytes = (
                    share.reach.columns * size_of[Self._Part.dtype]()
                )
                var address = arrays.addresses[i] + team.number * row_bytes
                share.save(address, self._parts[i], adds=adds)
                self._parts[i] = 0
