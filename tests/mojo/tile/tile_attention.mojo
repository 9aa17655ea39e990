"""Attention and its gradients against Float64, small enough for the sanitizers."""

from std.testing import assert_equal

from attention_problem import Offsets, Problem, Score
from flash_attention import attend
from flash_attention_backward import attend_backward
from rune.gpu import DeviceContext, InField, Shape, Tensor, exp, log
from rune.gpu import host_to_device
from rune.gpu.tile import Interval, Mask, TriBool
from tests.support import Random, Strided, assert_close

comptime HEADS, GROUP, SCALE = 4, 2, 0.5


@fieldwise_init
struct Prefix(Mask):
    """Causal, except that every query of an odd head sees its sequence's prefix.
    """

    var lengths: InField[.int32]

    def keeps(self, b: Int, h: Int, q: Interval, k: Interval) -> TriBool:
        return (k <= q) | (k < Int(self.lengths[b]) * (h % 2))


@fieldwise_init
struct Alibi(Score):
    """Its derivative also depends on every index."""

    def score(self, x: Float32, b: Int, h: Int, q: Int, k: Int) -> Float32:
        return (
            x * self.derivative(x, b, h, q, k)
            - Float32(abs(q - k) * (h + b % 2)) / 256
        )

    def derivative(self, x: Float32, b: Int, h: Int, q: Int, k: Int) -> Float32:
        return 1 + Float32((b + h + q + 2 * k) & 3) / 8


def dot(a: Strided, i: Int, b: Strided, j: Int, size: Int) -> Float64:
    var total = Float64(0)
    for c in range(size):
        total += Float64(a.values[i * size + c]) * Float64(
            b.values[j * size + c]
        )
    return total


def add_row(
    mut a: List[Float64], i: Int, factor: Float64, b: Strided, j: Int, size: Int
):
    for c in range(size):
        a[i * size + c] += factor * Float64(b.values[j * size + c])


def require(
    ctx: DeviceContext,
    what: StringSpan,
    got: Strided,
    want: List[Float64],
    tolerance: Float64,
) raises:
    for i, value in enumerate(got.read(ctx)):
        assert_close(what, i, value, want[i], tolerance * (1 + abs(want[i])))


def check(
    ctx: DeviceContext,
    mut random: Random,
    size: Int,
    queries: List[Int32],
    keys: List[Int32],
) raises:
    """It takes the sequences' offsets, and passes them only if there are several sequences.
    """
    comptime Half = Strided[.float16]
    var rows, columns = Int(queries[len(queries) - 1]), Int(keys[len(keys) - 1])
    var tall = Shape(1, HEADS, rows, size)
    var wide = Shape(1, HEADS // GROUP, columns, size)
    var q = Half(ctx, random, tall)
    var grad_q = Half(ctx, random, tall)
    var k = Half(ctx, random, wide)
    var grad_k = Half(ctx, random, wide)
    var v = Half(ctx, random, wide)
    var grad_v = Half(ctx, random, wide)
    var output = Half(ctx, random, tall)
    var grad = Half(ctx, random, tall)
    var log_sums = Strided[.float32](ctx, random, Shape(1, HEADS, rows))
    var grad_logs = Strided[.float32](ctx, random, Shape(1, HEADS, rows))
    var prefixes = [Int32(random.below(150)) for _ in queries]
    var lengths = host_to_device(ctx, prefixes)
    var query_offsets = host_to_device(ctx, queries)
    var key_offsets = host_to_device(ctx, keys)
    var is_packed = len(queries) > 2
    var problem = Problem(
        tall,
        wide,
        Prefix(Tensor(lengths)),
        Alibi(),
        Float32(SCALE),
        Offsets(Tensor(query_offsets)) if is_packed else None,
        Offsets(Tensor(key_offsets)) if is_packed else None,
    )
    attend(
        ctx,
        output.tensor(),
        log_sums.tensor(),
        q.tensor(),
        k.tensor(),
        v.tensor(),
        problem,
    )
    attend_backward(
        ctx,
        grad_q.tensor(),
        grad_k.tensor(),
        grad_v.tensor(),
        grad.tensor(),
        grad_logs.tensor(),
        output.tensor(),
        log_sums.tensor(),
        q.tensor(),
        k.tensor(),
        v.tensor(),
        problem,
    )
    var logs = log_sums.read(ctx)
    var want = List(length=tall.size(), fill=Float64(0))
    var want_k = List(length=wide.size(), fill=Float64(0))
    var want_q = want.copy()
    var want_v = want_k.copy()
    var b = 0
    for i in range(HEADS * rows):
        var h, row = divmod(i, rows)
        b = 0 if row == 0 else b
        while row >= Int(queries[b + 1]):
            b += 1
        var length = Int(keys[b + 1] - keys[b])
        var position = row + length - Int(queries[b + 1])
        var seen = min(length, max(position + 1, h % 2 * Int(prefixes[b])))
        var first = h // GROUP * columns + Int(keys[b])
        var weights = List[Float64]()
        var total = Float64(0)
        for key in range(seen):
            var x = Float32(SCALE * dot(q, i, k, first + key, size))
            weights.append(exp(Float64(Alibi().score(x, b, h, position, key))))
            total += weights[key]
        if not seen:
            assert_equal(logs[i], Float32.MIN)
            continue
        assert_close("log sum", i, logs[i], log(total), 1e-4)
        var products = [
            dot(grad, i, v, first + key, size) for key in range(seen)
        ]
        var delta = -Float64(grad_logs.values[i])
        for key in range(seen):
            delta += weights[key] / total * products[key]
        for key in range(seen):
            var weight, j = weights[key] / total, first + key
            var derivative = SCALE * Float64(
                Alibi().derivative(0, b, h, position, key)
            )
            var grad_score = weight * (products[key] - delta) * derivative
            add_row(want, i, weight, v, j, size)
            add_row(want_q, i, grad_score, k, j, size)
            add_row(want_k, j, grad_score, q, i, size)
            add_row(want_v, j, weight, grad, i, size)
    require(ctx, "output", output, want, 1e-3)
    require(ctx, "dQ", grad_q, want_q, 5e-3)
    require(ctx, "dK", grad_k, want_k, 1e-2)
    require(ctx, "dV", grad_v, want_v, 1e-2)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(6)
    for size in [64, 128, 37, 72]:
        # With more queries than keys, the first rows are fully masked.
        for rows, columns in [
            (0, 3),
            (3, 0),
            (1, 1),
            (1, 300),
            (260, 1),
            (200, 390),
        ]:
            check(ctx, random, size, [0, Int32(rows)], [0, Int32(columns)])
        check(
            ctx,
            random,
            size,
            [0, 0, 1, 9, 140, 140, 340],
            [0, 5, 6, 6, 300, 300, 370],
        )
    print("PASS rune-gpu-tile-attention")
