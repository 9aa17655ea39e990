"""Products of a batch of rows with weights, whose kernels also scale or gate the results."""

import math
from functools import cache
from typing import Any, Literal

from rune_py._errors import GpuError
from rune_py.calling import require_gpu
from rune_py.device import query_driver
from rune_py.kernels.backends import Shape, dtype_name
from rune_py.kernels.products import is_transposed
from rune_py.kernels.running import backend_of, common_dtype, ops_in, require_result

_FP8_DTYPES = ("float8_e4m3fn", "float8_e5m2")
_SCALED_DTYPES = ("bfloat16", "float16", "float32")
_GATED_DTYPES = ("bfloat16", "float16")
_ACTIVATIONS = ("silu", "gelu_tanh")
_MIN_FP8_CAPABILITY = 89


def scaled_matmul(
    a: Any, b: Any, a_scale: Any, b_scale: Any, *, dtype: Any = None, out: Any = None
) -> Any:
    """Return `(a * a_scale) @ (b * b_scale)`, for float8_e4m3fn or float8_e5m2 operands.

    A scale is a float32 array: one number, or one for each row of `a` or each column of `b`. `b` is
    a matrix, and is fastest as a transposed weight. The result's `dtype` is bfloat16 by default, or
    float16 or float32. It needs a GPU of sm_89 or later.
    """
    name = "scaled_matmul"
    left, right = common_dtype(name, _FP8_DTYPES, a=a), common_dtype(name, _FP8_DTYPES, b=b)
    common_dtype(name, ("float32",), a_scale=a_scale, b_scale=b_scale)
    shape = _result_shape(name, a, b)
    wanted = _SCALED_DTYPES if dtype is None else (dtype_name(dtype),)
    if wanted[0] not in _SCALED_DTYPES:
        raise TypeError(f"{name} returns {', '.join(_SCALED_DTYPES)}; it does not return {dtype}")
    _require_scale("a_scale", a_scale, (*shape[:-1], 1))
    _require_scale("b_scale", b_scale, (1, shape[-1]))
    result = _result(name, a, out, shape, wanted)
    op = _scaled_op(dtype_name(result.dtype), left, right)
    op(_rows(result), _rows(a), _strided(b), a_scale.reshape(-1), b_scale.reshape(-1))
    return _finished(result, out)


def gated_matmul(
    a: Any,
    gate: Any,
    up: Any,
    *,
    activation: Literal["silu", "gelu_tanh"] = "silu",
    return_products: bool = False,
    out: Any = None,
) -> Any:
    """Return `activation(a @ gate) * (a @ up)`, for bfloat16 or float16: SwiGLU, or GeGLU.

    `gate` and `up` are matrices of one shape. With `return_products` it returns that, `a @ gate`
    and `a @ up`, which a gradient needs. All come from one kernel.
    """
    name = "gated_matmul"
    dtype = common_dtype(name, _GATED_DTYPES, a=a, gate=gate, up=up)
    if activation not in _ACTIVATIONS:
        raise ValueError(f"{name}: the activation is one of {_ACTIVATIONS}, not {activation!r}")
    if gate.shape != up.shape:
        raise ValueError(f"{name}: 'gate' is {tuple(gate.shape)}, and 'up' is {tuple(up.shape)}")
    shape = _result_shape(name, a, gate)
    result = _result(name, a, out, shape, (dtype,))
    products = [backend_of(a).empty(a, shape, dtype) for _ in range(2 * return_products)]
    op = _gated_op(return_products, dtype, activation, is_transposed(gate))
    op(*map(_rows, (result, *products, a)), _strided(gate), _strided(up))
    result = _finished(result, out)
    return (result, *products) if return_products else result


def _result_shape(function: str, a: Any, b: Any) -> Shape:
    if a.ndim < 1 or b.ndim != 2 or a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"{function}: cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}, "
            "of which the second must be a matrix"
        )
    return (*a.shape[:-1], b.shape[1])


def _require_scale(name: str, scale: Any, shape: Shape) -> None:
    given, vector = tuple(scale.shape), shape[:-1] if name == "a_scale" else shape[1:]
    if given not in (shape, vector) and any(extent != 1 for extent in given):
        raise ValueError(
            f"scaled_matmul: {name!r} must have one element, or the shape {shape} or {vector}, "
            f"not {given}"
        )


def _result(function: str, a: Any, out: Any, shape: Shape, dtypes: tuple[str, ...]) -> Any:
    """Return an array whose rows the op can write: `out` itself, if it is one."""
    if out is None:
        return backend_of(a).empty(a, shape, dtypes[0])
    require_result(function, out, shape, dtypes)
    return _strided(out) if out.ndim == 2 else backend_of(out).dense(out)


def _finished(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if result is not out:
        out[...] = result
    backend_of(out).increment_version(out)
    return out


def _strided(array: Any) -> Any:
    return backend_of(array).strided(array)


def _rows(array: Any) -> Any:
    if array.ndim != 2:
        array = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    return _strided(array)


@cache
def _scaled_op(result: str, left: str, right: str) -> Any:
    require_gpu("scaled_matmul")
    gpu = query_driver().gpus[0]
    if gpu.capability < _MIN_FP8_CAPABILITY:
        raise GpuError(f"scaled_matmul needs a GPU with FP8, sm_89 or later, and this is {gpu}")
    return ops_in("products.mojo").scaled[result, left, right]


@cache
def _gated_op(with_products: bool, dtype: str, activation: str, transpose_b: bool) -> Any:
    require_gpu("gated_matmul")
    op = getattr(ops_in("products.mojo"), "gated_with_products" if with_products else "gated")
    return op[dtype, activation == "gelu_tanh", transpose_b]
