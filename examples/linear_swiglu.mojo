"""The first half of a Llama MLP as one product: `gated_matmul` applies SwiGLU before it stores."""

from std.testing import assert_almost_equal

from rune.gpu import In, Out, Queue, Tensor, exp, exp_approx, recip_approx
from rune.gpu import device_to_host, host_to_device, open_gpu
from rune.gpu.kernels import gated_matmul, transform


def _sigmoid(x: Float32) -> Float32:
    return recip_approx(1 + exp_approx(-x))


def linear_swiglu[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    x: In[dtype],
    gate_weight: In[dtype],
    up_weight: In[dtype],
) raises:
    """Computes silu(x @ gate_weight.T) * (x @ up_weight.T), for inference."""

    def swiglu(row: Int, column: Int, gate: Float32, up: Float32) -> Float32:
        return gate * _sigmoid(gate) * up

    gated_matmul[a_is_row_major=True, b_is_row_major=False](
        queue, y, x, gate_weight.transpose(), up_weight.transpose(), swiglu
    )


def linear_swiglu_saving[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    gates: Out[dtype],
    ups: Out[dtype],
    x: In[dtype],
    gate_weight: In[dtype],
    up_weight: In[dtype],
) raises:
    """Also stores both products, which the gradient needs."""

    def swiglu(
        row: Int, column: Int, gate: Float32, up: Float32
    ) -> Tuple[Float32, Float32, Float32]:
        return gate * _sigmoid(gate) * up, gate, up

    gated_matmul[a_is_row_major=True, b_is_row_major=False](
        queue,
        y,
        x,
        gate_weight.transpose(),
        up_weight.transpose(),
        swiglu,
        gates,
        ups,
    )


def swiglu_gradients[
    dtype: DType
](
    queue: Queue,
    grad_gates: Out[dtype],
    grad_ups: Out[dtype],
    grad_y: In[dtype],
    gates: In[dtype],
    ups: In[dtype],
) raises:
    """Computes the gradients of both products. Those of `x` and the weights are then plain matmuls.
    """

    def gradients(
        grad: Float32, gate: Float32, up: Float32
    ) -> Tuple[Float32, Float32]:
        var s = _sigmoid(gate)
        return grad * up * s * (1 + gate * (1 - s)), grad * gate * s

    transform(queue, gradients, grad_gates, grad_ups, grad_y, gates, ups)


def main() raises:
    comptime m, n, k = 37, 200, 96
    var x = [BFloat16(i * 7 % 13 - 6) / 8 for i in range(m * k)]
    var weights = [BFloat16(i * 5 % 11 - 5) / 16 for i in range(2 * n * k)]
    var ctx = open_gpu()
    var inputs = Tensor(host_to_device(ctx, x)).reshape(m, k)
    var both = Tensor(host_to_device(ctx, weights)).reshape(2 * n, k)
    var ones = host_to_device(ctx, List[BFloat16](length=m * n, fill=1))
    var memory = ctx.enqueue_create_buffer[.bfloat16](6 * m * n)
    var all = Tensor(memory).reshape(6, m, n)
    var gates, ups = all.select(0, 4), all.select(0, 5)
    linear_swiglu(ctx, all.select(0, 0), inputs, both[:n], both[n:])
    linear_swiglu_saving(
        ctx, all.select(0, 1), gates, ups, inputs, both[:n], both[n:]
    )
    swiglu_gradients(
        ctx,
        all.select(0, 2),
        all.select(0, 3),
        Tensor(ones).reshape(m, n),
        gates,
        ups,
    )

    def exact(gate: Float64, up: Float64) -> Float64:
        return gate / (1 + exp(-gate)) * up

    var got = device_to_host(ctx, memory)
    for i in range(m * n):
        var gate, up = 0.0, 0.0
        for step in range(k):
            var factor = Float64(x[i // n * k + step])
            gate += factor * Float64(weights[i % n * k + step])
            up += factor * Float64(weights[(n + i % n) * k + step])
        var y = exact(gate, up)
        var slope = (exact(gate + 1e-6, up) - y) / 1e-6
        for result, want in enumerate([y, y, slope, exact(gate, 1)]):
            assert_almost_equal(
                Float64(got[result * m * n + i]),
                want,
                rtol=2.0**-6,
                atol=2e-3,
            )
    print("PASS linear_swiglu")
