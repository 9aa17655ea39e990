"""Softmax as an op: `transform_rows` reads each row once, however often it is reduced."""

from std.testing import assert_almost_equal

from rune.gpu import In, Out, Queue, Tensor, exp
from rune.gpu import device_to_host, host_to_device, open_gpu
from rune.gpu.kernels import Row, RowPart, transform_rows


def softmax[dtype: DType](queue: Queue, y: Out[dtype], x: In[dtype]) raises:
    """Turns the last axis of `x` into probabilities, in Float32 whatever the arrays hold.
    """

    def of_row(mut row: Row, x: RowPart[.float32]) -> RowPart[.float32]:
        return row.softmax(x)

    transform_rows(queue, of_row, y, x)


def main() raises:
    comptime rows, columns = 50, 1001
    # exp(100) overflows a Float32, which is why a softmax subtracts the maximum.
    var logits = [
        100 + Float32(i * 37 % 101) / 20 for i in range(rows * columns)
    ]
    var ctx = open_gpu()
    var buffer = host_to_device(ctx, logits)
    var values = Tensor(buffer).reshape(rows, columns)
    softmax(ctx, values, values)

    var got = device_to_host(ctx, buffer)
    for start in range(0, len(got), columns):
        var total = Float64(0)
        for i in range(start, start + columns):
            total += exp(Float64(logits[i]))
        for i in range(start, start + columns):
            assert_almost_equal(
                Float64(got[i]), exp(Float64(logits[i])) / total, rtol=1e-4
            )
    print("PASS softmax")
