"""Dropout with a residual. The backward op draws the same numbers again, so no mask is stored."""

from rune.gpu import In, Out, Queue, RandomKey
from rune.gpu.kernels import Indices, WideType, transform


def dropout_add[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    x: In[dtype],
    residual: In[dtype],
    p: Float32,
    key: RandomKey,
) raises:
    """Computes `dropout(x, p) + residual`."""
    comptime T = Scalar[WideType[dtype]]
    var scale = _scale[T.dtype](p)

    def of_element(x: T, residual: T, i: Int) {var key, var p, var scale} -> T:
        return x * (0 if key.uniform(i) < p else scale) + residual

    transform(queue, of_element, y, x, residual, Indices(y.size()))


def dropout_add_backward[
    dtype: DType
](
    queue: Queue,
    grad_x: Out[dtype],
    grad_residual: Out[dtype],
    grad_y: In[dtype],
    p: Float32,
    key: RandomKey,
) raises:
    """Computes both gradients."""
    comptime T = Scalar[WideType[dtype]]
    var scale = _scale[T.dtype](p)

    def of_element(grad: T, i: Int) {var key, var p, var scale} -> Tuple[T, T]:
        return grad * (0 if key.uniform(i) < p else scale), grad

    transform(
        queue, of_element, grad_x, grad_residual, grad_y, Indices(grad_y.size())
    )


def _scale[dtype: DType](p: Float32) raises -> Scalar[dtype]:
    if not (p >= 0 and p <= 1):
        raise Error(t"p is a probability, and cannot be {p}")
    return 1 / (1 - p.cast[dtype]())
