"""The host side of `transform_rows`: argument checks, kernel selection and launch."""

from std.math import align_down

from rune.gpu import DeviceBuffer, Queue, ceildiv, size_of
from rune.gpu._launching.device import MAX_CLUSTER_SIZE, multiprocessors
from rune.gpu._launching.names import kernel_name
from rune.gpu._launching.signals import new_signals
from rune.gpu._vendor import require_nvidia

from .._core.closures import capture
from .._core.kernel_launch import launch_body
from .._core.numbers import Number, output_count
from .._core.operands import Operands
from .._core.operators import pass_through, plus
from .._core.partition import GUARANTEED_CLUSTER_SIZE, Partition, partition_of
from .._core.prefetch import prefetch_distance
from .._core.signature import signature_of
from .._core.strided import aligned_arrays
from .._core.words import span_at, unsigned
from .._reduce.columns import enqueue_columns
from .all_gather import SIGNALS_PER_BLOCK
from .config import (
    ALIGNED,
    LONG,
    RAGGED,
    SHORT,
    SHORT_ROW_BLOCK,
    TeamLimits,
    RowConfig,
    short_row_lanes,
    signal_multiprocessors,
    threads_with_edges,
    prefers_signals,
)
from .function import Roles, roles_of
from .kernel import transform_each_row
from .params import RowArrays, RowCall, RowParams
from .row import Row
from .shapes import (
    RoleMasks,
    aligned_rows,
    leading_axes,
    match_flat,
    match_shapes,
)
from .short import can_stage, has_short_variant, transform_short_rows
from .team import TeamLayout

comptime _NAMES = ["rows", "rows_ragged", "rows_long"]
# More SMs than a team ever uses.
comptime _ANY_MULTIPROCESSORS = 1024


def transform_rows[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(mut Row, /, * args: * Args) -> Result,
    //,
    *Given: AnyType,
](
    queue: Queue,
    ref[ImmutAnyOrigin] function: F,
    *arrays: *Given,
    columns: Optional[Int] = None,
) raises:
    """Enqueues `outputs[row] = function(row, inputs[row])`, for rows of any length.

    An array that the function takes or returns as a `RowPart` is a matrix, unless it is marked
    `PerColumn`. Its last axis is the row, and it may have any leading axes. One that the
    function takes or returns as a single number has those leading axes alone.

    Parameters:
        Args: The types that the function takes after its `Row`. Each input is cast to
            its own.
        Result: A `RowPart` or a number, or a tuple with one for each output.
        F: The function's type.
        Given: The types of the arrays.

    Args:
        queue: The queue or context to enqueue on.
        function: Each thread of a row calls it, and on a long row more than once.
        arrays: The outputs, then the inputs. A matrix may be both.
        columns: The length of a row. It is needed only if no matrix has a shape.

    Raises:
        If the shapes do not match, the arrays overlap otherwise, or a launch fails.
    """
    require_nvidia["transform_rows"]()
    comptime signature = signature_of[
        "transform_rows", output_count[Result](), len(Args), *Given
    ]()
    comptime roles = roles_of[signature, Args, Result]()
    comptime masks = roles.masks()
    var operands = Operands("transform_rows", signature.outputs, *arrays)
    comptime match_arrays = match_shapes if signature.has_shapes() else match_flat
    var shape = match_arrays(operands, masks, columns)
    for i in range(signature.outputs):
        # One thread writes a per-row output while others may not yet have read the input.
        operands.require_no_overlap(
            i, allow_in_place=masks.matrices >> i & 1 != 0
        )
    _enqueue[roles](queue, function, operands, shape[0], shape[1])


@always_inline
def _enqueue[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(mut Row, /, * args: * Args) -> Result,
    //,
    roles: Roles,
](
    queue: Queue, function: F, operands: Operands, rows: Int, columns: Int
) raises:
    comptime signature, width = roles.signature, roles.width()
    var leading = Operands("transform_rows", 0)
    var aligned: Int
    var row_stride = columns
    comptime if signature.has_shapes():
        leading = leading_axes(operands, comptime (roles.masks()))
        aligned = aligned_rows(operands, leading, width)
        row_stride = leading[comptime (roles.first_matrix())].last_stride()
    else:
        aligned = aligned_arrays(operands, width, 0)
    var is_aligned = columns > 0 and columns % width == 0
    comptime for i in range(signature.count):
        comptime if roles.has_vectors(i):
            is_aligned &= aligned >> i & 1 != 0
    var variant, config = _choose_config[roles](
        columns, is_aligned, Partition(_ANY_MULTIPROCESSORS, MAX_CLUSTER_SIZE)
    )
    if config.uses_signals or config.blocks > GUARANTEED_CLUSTER_SIZE:
        variant, config = _choose_config[roles](
            columns, is_aligned, partition_of(queue)
        )
    comptime if has_short_variant(roles):
        var lanes = short_row_lanes(columns, width, roles.items // width)
        if variant == RAGGED and lanes and columns:
            if can_stage(operands, comptime (roles.masks().matrices), width):
                variant = SHORT
                config = {needed = lanes, limits = {SHORT_ROW_BLOCK, 1, 0}}
    var params = RowParams(
        rows=rows,
        columns=columns,
        row_stride=row_stride,
        inverse_columns=1 / Float32(columns),
        inner_rows=max(rows - 2, 0) if columns >= width else 0,
        teams=rows,
        chunks=config.chunks,
        layout=TeamLayout(config),
        signals=0,
        prefetch_distance=prefetch_distance(
            queue, roles.matrix_bytes(), short_range=config.uses_signals
        ),
        prefetch_length=ceildiv(
            columns * config.teams_in_block, config.blocks * config.chunks
        ),
        is_in_place=operands.is_in_place(),
    )
    var call = RowCall[roles](operands, leading, params)
    var copies = Array[Optional[DeviceBuffer[.uint8]], signature.count](
        fill=None
    )
    comptime for i in range(signature.count):
        comptime if roles.is_column_input(i):
            if variant == RAGGED or variant == LONG:
                copies[i] = call.shifts().enqueue_copies[
                    unsigned[signature.kinds[i].bytes]
                ](queue, operands[i].address, operands[i].last_stride(), rows)
                call.arrays.addresses[i] = Int(copies[i].value().unsafe_ptr())
    comptime if roles.column_sum_count():
        _launch_with_sums[roles](
            queue, function, call^, operands, config, variant
        )
    else:
        _launch[roles](queue, function, call^, config, variant)
    _ = copies^


@always_inline
def _max_threads[roles: Roles](variant: Int) -> Int:
    comptime aligned = roles.max_threads(ALIGNED)
    comptime ragged = roles.max_threads(RAGGED)
    comptime long = roles.max_threads(LONG)
    return (
        aligned if variant == ALIGNED else ragged if variant == RAGGED else long
    )


def _choose_config[
    roles: Roles
](columns: Int, is_aligned: Bool, partition: Partition) -> Tuple[
    Int, RowConfig
]:
    """Returns the most specialized kernel variant that suits the rows, and its configuration.
    """
    comptime items, width = roles.items, roles.width()
    var variant = ALIGNED if is_aligned else RAGGED
    var with_edges = threads_with_edges(columns, width, items // width)
    while True:
        var needed = (
            ceildiv(columns, items) if variant == ALIGNED else with_edges
        )
        var limits = TeamLimits(
            _max_threads[roles](variant), partition.max_cluster_size, 0
        )
        comptime may_use_signals = roles.may_use_signals(ALIGNED)
        if (
            may_use_signals
            and variant != LONG
            and prefers_signals(needed, limits)
        ):
            limits.signal_multiprocessors = signal_multiprocessors(
                partition.multiprocessors
            )
        var config = RowConfig(needed=needed, limits=limits)
        if config.chunks == 1 or variant == LONG:
            return variant, config
        variant += 1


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
    var call: RowCall[roles],
    config: RowConfig,
    variant: Int,
) raises:
    var grid = config.grid(call.params.teams)
    if call.params.rows == 0:
        return
    var signals = Optional[DeviceBuffer[.uint64]]()
    if config.uses_signals:
        signals = new_signals(queue, grid * SIGNALS_PER_BLOCK)
        call.params.signals = Int(signals.value().unsafe_ptr())
    var job = (call^, capture(function))
    comptime if has_short_variant(roles):
        if variant == SHORT:
            launch_body[
                transform_short_rows[F, roles],
                kernel_name[F]("rows_short"),
                SHORT_ROW_BLOCK,
                min_blocks_per_sm=roles.max_threads(SHORT) // SHORT_ROW_BLOCK,
            ](queue, job, grid=grid)
    comptime for each in [ALIGNED, RAGGED, LONG]:
        if each == variant:
            launch_body[
                transform_each_row[F, roles, each],
                kernel_name[F](_NAMES[each]),
                roles.max_threads(each),
                # Left to itself, ptxas may spill hundreds of bytes to fit two large blocks.
                min_blocks_per_sm=Int(
                    roles.max_threads(each) > 512
                    or roles.column_sum_count() > 0
                ),
            ](
                queue,
                job,
                grid=grid,
                threads=config.block_threads(),
                cluster=config.cluster(),
            )
    _ = signals^


@always_inline
def _launch_with_sums[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(mut Row, /, * args: * Args) -> Result,
    //,
    roles: Roles,
](
    queue: Queue,
    function: F,
    var call: RowCall[roles],
    operands: Operands,
    config: RowConfig,
    variant: Int,
) raises:
    """Launches one wave of teams, then a column reduction over their partial sums.
    """
    var resident = config.resident_teams(
        multiprocessors(queue), _max_threads[roles](variant)
    )
    # Blocks are whole teams, and the shifts of ragged rows repeat with the width.
    var unit = max(
        config.teams_in_block, 1 if variant == ALIGNED else call.arrays.width
    )
    var teams = min(call.params.rows, max(align_down(resident, unit), unit))
    comptime dtype = roles.sum_dtype()
    var each = teams * call.params.columns
    var scratch = queue.scratch[dtype](roles.column_sum_count() * each)
    var free = Int(scratch.unsafe_ptr())
    comptime for i in range(roles.signature.outputs):
        comptime if roles.is_column_sum(i):
            call.arrays.addresses[i] = free
            free += each * size_of[dtype]()
    call.params.teams = teams
    # One wave is always in flight, so the prefetch starts beyond it, and need not go as far.
    call.params.prefetch_distance = each + call.params.prefetch_distance // 2
    var partials = call.arrays.addresses
    _launch[roles](queue, function, call^, config, variant)
    comptime for i in range(roles.signature.outputs):
        comptime if roles.is_column_sum(i):
            var src = span_at[dtype](partials[i], each)
            var dst = span_at[RowArrays[roles].dtype[i]](0, 0)
            var pair = Operands("transform_rows", 1, dst, src)
            # One axis with a stride is within what a flat call's kernel can index.
            pair[0] = operands[i]
            enqueue_columns[
                signature_of[
                    "transform_rows", 1, 1, type_of(dst), type_of(src)
                ](),
                1,
            ](
                queue,
                pass_through[Scalar[dtype]],
                plus[dtype],
                Scalar[dtype](0),
                pair^,
            )
    _ = scratch^
