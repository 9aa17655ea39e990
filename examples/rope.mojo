"""Rotary position embedding, on any views: slices and broadcasting take the place of index arithmetic."""

from rune.gpu import In, InList, Out, OutList, Queue
from rune.gpu.kernels import WideType, transform_lists


def rope[
    dtype: DType
](
    queue: Queue,
    new_q: Out[dtype],
    new_k: Out[dtype],
    q: In[dtype],
    k: In[dtype],
    cos: In[dtype],
    sin: In[dtype],
) raises:
    """Rotates the two halves of each head. `cos` and `sin` broadcast to a half, as (tokens, head / 2) does.
    """
    _rotate[dtype, 1](queue, {new_q, new_k}, {q, k}, cos, sin)


def rope_backward[
    dtype: DType
](
    queue: Queue,
    grad_q: Out[dtype],
    grad_k: Out[dtype],
    grad_new_q: In[dtype],
    grad_new_k: In[dtype],
    cos: In[dtype],
    sin: In[dtype],
) raises:
    """Rotates the gradients back."""
    _rotate[dtype, -1](
        queue, {grad_q, grad_k}, {grad_new_q, grad_new_k}, cos, sin
    )


def _rotate[
    dtype: DType, sign: Int
](
    queue: Queue,
    y: OutList[dtype],
    x: InList[dtype],
    cos: In[dtype],
    sin: In[dtype],
) raises:
    comptime T = Scalar[WideType[dtype]]

    def of_pair(a: T, b: T, cos: T, sin: T) -> Tuple[T, T]:
        return a * cos - b * sin * T(sign), b * cos + a * sin * T(sign)

    var half = x[0].shape[-1] // 2
    transform_lists(
        queue,
        of_pair,
        y.slice(-1, 0, half),
        y.slice(-1, half),
        x.slice(-1, 0, half),
        x.slice(-1, half),
        InList[dtype](cos, cos),
        InList[dtype](sin, sin),
    )
