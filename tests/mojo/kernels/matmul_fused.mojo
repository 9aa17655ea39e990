"""`scaled_matmul` and `gated_matmul` against Float64: on any views, and by plans that they would never choose."""

from std.testing import assert_raises

from rune.gpu import DeviceContext, Shape, Tensor, size_of
from rune.gpu.kernels import gated_matmul, scaled_matmul
from rune.gpu.kernels._matmul.batches import Batches
from rune.gpu.kernels._matmul.epilogues import NoEpilogue, gated_epilogue_of
from rune.gpu.kernels._matmul.gated import GatedTensors, multiply_gated
from rune.gpu.kernels._matmul.multiply import multiply, tiled_kernel
from rune.gpu.kernels._matmul.params import OperandSpec
from rune.gpu.kernels._matmul.scaled import Scaled
from rune.gpu.tile import HAS_FP8
from tests.support import SANITIZED, Random, Strided, assert_close
from tests.support.plans import random_plan
from tests.support.products import reference_row

comptime E4M3, E5M2 = DType.float8_e4m3fn, DType.float8_e5m2
comptime TURNS = 12 if SANITIZED else 48


def drawn[
    dtype: DType
](
    ctx: DeviceContext, mut random: Random, shape: Shape, offset: Float32 = 0
) raises -> Strided[dtype]:
    var values = random.values[.float32](shape.size())
    return {ctx, random, shape, [(x + offset).cast[dtype]() for x in values]}


def product(a: Strided, b: Strided, rows: Int, n: Int, k: Int) -> List[Float64]:
    """`a` is `rows` by `k`, and `b` is `n` by `k`."""
    var left = [x.cast[.float32]() for x in a.values]
    var right = [
        Float64(b.values[i % n * k + i // n].cast[.float32]())
        for i in range(k * n)
    ]
    var all = List[Float64]()
    for row in range(rows):
        all += reference_row(Span(left)[row * k : (row + 1) * k], right, n)
    return all^


def random_sizes(mut random: Random, turn: Int) -> Tuple[Int, Int, Int, Int]:
    """Returns a batch, M, N and K. Half of the rows are whole vectors."""
    var unit = 16 if random.below(2) else 1
    if turn % 6 == 5:
        # Each block takes several tasks.
        return 300, 1 + random.below(4), 1 + random.below(24), 32
    return (
        1 + random.below(2),
        1 + random.below(300 >> random.below(4)),
        unit * (1 + random.below(400 // unit)),
        unit * random.below(700 // unit),
    )


def require_close[
    dtype: DType
](
    what: String, got: List[Scalar[dtype]], want: List[Float64], error: Float64
) raises:
    comptime bytes = size_of[dtype]()
    for i in range(len(want)):
        var rounding = abs(want[i]) * (2.0**-8 if bytes == 2 else 2.0**-22)
        assert_close(what, i, got[i], want[i], rounding + error)


def check_scaled[
    result: DType, left: DType, right: DType, *, is_shifted: Bool
](ctx: DeviceContext, mut random: Random) raises:
    comptime operands = OperandSpec(left, False, True, right)
    for turn in range(TURNS):
        var batch, m, n, k = random_sizes(random, turn)
        var rows = batch * m
        var a = drawn[left](ctx, random, Shape(rows, k))
        var b = drawn[right](ctx, random, Shape(n, k))
        var c = Strided[result](ctx, random, Shape(rows, n))
        var a_scale = drawn[.float32](
            ctx, random, Shape(rows if random.below(2) else 1)
        )
        var b_scale = drawn[.float32](
            ctx, random, Shape(1, n if random.below(2) else 1)
        )
        var x, y = a.tensor().reshape(batch, m, k), b.tensor().transpose()
        var z, of_a, of_b = (
            c.tensor().reshape(batch, m, n),
            a_scale.tensor(),
            b_scale.tensor(),
        )

        def shifted(row: Int, column: Int, value: Float32) -> Float32:
            return value + Float32(row % 7 - column % 5)

        var what = String(t"{left} by {right} to {result}, {batch} {m} {n} {k}")
        comptime if is_shifted:
            scaled_matmul(ctx, z, x, y, of_a, of_b, shifted)
        else:
            if turn % 4 == 3 or k == 0:
                scaled_matmul(ctx, z, x, y, of_a, of_b)
            else:
                var it = Batches(
                    "", z._rune_view(), x._rune_view(), y._rune_view()
                ).only()
                var plan = random_plan[tiled_kernel(left)](
                    it.problem(operands), turn - turn // 4, random
                )
                var scales = Scaled(
                    of_a.broadcast_to(Shape(rows)),
                    of_b.select(0, 0).broadcast_to(Shape(n)),
                    NoEpilogue(),
                )
                multiply[result, operands](ctx, it, plan, scales)
                what.write(plan)
        var want = product(a, b, rows, n, k)
        for i in range(len(want)):
            var row, column = divmod(i, n)
            want[i] *= Float64(a_scale.values[row % len(a_scale.values)])
            want[i] *= Float64(b_scale.values[column % len(b_scale.values)])
            want[i] += Float64(row % 7 - column % 5 if is_shifted else 0)
        require_close(what, c.read(ctx), want, 1e-5 + 5e-4 * Float64(k) ** 0.5)


def check_long_sum(ctx: DeviceContext, mut random: Random) raises:
    """No term is negative, so bits that the tensor cores drop would add up. No split hides that.
    """
    comptime m, n, k, operands = 5, 9, 65536, OperandSpec(
        E4M3, False, True, E4M3
    )
    var a = drawn[E4M3](ctx, random, Shape(m, k), 1)
    var b = drawn[E4M3](ctx, random, Shape(n, k), 1)
    var c = Strided[.float32](ctx, random, Shape(m, n))
    var ones = Strided[.float32](ctx, random, Shape(1), [1])
    var it = Batches(
        "",
        c.tensor()._rune_view(),
        a.tensor()._rune_view(),
        b.tensor().transpose()._rune_view(),
    ).only()
    var plan = random_plan[tiled_kernel(E4M3)](it.problem(operands), 0, random)
    plan.splits = 1
    var one = ones.tensor().broadcast_to(Shape(n))
    multiply[.float32, operands](ctx, it, plan, Scaled(one, one, NoEpilogue()))
    _ = ones^
    require_close(
        "a long sum", c.read(ctx), product(a, b, m, n, k), 1e-3 * Float64(k)
    )


def check_gated[
    result: DType, dtype: DType, transpose_b: Bool, count: Int
](ctx: DeviceContext, mut random: Random) raises:
    comptime operands = OperandSpec(dtype, False, transpose_b)
    for turn in range(TURNS):
        var batch, m, n, k = random_sizes(random, turn)
        var rows = batch * m
        var a = drawn[dtype](ctx, random, Shape(rows, k))
        var gate = drawn[dtype](ctx, random, Shape(n, k))
        var up = drawn[dtype](ctx, random, Shape(n, k))
        var all = Strided[result](ctx, random, Shape(count, rows, n))
        var x, g, u = (
            a.tensor().reshape(batch, m, k),
            gate.tensor().transpose(),
            up.tensor().transpose(),
        )
        var results = all.tensor().reshape(count, batch, m, n)
        var c = results.select(0, 0)

        def one(row: Int, column: Int, gate: Float32, up: Float32) -> Float32:
            return gate - 2 * up + Float32(row % 7 - column % 5)

        def two(
            row: Int, column: Int, gate: Float32, up: Float32
        ) -> Tuple[Float32, Float32]:
            return one(row, column, gate, up), gate

        def three(
            row: Int, column: Int, gate: Float32, up: Float32
        ) -> Tuple[Float32, Float32, Float32]:
            return one(row, column, gate, up), gate, up

        var what = String(
            t"gated {dtype} to {count} {result}, {batch} {m} {n} {k}"
        )
        comptime if count == 1:
            gated_matmul[a_is_row_major=True, b_is_row_major=not transpose_b](
                ctx, c, x, g, u, one
            )
        elif count == 2:
            gated_matmul[a_is_row_major=True, b_is_row_major=not transpose_b](
                ctx, c, x, g, u, two, results.select(0, 1)
            )
        else:
            var views = [results.select(0, i)._rune_view() for i in range(3)]
            var it = GatedTensors(
                views, x._rune_view(), g._rune_view(), u._rune_view()
            )
            var plan = random_plan[tiled_kernel(dtype)](
                it.problem(operands, 3), turn, random
            )
            multiply_gated[result, operands](
                ctx, it, plan, gated_epilogue_of(three)
            )
            what.write(plan)
        var gates = product(a, gate, rows, n, k)
        var ups = product(a, up, rows, n, k)
        var want = [
            gates[i] - 2 * ups[i] + Float64(i // n % 7 - i % n % 5)
            for i in range(rows * n)
        ]
        want += gates^
        want += ups^
        want.shrink(count * rows * n)
        require_close(what, all.read(ctx), want, 1e-6 * Float64(k + 5))


def check_errors(ctx: DeviceContext) raises:
    var memory = Tensor(ctx.enqueue_create_buffer[.bfloat16](4 * 64)).reshape(
        4, 8, 8
    )
    var c, d, x = memory.select(0, 0), memory.select(0, 1), memory.select(0, 2)

    def both(
        row: Int, column: Int, gate: Float32, up: Float32
    ) -> Tuple[Float32, Float32]:
        return gate, up

    with assert_raises(contains="has 2 results, and there are tensors for 1"):
        gated_matmul[a_is_row_major=True, b_is_row_major=False](
            ctx, c, x, x, x, both
        )
    with assert_raises(contains="gate is (8, 8), and up is (8, 4)"):
        gated_matmul[a_is_row_major=True, b_is_row_major=False](
            ctx, c, x, x, x[:, :4], both, d
        )
    with assert_raises(contains="overlaps"):
        gated_matmul[a_is_row_major=True, b_is_row_major=False](
            ctx, c, x, x, x, both, c
        )
    with assert_raises(contains="overlaps"):
        gated_matmul[a_is_row_major=True, b_is_row_major=False](
            ctx, c, x, x, d, both, d
        )
    gated_matmul[a_is_row_major=True, b_is_row_major=False](
        ctx, c[:0], x[:0], x, x, both, d[:0]
    )
    comptime if HAS_FP8:
        var y = Tensor(ctx.enqueue_create_buffer[E4M3](64)).reshape(8, 8)
        var scales = Tensor(ctx.enqueue_create_buffer[.float32](8))
        with assert_raises(
            contains="a_scale must have one element, or the shape (8, 1)"
        ):
            scaled_matmul(ctx, c, y, y, scales.reshape(1, 8), scales)
        with assert_raises(contains="b_scale must have one element"):
            scaled_matmul(ctx, c, y, y, scales, scales[:4])


def main() raises:
    var ctx = DeviceContext()
    var random = Random(8)
    check_gated[.bfloat16, .bfloat16, True, 3](ctx, random)
    check_gated[.float32, .float16, False, 3](ctx, random)
    check_gated[.float16, .float16, False, 2](ctx, random)
    check_gated[.bfloat16, .bfloat16, True, 1](ctx, random)
    check_errors(ctx)
    comptime if HAS_FP8:
        check_scaled[.bfloat16, E4M3, E4M3, is_shifted=False](ctx, random)
        check_scaled[.float32, E4M3, E4M3, is_shifted=False](ctx, random)
        check_scaled[.float16, E5M2, E4M3, is_shifted=False](ctx, random)
        check_scaled[.bfloat16, E4M3, E5M2, is_shifted=True](ctx, random)
        check_long_sum(ctx, random)
    print("PASS rune-gpu-matmul-fused")
