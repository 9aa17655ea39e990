"""Each of `matmul`'s kernels and tiles, in each layout, with plans that it would never choose."""

from std.math import align_up

from rune.gpu import Atomic, DeviceContext, Ordering, bitcast
from rune.gpu import device_to_host, host_to_device
from rune.gpu.kernels._matmul.arguments import in_buffer
from rune.gpu.kernels._matmul.fp32 import TILE_CONFIGS
from rune.gpu.kernels._matmul.gemv.kernel import GemvAccess
from rune.gpu.kernels._matmul.sm80.kernel import TILE_SIZES
from rune.gpu.kernels._matmul.multiply import multiply, tiled_kernel
from rune.gpu.kernels._matmul.plan import GemmKernel, GemmPlan, Problem
from rune.gpu.kernels._matmul.product import Product
from rune.gpu.kernels._matmul.results import no_epilogue
from rune.gpu.kernels._matmul.params import OperandSpec
from tests.support import SANITIZED, Random, assert_same
from tests.support.products import Case, Trial, mixed

# Every tile width of the sm_90 kernel comes twice, and every cluster shape four times.
comptime TILED_TURNS = 32
comptime VECTOR_TURNS = 16
# Every width of its tall tiles comes twice.
comptime TALL_TURNS = 8
# A second run must give the same bits. It would show a sanitizer nothing new.
comptime RUNS = 1 if SANITIZED else 2


def tiled_plan(kernel: GemmKernel, turn: Int, mut random: Random) -> GemmPlan:
    var plan = GemmPlan(kernel, 0, 0)
    if kernel == GemmKernel.FMA:
        var shape = materialize[TILE_CONFIGS]()[
            turn % comptime (len(TILE_CONFIGS))
        ]
        plan.tile_m, plan.tile_n = shape.tile_m, shape.tile_n
    elif kernel == GemmKernel.MMA:
        plan.tile_m = plan.tile_n = materialize[TILE_SIZES]()[
            turn % comptime (len(TILE_SIZES))
        ]
    else:
        var clusters = [
            (1, 1),
            (2, 1),
            (1, 2),
            (2, 2),
            (4, 1),
            (1, 4),
            (3, 1),
            (1, 3),
        ]
        plan.tile_m, plan.tile_n = (
            16 + 16 * random.below(8),
            16 + turn % 16 * 16,
        )
        plan.cluster_m, plan.cluster_n = clusters[(turn + turn // 8) % 8]
        # With one or three persistent clusters, each takes many tasks, and its pipeline wraps
        # around.
        plan.max_clusters = [1, 3, 30][random.below(3)]
        plan.is_half_sm = plan.tile_m <= 64 and random.below(2) == 0
    return plan


def tall_case(mut random: Random) -> Case:
    var it = Case(random, 320)
    it.m, it.n = it.m + random.below(600), align_up(it.n + random.below(400), 8)
    it.offset, it.unit = 0, 8 if it.unit > 1 else 1
    return it


def tall_plan(turn: Int, mut random: Random) -> GemmPlan:
    var plan = tiled_plan(GemmKernel.WGMMA, turn, random)
    plan.tile_m = 256 if turn % 2 else 144 + 16 * random.below(7)
    plan.tile_n, plan.is_half_sm = 144 + turn // 2 % 4 * 16, False
    return plan


def vector_plan(problem: Problem, mut random: Random) -> GemmPlan:
    var access = GemvAccess(problem)
    var lines = max(4, access.rows_per_thread() << random.below(9))
    if access.is_column:
        return GemmPlan(GemmKernel.GEMV, lines, 1)
    return GemmPlan(GemmKernel.GEMV, 1, lines)


def split_and_swap(mut plan: GemmPlan, problem: Problem, mut random: Random):
    plan.unsplit_tiles = random.below(4)
    plan.splits = [1, 1, 1, 2, 3, 40][random.below(6)]
    plan.is_swapped = (
        plan.kernel == GemmKernel.WGMMA
        and problem.may_swap()
        and random.below(2) == 0
    )
    if plan.is_swapped and random.below(3) > 0:
        # Only whole boxes use TMA stores.
        plan.tile_m = align_up(plan.tile_m, 64)


def check_paths[
    result: DType, operands: OperandSpec, *, is_mixed: Bool
](ctx: DeviceContext, mut random: Random) raises:
    comptime transpose_a, transpose_b = operands.transpose_a, operands.transpose_b
    comptime kernel = tiled_kernel(operands.dtype)
    comptime has_tall = kernel == GemmKernel.WGMMA and result != .float32
    for turn in range(TILED_TURNS + VECTOR_TURNS + TALL_TURNS * Int(has_tall)):
        var is_tall = turn >= TILED_TURNS + VECTOR_TURNS
        var is_vector = turn >= TILED_TURNS and not is_tall
        var it = Case(random, 1000 if is_vector else 320)
        if turn == 0:
            # These rows span several rasterization groups.
            it = Case(5300, 520, 40)
        elif is_vector:
            it.m = 1 if turn % 2 else it.m
            it.n = it.n if turn % 2 else 1
        elif is_tall:
            it = tall_case(random)
        if kernel == GemmKernel.WGMMA and not is_vector and turn % 5 == 4:
            # A block with a whole SM reuses the pipeline's stages for its epilogue only if K is
            # this long.
            it.m, it.n, it.batch = min(it.m, 304), min(it.n, 304), 1
            it.k += 2048
        var trial = Trial[result, operands.dtype, transpose_a, transpose_b](
            ctx, it
        )
        var in_c, m = trial.in_c, it.m
        var product = Product(
            in_buffer("c", trial.c.buffer, it.batch, m, it.n, in_c.strides()),
            in_buffer(
                "a",
                trial.a,
                it.batch,
                m,
                it.k,
                trial.in_a.strides(),
                transpose_a,
            ),
            in_buffer(
                "b",
                trial.b,
                it.batch,
                it.k,
                it.n,
                trial.in_b.strides(),
                transpose_b,
            ),
        )
        var plan: GemmPlan
        if is_tall:
            plan = tall_plan(turn, random)
        else:
            var problem = product.problem(operands)
            plan = vector_plan(problem, random) if is_vector else tiled_plan(
                kernel, turn, random
            )
            split_and_swap(plan, problem, random)
        var c = trial.c.buffer.unsafe_ptr().as_unsafe_any_origin()
        # For each element, the maximum of the bits that the epilogue was given, and of their
        # complement.
        var n = it.n
        var seen = host_to_device(
            ctx, List[UInt32](length=2 * it.batch * m * n, fill=0)
        )
        var notes = seen.unsafe_ptr().as_unsafe_any_origin()

        def mix(
            row: Int, column: Int, value: Float32
        ) {var c, var in_c, var m, var n, var notes} -> Float32:
            var note = notes.unsafe_offset(2 * (row * n + column))
            var bits = bitcast[.uint32](value)
            Atomic.max[ordering=Ordering.RELAXED](note, bits)
            Atomic.max[ordering=Ordering.RELAXED](note.unsafe_offset(1), ~bits)
            var batch, down = divmod(UInt32(row), UInt32(m))
            var before = c[
                unsafe_offset=in_c.index(Int(batch), Int(down), column)
            ]
            return mixed(row, column, value, before.cast[.float32]())

        var first = List[Scalar[result]]()
        for run in range(RUNS):
            if run:
                first = trial.restart(ctx)
            comptime if is_mixed:
                multiply[result, operands](ctx, product, plan, mix)
            else:
                multiply[result, operands](ctx, product, plan, no_epilogue)
        trial.check(ctx, String(plan), is_mixed=is_mixed)
        comptime if RUNS > 1:
            assert_same("a second run", trial.c.read(ctx), first)
        var bits = device_to_host(ctx, seen)
        for i in range(0, len(bits) if is_mixed else 0, 2):
            if bits[i] != ~bits[i + 1]:
                raise Error(t"{it}, {plan}: result {i // 2} had two values")


def main() raises:
    var ctx = DeviceContext()
    var random = Random(14)
    comptime for layout in range(4):
        comptime a, b = layout >= 2, layout % 2 == 1
        check_paths[.float32, OperandSpec(.float32, a, b), is_mixed=a == b](
            ctx, random
        )
        check_paths[.bfloat16, OperandSpec(.bfloat16, a, b), is_mixed=a != b](
            ctx, random
        )
    check_paths[.float16, OperandSpec(.float16, False, True), is_mixed=False](
        ctx, random
    )
    check_paths[.float32, OperandSpec(.float16, False, False), is_mixed=True](
        ctx, random
    )
    print("PASS rune-gpu-matmul-paths")
