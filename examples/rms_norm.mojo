"""RMSNorm and its gradients, as two ops. Python, PyTorch and JAX all call them as they are.

An op is a host function whose first argument is a `Queue`. `Out` marks the
arrays that it writes, and the names of the backward op's arguments say what they are.
"""

from rune.gpu import In, Out, Queue, rsqrt
from rune.gpu.kernels import PerColumn, Row, RowPart, WideType, transform_rows


def rms_norm[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    x: In[dtype],
    weight: In[dtype],
    eps: Float32 = 1e-6,
) raises:
    """Divides each row of `x` by its root mean square, and multiplies it by `weight`.
    """
    comptime Part = RowPart[WideType[dtype]]

    def of_row(mut row: Row, x: Part, weight: Part) {var eps} -> Part:
        var scale = rsqrt(row.mean(x * x) + eps.cast[Part.dtype]())
        return x * scale * weight

    transform_rows(queue, of_row, y, x, PerColumn(weight))


def rms_norm_backward[
    dtype: DType
](
    queue: Queue,
    grad_x: Out[dtype],
    grad_weight: Out[dtype],
    grad_y: In[dtype],
    x: In[dtype],
    weight: In[dtype],
    eps: Float32 = 1e-6,
) raises:
    """Computes both gradients in one pass. The gradient of `weight` is a sum over the rows.
    """
    # A thread holds four parts at once here, so each is half the usual length.
    comptime Part = RowPart[WideType[dtype], 16]

    def of_row(
        mut row: Row, grad_y: Part, x: Part, weight: Part
    ) {var eps} -> Tuple[Part, Part]:
        var scale = rsqrt(row.mean(x * x) + eps.cast[Part.dtype]())
        var normal, grad_normal = x * scale, grad_y * weight
        var along = row.mean(grad_normal * normal)
        return (grad_normal - normal * along) * scale, grad_y * normal

    transform_rows(
        queue,
        of_row,
        grad_x,
        PerColumn(grad_weight),
        grad_y,
        x,
        PerColumn(weight),
    )
