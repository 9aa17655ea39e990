"""Allocating and copying arrays in the caller's own library. No array library is imported."""

import sys
from functools import cache
from typing import Any

Shape = tuple[int, ...]
# An array's shape, its strides in elements, and its dtype.
Layout = tuple[Shape, Shape, object]


class NumPyBackend:
    """The array operations that `kernels` needs. CuPy and PyTorch override a few."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        return self._module.empty(shape, dtype)

    def dense(self, array: Any) -> Any:
        """Return the array itself if it is contiguous, and else a copy that is."""
        return array if array.flags.c_contiguous else array.copy("C")

    def strided(self, array: Any) -> Any:
        """Return the array itself if an op can take it with its strides, and else a copy."""
        return array if array.flags.f_contiguous else self.dense(array)

    def strides(self, array: Any) -> Shape:
        """The strides in elements."""
        return tuple(stride // array.itemsize for stride in array.strides)

    def layout(self, array: Any) -> Layout:
        return array.shape, self.strides(array), array.dtype

    def is_plain(self, array: Any) -> bool:
        """Whether an op can take it as it is."""
        return self.strided(array) is array

    def broadcast(self, array: Any, shape: Shape) -> Any:
        return self._module.broadcast_to(array, shape)

    def needs_gradient(self, array: Any) -> bool:
        return False

    def increment_version(self, array: Any) -> None:
        pass


class _CuPyBackend(NumPyBackend):
    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        with like.device:
            return super().empty(like, shape, dtype)

    def dense(self, array: Any) -> Any:
        return array if array.flags.c_contiguous else self._copy(array)

    def strided(self, array: Any) -> Any:
        return array

    def _copy(self, array: Any) -> Any:
        with array.device:
            return array.copy("C")


class _TorchBackend(NumPyBackend):
    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        return like.new_empty(shape, dtype=getattr(self._module, dtype))

    def dense(self, array: Any) -> Any:
        return array.resolve_neg().contiguous()

    def strided(self, array: Any) -> Any:
        return array.resolve_neg() if array.is_neg() else array

    def strides(self, array: Any) -> Shape:
        strides: Shape = array.stride()
        return strides

    def layout(self, array: Any) -> Layout:
        return array.shape, array.stride(), array.dtype

    def is_plain(self, array: Any) -> bool:
        return not (array.is_neg() or (array.requires_grad and self._module.is_grad_enabled()))

    def needs_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad and self._module.is_grad_enabled())

    def increment_version(self, array: Any) -> None:
        """Bump the version counter, so that autograd detects an overwritten saved tensor."""
        self._module.autograd.graph.increment_version(array)


_BACKENDS = {
    "numpy": ("ndarray", NumPyBackend),
    "cupy": ("ndarray", _CuPyBackend),
    "torch": ("Tensor", _TorchBackend),
}


def find_backend(array: object) -> NumPyBackend | None:
    kind: type = type(array)
    return _backend_of_type(kind)


@cache
def _backend_of_type(kind: type) -> NumPyBackend | None:
    for name, (array_type, library) in _BACKENDS.items():
        if (module := sys.modules.get(name)) and issubclass(kind, getattr(module, array_type)):
            return library(module)
    return None


@cache
def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
