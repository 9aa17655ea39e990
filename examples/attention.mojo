"""Attention as ops: plain or causal, in a sliding window, and with a soft cap."""

from std.testing import assert_almost_equal

from rune.gpu import In, Out, Queue, Tensor, exp, tanh_approx
from rune.gpu import device_to_host, host_to_device, open_gpu
from rune.gpu.tile import Interval, Mask, TriBool

from attention_problem import Offsets, PlainScore, Problem, Score
from flash_attention import TILES, attend


struct Causal(Mask):
    var reach: Int

    def __init__(out self, is_on: Bool = True):
        self.reach = 0 if is_on else 2**30

    def keeps(self, b: Int, h: Int, q: Interval, k: Interval) -> TriBool:
        return k <= q + self.reach


struct Window(Mask):
    """A query sees the `size` keys that end at its own position."""

    var size: Int

    def __init__(out self, size: Int):
        self.size = max(0, min(size, 2**30))

    def keeps(self, b: Int, h: Int, q: Interval, k: Interval) -> TriBool:
        return (k <= q) & (k > q - self.size)


struct SoftCap(Score):
    var cap: Float32

    def __init__(out self, cap: Float32) raises:
        if not (cap > 0 and cap <= Float32.MAX_FINITE):
            raise Error(t"the cap must be positive and finite, not {cap}")
        self.cap = cap

    def score(self, x: Float32, b: Int, h: Int, q: Int, k: Int) -> Float32:
        return self.cap * tanh_approx(x * (1 / self.cap))

    def derivative(self, x: Float32, b: Int, h: Int, q: Int, k: Int) -> Float32:
        var y = tanh_approx(x * (1 / self.cap))
        return 1 - y * y


def attention[
    dtype: DType,
    m64: Int = TILES[0],
    n64: Int = TILES[1],
    m128: Int = TILES[2],
    n128: Int = TILES[3],
](
    queue: Queue,
    output: Out[dtype],
    log_sums: Out[.float32],
    q: In[dtype],
    k: In[dtype],
    v: In[dtype],
    causal: Bool = False,
    scale: Optional[Float32] = None,
    query_offsets: Offsets = None,
    key_offsets: Offsets = None,
) raises:
    """Computes `softmax(scale * q @ k.T) @ v`, and the logarithm of each softmax's sum.
    """
    var problem = Problem(
        q.shape,
        k.shape,
        Causal(causal),
        PlainScore(),
        scale,
        query_offsets,
        key_offsets,
    )
    attend[(m64, n64, m128, n128)](queue, output, log_sums, q, k, v, problem)


def sliding_window[
    dtype: DType
](
    queue: Queue,
    output: Out[dtype],
    log_sums: Out[.float32],
    q: In[dtype],
    k: In[dtype],
    v: In[dtype],
    window: Int,
) raises:
    """Is causal attention over the last `window` keys."""
    var problem = Problem(q.shape, k.shape, Window(window), PlainScore())
    attend(queue, output, log_sums, q, k, v, problem)


def soft_cap[
    dtype: DType
](
    queue: Queue,
    output: Out[dtype],
    log_sums: Out[.float32],
    q: In[dtype],
    k: In[dtype],
    v: In[dtype],
    cap: Float32,
    causal: Bool = False,
) raises:
    """Is attention whose scaled scores pass through `cap * tanh(x / cap)`."""
    var problem = Problem(q.shape, k.shape, Causal(causal), SoftCap(cap))
    attend(queue, output, log_sums, q, k, v, problem)


def main() raises:
    comptime length, size, window = 700, 64, 200
    var x = [Float16(i * i % 251 - 125) / 128 for i in range(length * size)]
    var ctx = open_gpu()
    var qkv = Tensor(host_to_device(ctx, x)).reshape(1, 1, length, size)
    var output = ctx.enqueue_create_buffer[.float16](length * size)
    var log_sums = ctx.enqueue_create_buffer[.float32](length)
    sliding_window(
        ctx,
        Tensor(output).reshape(qkv.shape),
        Tensor(log_sums).reshape(1, 1, length),
        qkv,
        qkv,
        qkv,
        window,
    )

    var got = device_to_host(ctx, output)
    for query in range(length):
        var total, weights = SIMD[.float64, size](0), Float64(0)
        var row = x.unsafe_ptr().unsafe_load[width=size](query * size)
        for key in range(max(0, query + 1 - window), query + 1):
            var other = x.unsafe_ptr().unsafe_load[width=size](key * size)
            var value = other.cast[.float64]()
            var weight = exp((row.cast[.float64]() * value).reduce_add() / 8)
            total, weights = total + weight * value, weights + weight
        var result = got.unsafe_ptr().unsafe_load[width=size](query * size)
        assert_almost_equal(result.cast[.float64](), total / weights, atol=2e-3)
    print("PASS attention_variants")
