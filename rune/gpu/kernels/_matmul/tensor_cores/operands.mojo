"""An operand as a pipeline. Its lines are the rows of A, or the columns of B."""

from rune.gpu import size_of
from rune.gpu.tile import IS_HOPPER, Pipeline
from rune.gpu.tile._aligned_copy import LINE_BYTES

from ..matrix import Matrix
from ..params import OperandSpec
from ..plan import GemmPlan
from ..schedule import Task
from .configs import TileConfig

# Each half of the L2 cache keeps its own copy of a line, so it cannot hold a matrix of this size.
comptime _UNCACHED_BYTES = 32 << 20

comptime _Operand[
    dtype: DType, lines: Int, config: TileConfig, is_k_major: Bool
] = Pipeline[
    dtype,
    lines if is_k_major else config.k_bytes // size_of[dtype](),
    config.k_bytes // size_of[dtype]() if is_k_major else lines,
    config.stages,
    is_dynamic=IS_HOPPER,
]
comptime LeftOperand[operands: OperandSpec, config: TileConfig] = _Operand[
    operands.dtype, config.tile_m, config, not operands.transpose_a
]
comptime RightOperand[
    operands: OperandSpec, config: TileConfig, lines: Int
] = _Operand[operands.b_dtype, lines, config, operands.transpose_b]


@always_inline
def left_operand[
    operands: OperandSpec, config: TileConfig
](a: Matrix, c: Matrix, plan: GemmPlan) raises -> LeftOperand[operands, config]:
    return _operand[
        operands.dtype, config.tile_m, config, not operands.transpose_a
    ](
        a,
        lines=plan.tile_m,
        multicast=plan.cluster_n,
        multicast_stride=plan.cluster_m,
        evict_first=c.columns <= plan.tile_n * plan.cluster_n
        and may_stream(a, c),
    )


@always_inline
def right_operand[
    operands: OperandSpec, config: TileConfig, lines: Int
](b: Matrix, c: Matrix, plan: GemmPlan) raises -> RightOperand[
    operands, config, lines
]:
    return _operand[operands.b_dtype, lines, config, operands.transpose_b](
        b,
        lines=plan.tile_n,
        multicast=plan.cluster_m,
        multicast_stride=1,
        evict_first=c.rows <= plan.tile_m * plan.cluster_m and may_stream(b, c),
    )


@no_inline
def _operand[
    dtype: DType, max_lines: Int, config: TileConfig, is_k_major: Bool
](
    stored: Matrix,
    *,
    lines: Int,
    multicast: Int,
    multicast_stride: Int,
    evict_first: Bool,
) raises -> _Operand[dtype, max_lines, config, is_k_major]:
    var pipeline = _Operand[dtype, max_lines, config, is_k_major](
        _source=stored.matrices()
    )
    comptime if IS_HOPPER:
        var loaded = min(lines, stored.rows if is_k_major else stored.columns)
        pipeline._dynamic = {
            loaded if is_k_major else pipeline.rows,
            pipeline.columns if is_k_major else loaded,
            multicast,
            multicast_stride,
            evict_first,
        }
    return pipeline


@no_inline
def may_stream(stored: Matrix, c: Matrix) -> Bool:
    """Tells whether one pass is done with each cache line at once, and leaves none for the next call.

    Two tiles would share a line that a row straddles, and many stores would push lines out early.
    """
    return (
        _bytes(stored) >= max(_UNCACHED_BYTES, 8 * _bytes(c))
        and stored.alignment() == LINE_BYTES
        and (c.batch == 1 or stored.batch_stride != 0)
    )


def _bytes(matrix: Matrix) -> Int:
    return matrix.batch * matrix.rows * matrix.columns * matrix.element_bytes


@always_inline
def load_operand[
    is_k_major: Bool
](mut pipeline: Pipeline, task: Task, line: Int32):
    var end = Int(task.k_start + task.k_length)
    comptime if is_k_major:
        var steps = range(Int(task.k_start), end, pipeline.columns)
        pipeline.load(Int(task.batch), Int(line), steps)
    else:
        var steps = range(Int(task.k_start), end, pipeline.rows)
        pipeline.load(Int(task.batch), steps, Int(line))
