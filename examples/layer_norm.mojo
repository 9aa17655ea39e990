"""LayerNorm and its gradients. The forward op saves each row's statistics for the backward op."""

from rune.gpu import In, Out, Queue, rsqrt
from rune.gpu.kernels import PerColumn, Row, RowPart, transform_rows


def layer_norm[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    means: Out[.float32],
    scales: Out[.float32],
    x: In[dtype],
    weight: In[dtype],
    bias: In[dtype],
    eps: Float32 = 1e-5,
) raises:
    """Gives each row of `x` a mean of 0 and a variance of 1, and applies `weight` and `bias`.
    """
    comptime Part = RowPart[.float32]

    def of_row(
        mut row: Row, x: Part, weight: Part, bias: Part
    ) {var eps} -> Tuple[Part, Float32, Float32]:
        var mean = row.mean(x)
        var scale = rsqrt(row.mean((x - mean) * (x - mean)) + eps)
        return (x - mean) * scale * weight + bias, mean, scale

    transform_rows(
        queue, of_row, y, means, scales, x, PerColumn(weight), PerColumn(bias)
    )


def layer_norm_backward[
    dtype: DType
](
    queue: Queue,
    grad_x: Out[dtype],
    grad_weight: Out[dtype],
    grad_bias: Out[dtype],
    grad_y: In[dtype],
    x: In[dtype],
    weight: In[dtype],
    means: In[.float32],
    scales: In[.float32],
) raises:
    """Computes all three gradients in one pass."""
    comptime Part = RowPart[.float32, 16]

    def of_row(
        mut row: Row,
        grad_y: Part,
        x: Part,
        weight: Part,
        mean: Float32,
        scale: Float32,
    ) -> Tuple[Part, Part, Part]:
        var normal, grad_normal = (x - mean) * scale, grad_y * weight
        var shift, slope = row.mean(grad_normal, grad_normal * normal)
        var grad_x = (grad_normal - shift - normal * slope) * scale
        return grad_x, grad_y * normal, grad_y

    transform_rows(
        queue,
        of_row,
        grad_x,
        PerColumn(grad_weight),
        PerColumn(grad_bias),
        grad_y,
        x,
        PerColumn(weight),
        means,
        scales,
    )
