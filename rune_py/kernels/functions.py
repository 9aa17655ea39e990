"""Each function checks what its op cannot, gives it contiguous arrays, and returns the result."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from rune_py.calling import DTYPES, KernelModule, require_gpu
from rune_py.device import query_driver
from rune_py.interop import load_alone
from rune_py.kernels.arrays import Library, Shape, dtype_name, library_of

_MULTIPLIED = ("float32", "bfloat16", "float16")
_ADDED = [name for name in DTYPES if name != "bool" and not name.startswith("float8")]


def add(a: Any, b: Any, *, out: Any = None) -> Any:
    """Return `a + b`, for two arrays of one shape and dtype. `out` may be either of them."""
    dtype = _common_dtype("add", _ADDED, a=a, b=b)
    if a.shape != b.shape:
        raise ValueError(f"add: the shapes differ: {tuple(a.shape)} and {tuple(b.shape)}")
    return _run("add", (a, b), out, tuple(a.shape), (dtype,))


def sum(values: Any, *, out: Any = None) -> Any:
    """Return the sum of all the elements, as an array with no dimensions. The host does not wait.

    It is a 64-bit integer for integers, float64 for float64, and otherwise float32. `out` may also
    have the dtype of `values`.
    """
    dtype = _common_dtype("sum", DTYPES, values=values)
    whole = "uint64" if dtype.startswith("uint") else "int64"
    result = whole if DTYPES[dtype].is_integer else "float64" if dtype == "float64" else "float32"
    return _run("sum", (values,), out, (), (result, dtype))


def matmul(a: Any, b: Any, *, out: Any = None) -> Any:
    """Return `a @ b`, for two matrices of float32, bfloat16 or float16. Sums are float32.

    The result has the operands' dtype, but `out` may be float32. It may not overlap an operand.
    """
    dtype = _common_dtype("matmul", _MULTIPLIED, a=a, b=b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"matmul: cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}")
    (m, k), n = a.shape, b.shape[1]
    return _run("matmul", (a, b), out, (m, n), (dtype, "float32"), m, n, k)


def _common_dtype(function: str, allowed: Collection[str], **operands: Any) -> str:
    found = {_checked_dtype(function, name, array) for name, array in operands.items()}
    if len(found) > 1:
        raise TypeError(f"{function}: the dtypes differ: {' and '.join(sorted(found))}")
    if (dtype := found.pop()) not in allowed:
        raise TypeError(f"{function} takes {', '.join(allowed)}; it does not take {dtype}")
    return dtype


def _checked_dtype(function: str, name: str, array: Any) -> str:
    if (library := library_of(array)) is None:
        raise TypeError(
            f"{function}: {name!r} must be a NumPy, CuPy or PyTorch array, "
            f"not {type(array).__name__}"
        )
    if library.needs_gradient(array):
        raise ValueError(
            f"{function}: {name!r} requires a gradient, which this does not record; "
            "detach it, or use torch.no_grad()"
        )
    return dtype_name(array.dtype)


def _run(
    function: str,
    operands: tuple[Any, ...],
    out: Any,
    shape: Shape,
    dtypes: tuple[str, ...],
    *numbers: int,
) -> Any:
    """The result has the first of `dtypes`, unless `out` has another of them."""
    if out is not None:
        if (dtype := _checked_dtype(function, "out", out)) not in dtypes:
            allowed = " or ".join(dict.fromkeys(dtypes))
            raise TypeError(f"{function}: 'out' must hold {allowed}, not {dtype}")
        if out.shape != shape:
            raise ValueError(f"{function}: 'out' must have shape {shape}, not {tuple(out.shape)}")
    op, dense = _op(function), [_library(array).dense(array) for array in operands]
    if out is None:
        result = _library(operands[0]).empty(operands[0], shape, dtypes[0])
        op(result, *dense, *numbers)
        return result
    op(result := _library(out).dense(out), *dense, *numbers)
    if result is not out:
        out[...] = result
    _library(out).note_written(out)
    return out


def _library(array: object) -> Library:
    library = library_of(array)
    assert library
    return library


@cache
def _op(name: str) -> Any:
    require_gpu(name)
    return getattr(_module(), name)


@cache
def _module() -> KernelModule:
    archs = dict.fromkeys(f"sm_{gpu.capability}" for gpu in query_driver().gpus)
    return load_alone(Path(__file__).with_name("ops.mojo"), list(archs))
