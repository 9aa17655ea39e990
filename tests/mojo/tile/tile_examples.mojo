"""The examples of matmul, decoding and linear attention, small enough for the sanitizers."""

from std.testing import assert_equal

from linear_attention import linear_attention
from paged_attention import paged_attention
from rune.gpu import DeviceContext, In, Shape, ceildiv, exp
from tests.support import (
    Random,
    Strided,
    assert_close,
    assert_same,
    small_integers,
)
from tiled_matmul import tiled_matmul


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


def check_decoding(
    ctx: DeviceContext,
    mut random: Random,
    size: Int,
    page: Int,
    lengths: List[Int32],
) raises:
    comptime heads, group, pages = 6, 3, 9
    var batch, width = len(lengths), ceildiv(2200, page)
    var cache = Shape(pages, heads // group, page, size)
    var k = Strided[.float16](ctx, random, cache)
    var v = Strided[.float16](ctx, random, cache)
    var q = Strided[.float16](ctx, random, Shape(batch, heads, size))
    var output = Strided[.float16](ctx, random, Shape(batch, heads, size))
    # An entry past a sequence's end may be any number.
    var numbers = [
        Int32(
            random.below(pages) if i % width * page
            < Int(lengths[i // width]) else 2**30
        )
        for i in range(batch * width)
    ]
    var table = Strided[.int32](ctx, random, Shape(batch, width), numbers^)
    var stored = Strided[.int32](ctx, random, Shape(batch), lengths.copy())
    paged_attention(
        ctx,
        output.tensor(),
        q.tensor(),
        k.tensor(),
        v.tensor(),
        table.tensor(),
        stored.tensor(),
        Float32(0.5),
    )
    var got = output.read(ctx)
    for i in range(batch * heads):
        var b, h = divmod(i, heads)
        var total = List(length=size, fill=Float64(0))
        var weights = Float64(0)
        for key in range(Int(lengths[b])):
            var row = Int(table.values[b * width + key // page]) * cache[1]
            var first = ((row + h // group) * page + key % page) * size
            var x = Float64(0)
            for c in range(size):
                x += Float64(q.values[i * size + c]) * Float64(
                    k.values[first + c]
                )
            weights += exp(x / 2)
            for c in range(size):
                total[c] += exp(x / 2) * Float64(v.values[first + c])
        for c in range(size):
            var want = total[c] / weights if weights else 0
            assert_close("decoded", i, got[i * size + c], want, 1e-3)


def check_linear(
    ctx: DeviceContext,
    mut random: Random,
    size: Int,
    values: Int,
    offsets: List[Int32],
) raises:
    """Small integers keep every state exact, even in float16."""
    var length, count = Int(offsets[len(offsets) - 1]), len(offsets) - 1
    var q = small_integers[.float16](ctx, random, Shape(1, 1, length, size))
    var k = small_integers[.float16](ctx, random, Shape(1, 1, length, size))
    var v = small_integers[.float16](ctx, random, Shape(1, 1, length, values))
    var output = Strided[.float16](ctx, random, Shape(1, 1, length, values))
    var state = small_integers[.float32](
        ctx, random, Shape(count, 1, size, values)
    )
    var stored = Strided[.int32](ctx, random, Shape(count + 1), offsets.copy())
    linear_attention(
        ctx,
        output.tensor(),
        state.tensor(),
        q.tensor(),
        k.tensor(),
        v.tensor(),
        In[.float32](state.tensor()),
        Float32(0.125),
        In[.int32](stored.tensor()),
    )
    var got = output.read(ctx)
    for sequence in range(count):
        for t in range(Int(offsets[sequence]), Int(offsets[sequence + 1])):
            for j in range(values):
                var want = Float32(0)
                for i in range(size):
                    ref element = state.values[
                        (sequence * size + i) * values + j
                    ]
                    element += Float32(
                        k.values[t * size + i] * v.values[t * values + j]
                    )
                    want += Float32(q.values[t * size + i]) * element
                assert_equal(got[t * values + j], Float16(want / 8))
    assert_same("states", state.read(ctx), state.values)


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
    for size, page in [(128, 16), (64, 1), (72, 100), (37, 8)]:
        check_decoding(ctx, random, size, page, [2111])
        check_decoding(ctx, random, size, page, [0, 1, 2200, 0, 130])
    for size, values in [(128, 128), (64, 64), (37, 70)]:
        check_linear(ctx, random, size, values, [0, 100])
        check_linear(ctx, random, size, values, [0, 0, 1, 1, 600, 665])
    print("PASS rune-gpu-tile-examples")
