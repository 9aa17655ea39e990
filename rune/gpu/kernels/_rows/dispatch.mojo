"""Checking the arrays of `transform_rows`, planning it, and launching it."""

from std.math import align_down
from std.sys.defines import get_defined_int

from rune.gpu import DeviceBuffer, Queue, ceildiv, size_of

from .._card import multiprocessors
from .._columns import enqueue_columns
from .._functions import Captured, capture, launch_body, plus, unchanged
from .._numbers import Number, part_count
from .._operands import Extents, signature_of
from .._prefetch import prefetch_distance
from .function import Roles, roles_of
from .kernel import RowArrays, Work, transform_each_row
from .plan import EVEN, LONG, MOST_BLOCKS, RAGGED, Plan
from .row import Row
from .team import HAS_CLUSTERS, Seating


def transform_rows[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(mut Row, /, * args: * Args) -> Result,
    //,
    *Given: AnyType,
](queue: Queue, function: F, *arrays: *Given, columns: Int) raises:
    """Enqueues `outputs[row] = function(row, inputs[row])`, for rows of any length.

    An array that the function takes or returns as a `RowPart` is a dense row-major
    matrix, unless it is marked `PerColumn`. One that it takes or returns as a single
    number has one element for each row.

    Parameters:
        Args: The types that the function takes after its `Row`. Each input is cast to
            its own.
        Result: A `RowPart` or a number, or a tuple with one for each output.
        F: The function's type.
        Given: The types of the arrays.

    Args:
        queue: The queue or context to enqueue on.
        function: It may run more than once on a long row, so it must have no effects.
        arrays: The outputs, then the inputs. An output may be one of the inputs.
        columns: The length of a row.

    Raises:
        If a length is wrong, the arrays overlap otherwise, or a launch fails.
    """
    comptime signature = signature_of[
        "transform_rows", part_count[Result](), len(Args), *Given
    ]()
    comptime roles = roles_of[signature, Args, Result]()
    var extents = Extents("transform_rows", signature.outputs, *arrays)
    var rows = _checked_rows[roles](extents, columns)
    var on_gpu = RowArrays[roles](extents)
    var fit, plan = _plan[roles](columns, _has_even_rows[roles](on_gpu, columns))
    var work = Work(
        rows=rows,
        columns=columns,
        teams=rows,
        chunks=plan.chunks,
        seating=Seating(plan),
        distance=prefetch_distance(queue, roles.matrix_bytes()),
        stretch=ceildiv(columns * plan.teams_in_block, plan.blocks),
    )
    comptime if roles.sums():
        var resident = plan.resident_teams(
            multiprocessors(queue), _most_threads[roles](fit)
        )
        # Blocks are whole teams, and a ragged row's move repeats within a vector's width.
        var unit = max(plan.teams_in_block, 1 if fit == EVEN else on_gpu.width)
        work.teams = min(rows, max(align_down(resident, unit), unit))
        comptime dtype = roles.sum_dtype()
        var each = work.teams * columns
        var scratch = queue.scratch[dtype](roles.sums() * each)
        var free = scratch.unsafe_ptr().as_unsafe_any_origin()
        comptime for i in range(signature.outputs):
            comptime if roles.is_sum(i):
                on_gpu.addresses[i] = Int(free)
                free = free.unsafe_offset(each)
        _launch[roles](queue, function, on_gpu, work, plan, fit)
        comptime for i in range(signature.outputs):
            comptime if roles.is_sum(i):
                comptime Dst = Span[Scalar[on_gpu.dtype[i]], MutAnyOrigin]
                comptime Src = Span[Scalar[dtype], ImmutAnyOrigin]
                var dst = Dst(
                    unsafe_ptr={unsafe_from_address = extents[i].address},
                    length=columns,
                )
                var src = Src(
                    unsafe_ptr={unsafe_from_address = on_gpu.addresses[i]},
                    length=each,
                )
                enqueue_columns[signature_of["", 1, 1, Dst, Src](), 1](
                    queue,
                    unchanged[Scalar[dtype]],
                    plus[dtype],
                    Scalar[dtype](0),
                    Extents("transform_rows", 1, dst, src),
                )
        _ = scratch^
    else:
        _launch[roles](queue, function, on_gpu, work, plan, fit)


@always_inline
def _most_threads[roles: Roles](fit: Int) -> Int:
    comptime even = roles.most_threads(EVEN)
    comptime ragged = roles.most_threads(RAGGED)
    comptime long = roles.most_threads(LONG)
    return even if fit == EVEN else ragged if fit == RAGGED else long


def _plan[roles: Roles](columns: Int, is_even: Bool) -> Tuple[Int, Plan]:
    """Returns the first fit that the rows have, and its plan."""
    comptime items, width = roles.items, roles.width()
    var fit = EVEN if is_even else RAGGED
    while True:
        var plan = Plan(
            needed=ceildiv(columns + (0 if fit == EVEN else width - 1), items),
            most_threads=_most_threads[roles](fit),
            most_blocks=MOST_BLOCKS if HAS_CLUSTERS else 1,
        )
        if plan.chunks == 1 or fit == LONG:
            return fit, plan
        fit += 1


def _checked_rows[roles: Roles](extents: Extents, columns: Int) raises -> Int:
    comptime leader = roles.leader()
    var rows = extents.rows_in(extents[leader].length, columns)
    comptime for i in range(roles.signature.count):
        comptime if roles.is_per_row(i):
            # Empty rows can be counted only here.
            if columns == 0 and rows == 0:
                rows = extents[i].length
            extents.require_length(i, i + 1, rows)
        elif roles.is_per_column(i):
            extents.require_length(i, i + 1, columns)
        else:
            extents.require_length(i, i + 1, rows * columns)
    extents.require_apart(or_in_place=True)
    return rows


@always_inline
def _has_even_rows[roles: Roles](arrays: RowArrays[roles], columns: Int) -> Bool:
    var is_even = columns % arrays.width == 0
    comptime for i in range(roles.signature.count):
        comptime if roles.has_vectors(i):
            is_even &= arrays.is_aligned[i](0)
    return is_even


@always_inline
def _launch[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(mut Row, /, * args: * Args) -> Result,
    //,
    roles: Roles,
](
    queue: Queue,
    function: F,
    arrays: RowArrays[roles],
    work: Work,
    plan: Plan,
    fit: Int,
) raises:
    comptime for each in [EVEN, RAGGED, LONG]:
        if work.rows > 0 and each == fit:
            launch_body[
                transform_each_row[F, roles, each],
                "rune_rows" if each == EVEN else (
                    "rune_rows_long" if each == LONG else "rune_rows_ragged"
                ),
                roles.most_threads(each),
                # Left to itself, ptxas may spill hundreds of bytes to fit two large blocks.
                resident=Int(roles.most_threads(each) > 512 or roles.sums() > 0),
            ](
                queue,
                (arrays, work, capture(function)),
                grid=ceildiv(work.teams, plan.teams_in_block) * plan.blocks,
                threads=plan.block_threads(),
                cluster=plan.blocks,
            )
