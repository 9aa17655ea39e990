"""The matmul and attention examples against Float64, small enough for the sanitizers."""

from std.testing import assert_equal

from examples.flash_attention import Offsets, Score, attend
from examples.tiled_matmul import tiled_matmul
from rune.gpu import (
    DeviceContext,
    InField,
    Shape,
    Tensor,
    exp,
    host_to_device,
    log,
)
from rune.gpu.tile import Interval, Mask, Verdict
from tests.support import Random, Strided, assert_close, small_integers


def check_matmul(
    ctx: DeviceContext, mut random: Random, m: Int, n: Int, k: Int
) raises:
    var a = small_integers[.float16](ctx, random, Shape(m, k))
    var b = small_integers[.float16](ctx, random, Shape(k, n))
    var c = Strided[.float16](ctx, random, Shape(m, n))
    tiled_matmul(ctx, c.tensor(), a.tensor(), b.tensor())
    for i, got in enumerate(c.read(ctx)):
        var want = Float32(0)
        for step in range(k):
            want += Float32(
                a.values[i // n * k + step] * b.values[step * n + i % n]
            )
        assert_equal(got, Float16(want))


@fieldwise_init
struct Prefix(Mask):
    """Causal, except that every query of an odd head sees its sequence's prefix.
    """

    var lengths: InField[.int32]

    def keeps(self, b: Int, h: Int, q: Interval, k: Interval) -> Verdict:
        return (k <= q) | (k < Int(self.lengths[b]) * (h % 2))


@fieldwise_init
struct Alibi(Score):
    def score(self, x: Float32, b: Int, h: Int, q: Int, k: Int) -> Float32:
        return x - Float32(abs(q - k) * (h + b % 2)) / 256


def check_attention(
    ctx: DeviceContext,
    mut random: Random,
    size: Int,
    queries: List[Int32],
    keys: List[Int32],
) raises:
    """It takes the sequences' offsets, and passes them only if there are several sequences.
    """
    comptime heads, group = 4, 2
    var rows, columns = Int(queries[len(queries) - 1]), Int(keys[len(keys) - 1])
    var q = Strided[.float16](ctx, random, Shape(1, heads, rows, size))
    var k = Strided[.float16](
        ctx, random, Shape(1, heads // group, columns, size)
    )
    var v = Strided[.float16](
        ctx, random, Shape(1, heads // group, columns, size)
    )
    var output = Strided[.float16](ctx, random, Shape(1, heads, rows, size))
    var log_sums = Strided[.float32](ctx, random, Shape(1, heads, rows))
    var prefixes = [Int32(random.below(150)) for _ in queries]
    var lengths = host_to_device(ctx, prefixes)
    var query_offsets, key_offsets = host_to_device(
        ctx, queries
    ), host_to_device(ctx, keys)
    var is_packed = len(queries) > 2
    attend(
        ctx,
        output.tensor(),
        log_sums.tensor(),
        q.tensor(),
        k.tensor(),
        v.tensor(),
        Prefix(Tensor(lengths)),
        Alibi(),
        Float32(0.5),
        Offsets(Tensor(query_offsets)) if is_packed else None,
        Offsets(Tensor(key_offsets)) if is_packed else None,
    )
    var got = output.read(ctx)
    var logs = log_sums.read(ctx)
    var b = 0
    for index in range(heads * rows):
        var h, row = divmod(index, rows)
        b = 0 if row == 0 else b
        while row >= Int(queries[b + 1]):
            b += 1
        var length = Int(keys[b + 1] - keys[b])
        var position = row + length - Int(queries[b + 1])
        var total = List(length=size, fill=Float64(0))
        var weights = Float64(0)
        for key in range(length):
            if key <= position or h % 2 == 1 and key < Int(prefixes[b]):
                var first = (h // group * columns + Int(keys[b]) + key) * size
                var x = Float64(0)
                for c in range(size):
                    x += Float64(q.values[index * size + c]) * Float64(
                        k.values[first + c]
                    )
                var weight = exp(
                    x / 2 - Float64(abs(position - key) * (h + b % 2)) / 256
                )
                weights += weight
                for c in range(size):
                    total[c] += weight * Float64(v.values[first + c])
        for c in range(size):
            var want = total[c] / weights if weights else 0
            assert_close("output", index, got[index * size + c], want, 1e-3)
        if weights:
            assert_close("log sum", index, logs[index], log(weights), 1e-4)
        else:
            assert_equal(logs[index], Float32.MIN)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(6)
    for m, n, k in [
        (0, 5, 3),
        (7, 0, 3),
        (9, 5, 0),
        (1, 1, 1),
        (130, 264, 600),
        (4500, 40, 72),
    ]:
        check_matmul(ctx, random, m, n, k)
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
            check_attention(
                ctx, random, size, [0, Int32(rows)], [0, Int32(columns)]
            )
        check_attention(
            ctx,
            random,
            size,
            [0, 0, 1, 9, 140, 140, 340],
            [0, 5, 6, 6, 300, 300, 370],
        )
    print("PASS rune-gpu-tile-examples")
