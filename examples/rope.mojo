"""Rotary position embedding, on any view: slices and broadcasting take the place of index arithmetic."""

from rune.gpu import In, Out, Queue
from rune.gpu.kernels import WideType, transform


def rope[
    dtype: DType
](
    queue: Queue, y: Out[dtype], x: In[dtype], cos: In[dtype], sin: In[dtype]
) raises:
    """Rotates the two halves of each head. `cos` and `sin` broadcast to a half, as (tokens, head / 2) does.
    """
    _rotate[1](queue, y, x, cos, sin)


def rope_backward[
    dtype: DType
](
    queue: Queue,
    grad_x: Out[dtype],
    grad_y: In[dtype],
    cos: In[dtype],
    sin: In[dtype],
) raises:
    """Rotates the gradient back."""
    _rotate[-1](queue, grad_x, grad_y, cos, sin)


def _rotate[
    dtype: DType, //, sign: Int
](
    queue: Queue, y: Out[dtype], x: In[dtype], cos: In[dtype], sin: In[dtype]
) raises:
    comptime T = Scalar[WideType[dtype]]

    def of_pair(a: T, b: T, cos: T, sin: T) -> Tuple[T, T]:
        return a * cos - b * sin * T(sign), b * cos + a * sin * T(sign)

    var half = x.shape[-1] // 2
    transform(
        queue,
        of_pair,
        y.slice(-1, 0, half),
        y.slice(-1, half),
        x.slice(-1, 0, half),
        x.slice(-1, half),
        cos,
        sin,
    )
