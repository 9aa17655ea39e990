"""Each operation on register tiles, against the same on the host's numbers."""

from std.testing import assert_equal

from rune.gpu import DeviceContext, InField, OutField, Shape, exp
from rune.gpu.tile import Block, OnlineSoftmax, Tile, TileKernel, launch_tiles
from rune.gpu.tile import maximum, minimum
from tests.support import Random, Strided, assert_close, small_integers

comptime N = 24


@fieldwise_init
struct Arithmetic[dtype: DType, m: Int](TileKernel):
    var results: OutField[Self.dtype]
    var a: InField[Self.dtype]
    var b: InField[Self.dtype]
    var column: InField[Self.dtype]
    var row: InField[Self.dtype]

    def compute(mut self, mut block: Block, task: Int):
        var a = block.load[Self.m, N](self.a, 0, 0)
        var b = block.load[Self.m, N](self.b, 0, 0)
        var column = block.load[Self.m, 1](self.column, 0)
        var row = block.load[1, N](self.row, 0)
        var i, j = block.row_indices[Self.m](5), block.column_indices[N](-2)

        def squared(x: Scalar[Self.dtype]) -> Scalar[Self.dtype]:
            return x * x

        def placed(x: Scalar[Self.dtype], i: Int, j: Int) -> Scalar[Self.dtype]:
            return x + Scalar[Self.dtype](i % 7 - j)

        var x = a
        if task == 0:
            x = a + b - column * row
        elif task == 1:
            x = (2 - a) * 3 + (1 + 2 * b - 1)
        elif task == 2:
            x = a // (abs(b) + 1) + a % (abs(column) + 1) + a // 2 + a % 3
        elif task == 3:
            x = maximum(a, row) + minimum(minimum(a, -b), column)
        elif task == 4:
            x = maximum(a, 1) - minimum(b, -1)
        elif task == 5:
            x = ((a < b) | (a >= row) & ~(b == column)).select(a, -row)
        elif task == 6:
            x = ((a <= b) & (a > column) | (b != row)).select(column, 9)
        elif task == 7:
            x = (a < 1).cast[Self.dtype]() + (a <= 1).cast[Self.dtype]()
            x += (a > -1).cast[Self.dtype]() + (a >= -1).cast[Self.dtype]()
            x += (a == 2).cast[Self.dtype]() * 8 + (b != 2).cast[
                Self.dtype
            ]() * 16
        elif task == 8:
            x = (a + row).row_sum() + column.row_sum()
        elif task == 9:
            x = (a * row + b).row_max() * 4 + (-(a * row)).row_min()
        elif task == 10:
            x = (i % 11 * 8 + j).cast[Self.dtype]()
        elif task == 11:
            x = block.map(placed, a.map(squared), 3, 1)
        elif task == 12:
            x -= row
            x *= column
            x += 2
            x *= 2
            x -= 1
        elif task == 13:
            x = row.row_sum() + block.full[1, 1](Scalar[Self.dtype](7))
        block.store(self.results, x, task, 0, 0)


def check_arithmetic[
    dtype: DType, m: Int, warps: Int
](ctx: DeviceContext, mut random: Random) raises:
    comptime tasks = 14
    var results = Strided[dtype](ctx, random, Shape(tasks, m, N))
    var all_a = small_integers[dtype](ctx, random, Shape(m, N))
    var all_b = small_integers[dtype](ctx, random, Shape(m, N))
    var columns = small_integers[dtype](ctx, random, Shape(m))
    var rows = small_integers[dtype](ctx, random, Shape(N))
    var kernel = Arithmetic[dtype, m](
        results.tensor(),
        all_a.tensor(),
        all_b.tensor(),
        columns.tensor(),
        rows.tensor(),
    )
    launch_tiles[warps](ctx, kernel, tasks=tasks)
    var got = results.read(ctx)
    for i in range(m):
        var column, total, high, low, row_total = (
            Int(columns.values[i]),
            0,
            -99,
            99,
            0,
        )
        for j in range(N):
            var a, row = Int(all_a.values[i * N + j]), Int(rows.values[j])
            high = max(high, a * row + Int(all_b.values[i * N + j]))
            total, low, row_total = (
                total + a + row,
                min(low, -a * row),
                row_total + row,
            )
        for j in range(N):
            var a, b = Int(all_a.values[i * N + j]), Int(
                all_b.values[i * N + j]
            )
            var row = Int(rows.values[j])
            var want: List[Int] = [
                a + b - column * row,
                (2 - a) * 3 + 2 * b,
                a // (abs(b) + 1) + a % (abs(column) + 1) + a // 2 + a % 3,
                max(a, row) + min(min(a, -b), column),
                max(a, 1) - min(b, -1),
                a if a < b or a >= row and b != column else -row,
                column if a <= b and a > column or b != row else 9,
                Int(a < 1)
                + Int(a <= 1)
                + Int(a > -1)
                + Int(a >= -1)
                + 8 * Int(a == 2)
                + 16 * Int(b != 2),
                total + column,
                4 * high + low,
                (i + 5) % 11 * 8 + j - 2,
                a * a + (i + 3) % 7 - (j + 1),
                ((a - row) * column + 2) * 2 - 1,
                row_total + 7,
            ]
            for task in range(tasks):
                assert_equal(
                    Int(got[(task * m + i) * N + j]),
                    want[task],
                    String(t"{dtype}, {warps} warps, task {task}"),
                )


@fieldwise_init
struct Softmax[m: Int](TileKernel):
    """Both tasks give each row's mean score, weighted by its softmax."""

    var means: OutField[.float32]
    var log_sums: OutField[.float32]
    var scores: InField[.float32]

    def compute(mut self, mut block: Block, task: Int):
        if task == 0:
            var x = block.load[Self.m, 4 * N](
                self.scores, 0, 0, other=Float32.MIN
            )
            var weights = (x / 2).map[exp]()
            var sums = (maximum(x, -99) * weights).row_sum()
            block.store(self.means, sums * (1 / weights.row_sum()), 0, 0)
            return
        var softmax = OnlineSoftmax[Self.m](block, 0.5)
        var total = block.zeros[Self.m, 1]()
        for column in range(0, self.scores.shape[-1], N):
            var x = block.load[Self.m, N](
                self.scores, 0, column, other=Float32.MIN
            )
            var weights = softmax.update(x)
            total = (
                softmax.rescale(total) + (maximum(x, -99) * weights).row_sum()
            )
        block.store(self.means, softmax.normalize(total), 1, 0)
        block.store(self.log_sums, softmax.log_sums(), 0)


def check_softmax[
    m: Int, warps: Int
](ctx: DeviceContext, mut random: Random) raises:
    comptime n = 3 * N + 5
    var values = [20 * x for x in random.values[.float32](m * n)]
    # Row 0 has no weights, and row 1 has none in its first two tiles.
    for i in range(n + 2 * N):
        values[i] = Float32.MIN
    var scores = Strided[.float32](ctx, random, Shape(m, n), values^)
    var means = Strided[.float32](ctx, random, Shape(2, m))
    var log_sums = Strided[.float32](ctx, random, Shape(m))
    launch_tiles[warps](
        ctx,
        Softmax[m](means.tensor(), log_sums.tensor(), scores.tensor()),
        tasks=2,
    )
    var got = means.read(ctx)
    var logs = log_sums.read(ctx)
    assert_equal(got[m], 0)
    assert_equal(logs[0], Float32.MIN)
    for i in range(1, m):
        var total, weights = Float64(0), Float64(0)
        for x in scores.values[i * n : (i + 1) * n]:
            total += max(Float64(x), -99) * exp(Float64(x) / 2)
            weights += exp(Float64(x) / 2)
        assert_close("plain", i, got[i], total / weights, 1e-4)
        assert_close("online", i, got[m + i], total / weights, 1e-4)
        assert_close("log sum", i, exp(Float64(logs[i])) / weights, 1, 1e-5)


@fieldwise_init
struct Search[m: Int](TileKernel):
    """Task `i` asks whether any element is `i`, and whether any row's first is.
    """

    var answers: OutField[.int32]

    def compute(mut self, mut block: Block, task: Int):
        var firsts = block.row_indices[Self.m]() * N
        var elements = firsts + block.column_indices[N]()
        var answer = Int32(block.any(elements == task))
        answer += 2 * Int32(block.any(firsts == task))
        block.store(self.answers, block.full[Self.m, 1](answer), task, 0)


def check_search[
    m: Int, warps: Int
](ctx: DeviceContext, mut random: Random) raises:
    comptime tasks = m * N + 2
    var answers = Strided[.int32](ctx, random, Shape(tasks, m))
    launch_tiles[warps](ctx, Search[m](answers.tensor()), tasks=tasks)
    for i, answer in enumerate(answers.read(ctx)):
        var task = i // m
        var want = 0 if task >= m * N else 3 if task % N == 0 else 1
        assert_equal(Int(answer), want)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(1)
    check_arithmetic[.int32, 128, 4](ctx, random)
    check_arithmetic[.float32, 192, 12](ctx, random)
    check_arithmetic[.bfloat16, 128, 8](ctx, random)
    check_softmax[128, 4](ctx, random)
    check_softmax[256, 16](ctx, random)
    check_search[64, 4](ctx, random)
    check_search[256, 8](ctx, random)
    print("PASS rune-gpu-tile-registers")
