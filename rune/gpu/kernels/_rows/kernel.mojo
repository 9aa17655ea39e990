"""The kernel of `transform_rows`.

It is bound by memory bandwidth: a team loads its row into registers once, runs the function,
and stores the results. With column sums the kernel is persistent: each team loops over rows,
accumulates in registers, and stores its partial sums once for `reduce_columns` to finish.
"""

from rune.gpu import barrier, thread_idx, unsafe_stack_allocation
from rune.gpu._arch.control import exit_if, opaque
from rune.gpu._launching.pdl import wait_for_prior_grid

from .._core.closures import Captured, restore
from .._core.numbers import Number
from .config import ALIGNED, EDGES, LONG, SHORT
from .fragment import Fragment, VectorBounds
from .function import Roles, call as call_function
from .load_store import (
    ColumnSums,
    as_arguments,
    load_row,
    prefetch_rows,
    store_offsets,
    store_row,
)
from .params import RowCall, RowFragment, RowParams
from .replay import Replay
from .row import Row
from .team import Team


@fieldwise_init
struct _ChunkArguments[F: AnyType, roles: Roles](Movable):
    """The block-uniform arguments of `_process_chunk`. By value, they would need a stack.
    """

    var call: RowCall[Self.roles]
    var captured: Captured[Self.F]
    var team: Team
    var replay: Replay


@always_inline
def transform_each_row[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    //,
    F: def(mut Row, /, * args: * Args) -> Result,
    roles: Roles,
    variant: Int,
](job: Tuple[RowCall[roles], Captured[F]]):
    """In `job`, each column sum's output is replaced by scratch memory with one row per team.

    Unless the rows are aligned, each `PerColumn` input is replaced by its shifted copies.
    """
    ref call = job[0]
    var params = call.params
    comptime may_use_signals = roles.may_use_signals(variant)
    var team = Team(params.layout, params.signals if may_use_signals else 0)
    var first = team.thread_rank * Int32(call.arrays.width)
    comptime if variant != ALIGNED:
        # All of a team's rows have the same head, since `teams` is a multiple of the width.
        first += Int32(call.shifts().head(team.index))
    wait_for_prior_grid()
    if team.index >= params.rows:
        return
    comptime if variant == LONG:
        var arguments = unsafe_stack_allocation[
            1, _ChunkArguments[F, roles], address_space=.SHARED
        ]().unsafe_address_space_cast[.GENERIC]()
        var replay = Replay(params.chunks)
        if thread_idx.x == 0:
            arguments.unsafe_write({call.copy(), job[1], team, replay})
        # Publishes thread 0's write to the block.
        barrier()
        var index = team.index
        while index < params.rows:
            _process_chunk[F, roles](
                arguments.unsafe_address_space_cast[.SHARED](),
                index,
                replay.chunk,
                replay.completed,
                team.thread_rank,
                team.exchanges,
                first,
            )
            if not replay.advance(team):
                index += params.teams
    else:
        _process_rows[roles, variant](restore[F](job[1]), call, team, first)


# A call to the user's function would pass its parts through local memory, so LLVM inlines all.
@__llvm_metadata(
    `llvm.flatten`=__mlir_attr.`""`, `llvm.alwaysinline`=__mlir_attr.`""`
)
def _process_rows[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(mut Row, /, * args: * Args) -> Result,
    //,
    roles: Roles,
    variant: Int,
](function: F, call: RowCall[roles], var team: Team, var first: Int32,):
    """Processes a team's rows, each of which fits in its registers."""
    comptime has_sums = roles.column_sum_count() > 0
    # Column sums lower occupancy, so each thread loads its next row while it computes.
    comptime loads_early = has_sums and variant == ALIGNED
    var params = call.params
    var sums = ColumnSums[roles]()
    var index = team.index
    var early = load_row[roles, variant](
        call, fragment_of[roles, variant](params, team, first), index
    )
    while True:
        comptime if has_sums:
            index, first = opaque(index), opaque(first)
        var fragment = fragment_of[roles, variant](params, team, first)
        var loads = load_row[roles, variant](call, fragment, index)
        # Here the prefetch neither delays the loads nor waits for them.
        if thread_idx.x == 0:
            var start = (
                opaque(index) * params.columns + params.prefetch_distance
            )
            prefetch_rows[roles](call, start, team)
        var loaded = loads.padded(fragment)
        var next = index + params.teams
        comptime if loads_early:
            comptime for i in range(roles.signature.count):
                comptime if not roles.is_per_column(i):
                    loaded[i] = early.vectors[i]
            if next < params.rows:
                early = load_row[roles, variant](call, fragment, next)
        var offsets = store_offsets[roles, variant](call, fragment, index)
        var row = row_of(params, team, None, fragment, index)
        var result = call_function(
            function, row, as_arguments[Args, roles](loaded)
        )
        store_row[roles, variant](call, fragment, row, offsets, result)
        comptime if not has_sums:
            return
        sums.add(result)
        team, index = row._team, next
        var is_done = UInt32(index >= params.rows)
        if is_done:
            sums.save(call.arrays, fragment, team, accumulate=False)
        # The warp reconverges before any team exits, so its shuffles need no divergence check.
        exit_if(is_done)


# `Replay.stop` returns from this function, so it is not inlined, and all that it calls is,
# even what is marked `@no_inline`. Only recursion defeats that.
@no_inline
@__llvm_metadata(`llvm.flatten`=__mlir_attr.`""`)
def _process_chunk[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    //,
    F: def(mut Row, /, * args: * Args) -> Result,
    roles: Roles,
](
    arguments: Pointer[
        _ChunkArguments[F, roles], MutUntrackedOrigin, address_space=.SHARED
    ],
    index: Int,
    chunk: Int,
    completed: Int,
    thread_rank: Int32,
    exchanges: UInt32,
    first: Int32,
):
    ref uniform = arguments.unsafe_address_space_cast[.GENERIC]()[]
    ref call = uniform.call
    var params, team, replay = call.params, uniform.team, uniform.replay
    team.thread_rank, team.exchanges = thread_rank, exchanges
    replay.chunk, replay.completed = chunk, completed
    var fragment = fragment_of[roles, LONG](params, team, first, replay.chunk)
    var loads = load_row[roles, LONG](call, fragment, index)
    if thread_idx.x == 0 and replay.chunk > 0:
        var next = (replay.chunk - 1) * Int(team.size()) * roles.items
        prefetch_rows[roles](call, index * params.columns + next, team)
    var loaded = loads.padded(fragment)
    var row = row_of(params, team, replay, fragment, index)
    replay.begin_call()
    var result = call_function(
        restore[F](uniform.captured), row, as_arguments[Args, roles](loaded)
    )
    replay.end_call()
    var offsets = store_offsets[roles, LONG](call, fragment, index)
    store_row[roles, LONG](call, fragment, row, offsets, result)
    var sums = ColumnSums[roles]()
    sums.add(result)
    sums.save(call.arrays, fragment, team, accumulate=index > team.index)
    replay.save_exchanges(row._team)


@always_inline
def row_of(
    params: RowParams,
    team: Team,
    replay: Optional[Replay],
    fragment: Fragment,
    index: Int,
) -> Row:
    return {
        index,
        params.columns,
        _inverse_length = params.inverse_columns,
        _team = team,
        _replay = replay,
        _fragment = fragment,
    }


@always_inline
def fragment_of[
    roles: Roles, variant: Int
](params: RowParams, team: Team, first: Int32, chunk: Int = 0) -> RowFragment[
    roles
]:
    var followers = team.size() - 1 - team.thread_rank
    # A SHORT row has no head, and a LONG one has its edges in its last chunk.
    if (variant == SHORT and followers) or (
        variant == LONG and chunk != params.chunks - 1
    ):
        followers = EDGES
    return {
        VectorBounds(
            first=Int(first) + chunk * Int(team.size()) * roles.items,
            columns=params.columns,
            team_size=team.size(),
            followers=followers,
            width=RowFragment[roles].width,
            vectors=RowFragment[roles].vectors,
            variant=variant,
        )
    }
