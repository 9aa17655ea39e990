"""`matmul`, which takes strided views without copying them."""

import math
from functools import cache, lru_cache
from itertools import pairwise, zip_longest
from typing import Any

from rune_py._errors import GpuError
from rune_py.calling import require_gpu
from rune_py.kernels.backends import Layout, Shape, dtype_name, find_backend
from rune_py.kernels.running import backend_of, common_dtype, ops_in, require_result

_MATMUL_DTYPES = ("float32", "bfloat16", "float16")


def matmul(a: Any, b: Any, *, out: Any = None) -> Any:
    """Return `a @ b`, for vectors, matrices or batches of float32, bfloat16 or float16.

    It accumulates in float32. The result has the operands' dtype, but `out` may be float32. `out`
    may not overlap an operand. Transposed, sliced and broadcast views on the GPU are not copied.
    """
    if out is None and type(a) is type(b) and (backend := find_backend(a)):
        is_plain = backend.is_plain(a) and backend.is_plain(b)
        if is_plain and (direct := _direct_call(backend.layout(a), backend.layout(b))):
            op, shape, dtype = direct
            op(result := backend.empty(a, shape, dtype), a, b)
            return result
    dtype = common_dtype("matmul", _MATMUL_DTYPES, a=a, b=b)
    shape = _result_shape(tuple(a.shape), tuple(b.shape))
    if out is None:
        result = backend_of(a).empty(a, shape, dtype)
        _multiply(result, a, b)
        return result
    require_result("matmul", out, shape, (dtype, "float32"))
    if not _multiply_in_place(out, a, b):
        # Views that interleave in an unusual way look to the op as if they overlap.
        result = backend_of(out).dense(out)
        _multiply(result, backend_of(a).dense(a), backend_of(b).dense(b))
        if result is not out:
            out[...] = result
    backend_of(out).increment_version(out)
    return out


@lru_cache(maxsize=4096)
def _direct_call(a: Layout, b: Layout) -> tuple[Any, Shape, str] | None:
    """The op, and its result's shape and dtype, if it takes such operands as they are."""
    (a_shape, a_strides, dtype), (b_shape, b_strides, other) = a, b
    is_direct = len(a_shape) == len(b_shape) in (2, 3) and a_shape[:-2] == b_shape[:-2]
    if not is_direct or dtype != other or dtype_name(dtype) not in _MATMUL_DTYPES:
        return None
    shape = _result_shape(tuple(a_shape), tuple(b_shape))
    transposed = _is_column_major(a_shape, a_strides), _is_column_major(b_shape, b_strides)
    return _matmul_op(len(shape), dtype, dtype, *transposed), shape, dtype_name(dtype)


def _batch_shape(a: Shape, b: Shape) -> Shape | None:
    if a == b:
        return a
    pairs = list(zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def _result_shape(a: Shape, b: Shape) -> Shape:
    batch = _batch_shape(a[:-2], b[:-2])
    if not a or not b or a[-1] != b[-2:][0] or batch is None:
        raise ValueError(f"matmul: cannot multiply shapes {a} and {b}")
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _multiply_in_place(out: Any, a: Any, b: Any) -> bool:
    """Return False, having written nothing, if the op cannot take `out` as it is."""
    backend = backend_of(out)
    batch_axes = max(a.ndim, b.ndim) - 2
    if backend.strided(out) is not out or (
        batch_axes > 1 and not _can_merge_axes(out.shape[:batch_axes], backend.strides(out))
    ):
        return False
    try:
        _multiply(out, a, b)
    except GpuError as error:
        if "overlaps an operand" not in str(error):
            raise
        return False
    return True


def _can_merge_axes(shape: Shape, strides: Shape) -> bool:
    axes = [(n, stride) for n, stride in zip(shape, strides, strict=False) if n > 1]
    return all(outer == n * inner for (_, outer), (n, inner) in pairwise(axes))


def _multiply(c: Any, a: Any, b: Any) -> None:
    a, b = backend_of(a).strided(a), backend_of(b).strided(b)
    if b.ndim == 1:
        b, c = b[:, None], c[..., None]
    if a.ndim == 1:
        a, c = a[None], c[..., None, :]
    if c.ndim > 2:
        c, a, b = (_as_one_batch(array, tuple(c.shape[:-2])) for array in (c, a, b))
    # The kernels store row-major results fastest, so compute c.T = b.T @ a.T.
    if is_transposed(c):
        c, a, b = c.swapaxes(-1, -2), b.swapaxes(-1, -2), a.swapaxes(-1, -2)
    _matmul_op(c.ndim, c.dtype, a.dtype, is_transposed(a), is_transposed(b))(c, a, b)


def _as_one_batch(array: Any, batch: Shape) -> Any:
    """Flatten the batch axes into one. That copies only if their strides cannot be merged."""
    matrix = tuple(array.shape[-2:])
    if math.prod(array.shape[:-2]) == 1:
        return array.reshape(1, *matrix)
    if array.shape[:-2] != batch:
        array = backend_of(array).broadcast(array, (*batch, *matrix))
    return array if array.ndim == 3 else array.reshape(math.prod(batch), *matrix)


def is_transposed(array: Any) -> bool:
    return _is_column_major(array.shape, backend_of(array).strides(array))


def _is_column_major(shape: Shape, strides: Shape) -> bool:
    """A matrix with an axis of length 1 counts as row-major."""
    *_, rows, columns = shape
    *_, row_stride, column_stride = strides
    return bool(row_stride == 1 and column_stride != 1 and rows > 1 and columns > 1)


@cache
def _matmul_op(
    ndim: int, result: object, dtype: object, transpose_a: bool, transpose_b: bool
) -> Any:
    require_gpu("matmul")
    op = getattr(ops_in("products.mojo"), "matmul" if ndim == 2 else "matmul_batch")
    return op[dtype_name(result), dtype_name(dtype), transpose_a, transpose_b]
