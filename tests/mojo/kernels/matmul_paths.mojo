"""Each of `matmul`'s kernels and tiles, in each layout, with plans that it would never choose."""

from rune.gpu import Atomic, DeviceContext, Ordering, bitcast
from rune.gpu import device_to_host, host_to_device
from rune.gpu.kernels._matmul.arguments import in_buffer
from rune.gpu.kernels._matmul.epilogues import NoEpilogue, epilogue_of
from rune.gpu.kernels._matmul.gemv.kernel import GemvAccess
from rune.gpu.kernels._matmul.multiply import multiply, tiled_kernel
from rune.gpu.kernels._matmul.plan import GemmKernel, GemmPlan, Problem
from rune.gpu.kernels._matmul.product import Product
from rune.gpu.kernels._matmul.params import OperandSpec
from tests.support import SANITIZED, Random, assert_same
from tests.support.plans import random_plan, split_at_random
from tests.support.products import Case, Trial, mixed

comptime VECTOR_TURNS = 16
# A second run must give the same bits. It would show a sanitizer nothing new.
comptime RUNS = 1 if SANITIZED else 2


def vector_plan(problem: Problem, mut random: Random) -> GemmPlan:
    var access = GemvAccess(problem)
    var lines = max(4, access.rows_per_thread() << random.below(9))
    if access.is_column:
        return GemmPlan(GemmKernel.GEMV, lines, 1)
    return GemmPlan(GemmKernel.GEMV, 1, lines)


def check_paths[
    result: DType, operands: OperandSpec, *, is_mixed: Bool
](ctx: DeviceContext, mut random: Random) raises:
    comptime transpose_a, transpose_b = operands.transpose_a, operands.transpose_b
    comptime kernel = tiled_kernel(operands.dtype)
    # The FMA kernel has few tiles, short steps along K, and is slow under racecheck.
    comptime is_brief = SANITIZED and kernel == GemmKernel.FMA
    comptime tiled_turns = 20 if is_brief else 48
    for turn in range(tiled_turns + VECTOR_TURNS):
        var is_vector = turn >= tiled_turns
        var it = Case(random, 1000 if is_vector else 320)
        if turn == 0:
            # These rows span several rasterization groups.
            it = Case(5300, 520, 40)
        elif is_vector:
            it.m = 1 if turn % 2 else it.m
            it.n = it.n if turn % 2 else 1
        elif turn % 11 >= 9:
            # Every stage is used more than once.
            it.m, it.n, it.batch = min(it.m, 304), min(it.n, 304), 1
            it.k += 256 if is_brief else 2048
        elif turn % 7 == 3:
            # Each block takes several tasks.
            it.m, it.n, it.k = min(it.m, 40), min(it.n, 72), min(it.k, 72)
            it.batch = 300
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
        var problem = product.problem(operands)
        var plan: GemmPlan
        if is_vector:
            plan = vector_plan(problem, random)
            split_at_random(plan, random)
        else:
            plan = random_plan[kernel](problem, turn, random)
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
                multiply[result, operands](ctx, product, plan, epilogue_of(mix))
            else:
                multiply[result, operands](ctx, product, plan, NoEpilogue())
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
