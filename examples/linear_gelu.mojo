"""A layer as an op: `matmul` adds the bias and applies GELU before it stores each result."""

from std.testing import assert_almost_equal

from rune.gpu import In, Out, Queue, Shape, Tensor, tanh, tanh_approx
from rune.gpu import device_to_host, host_to_device, open_gpu
from rune.gpu.kernels import matmul


def linear_gelu[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    x: In[dtype],
    weight: In[dtype],
    bias: In[dtype],
) raises:
    """Computes gelu(x @ weight.T + bias), with the tanh form of GELU."""
    if bias.shape != Shape(y.shape[-1]) or not bias.is_contiguous():
        raise Error(
            "the bias must be contiguous, with an element for each column"
        )
    # An epilogue is never called out of bounds, so it can skip the check of `bias[column]`.
    var biases = bias.unsafe_ptr()

    def activate(row: Int, column: Int, value: Float32) {var biases} -> Float32:
        var z = value + biases[unsafe_offset=column].cast[.float32]()
        var half = 0.5 * z
        var inner = z * (0.7978846 + 0.03567741 * (z * z))
        # The tensor cores wait for this: it is one instruction, and `tanh` is 15.
        return half * tanh_approx(inner) + half

    matmul[a_is_row_major=True, b_is_row_major=False](
        queue, y, x, weight.transpose(), activate
    )


def main() raises:
    comptime m, n, k = 37, 200, 96
    var x = [BFloat16(i * 7 % 13 - 6) / 8 for i in range(m * k)]
    var weight = [BFloat16(i * 5 % 11 - 5) / 16 for i in range(n * k)]
    var bias = [BFloat16(i % 9 - 4) / 4 for i in range(n)]
    var ctx = open_gpu()
    var y = ctx.enqueue_create_buffer[.bfloat16](m * n)
    linear_gelu(
        ctx,
        Tensor(y).reshape(m, n),
        Tensor(host_to_device(ctx, x)).reshape(m, k),
        Tensor(host_to_device(ctx, weight)).reshape(n, k),
        host_to_device(ctx, bias),
    )

    var got = device_to_host(ctx, y)
    for i in range(m * n):
        var z = Float64(bias[i % n])
        for step in range(k):
            z += Float64(x[i // n * k + step] * weight[i % n * k + step])
        var want = (
            0.5 * z * (1 + tanh(0.7978845608 * (z + 0.044715 * z * z * z)))
        )
        assert_almost_equal(Float64(got[i]), want, rtol=2.0**-7, atol=2e-3)
    print("PASS linear_gelu")
