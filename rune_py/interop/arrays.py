"""Reading where an array is, and how it is laid out. No array library is imported."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rune_py.interop import streams
from rune_py.interop.dtypes import BY_DLPACK, BY_TYPESTR

# DLPack's device types for CUDA memory and CUDA managed memory.
_GPU_MEMORY = (2, 13)


@dataclass(slots=True)
class Array:
    """A view of someone else's array.

    `strides` are in elements. `device` is None if only the driver can tell, and `stream` is the one
    that its library is using, or 0. `exporter` is set if its library wants to be told ours.
    """

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read_only: bool
    on_host: bool = False
    device: int | None = None
    stream: int = 0
    exporter: Any = None
    keep_alive: object = None

    @property
    def span(self) -> int:
        """How many elements lie from its first to its last."""
        reach = sum(
            (size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return reach + 1 if all(self.shape) else 0


def read_array(value: Any, read_dlpack: Callable[[object], Any]) -> Array:
    """Raise TypeError or ValueError, with a message that follows the argument's name."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        dtype = value.dtype.name if value.dtype.isnative else str(value.dtype)
        address, read_only = value.ctypes.data, not value.flags.writeable
        strides = _in_elements(value.shape, value.strides, value.itemsize)
        return Array(address, dtype, value.shape, strides, read_only, on_host=True)
    try:
        described = read_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"cannot be shared: {str(error).splitlines()[0]}") from error
    if described:
        return _from_dlpack(described, None)
    device = (
        _gpu_number(*value.__dlpack_device__()) if hasattr(value, "__dlpack_device__") else None
    )
    interface = _cuda_interface(value)
    if interface and (interface["typestr"] in BY_TYPESTR or device is None):
        return _from_interface(value, interface, device)
    if device is None:
        raise TypeError(f"must be a NumPy array or a GPU array, not {type(value).__name__}")
    capsule = export(value, streams.NO_STREAM)
    array = _from_dlpack(read_dlpack(capsule), capsule)
    array.exporter, array.stream = value, streams.library_stream(value, interface)
    return array


def export(value: Any, stream: int) -> object:
    """Ask for a DLPack capsule. The library makes `stream` wait for the array's contents."""
    try:
        try:
            return value.__dlpack__(stream=stream, max_version=(1, 3))
        except TypeError:
            return value.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"cannot be shared: {error}") from error


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _cuda_interface(value: object) -> dict[str, Any] | None:
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except (KeyError, RuntimeError, TypeError):
        return None


def _gpu_number(device_type: int, device: int) -> int:
    if device_type not in _GPU_MEMORY:
        raise ValueError("is not on an NVIDIA GPU; move it to one, or pass a NumPy array")
    return device


def _from_dlpack(described: tuple[Any, ...], capsule: object) -> Array:
    address, device_type, device, code, shape, strides, read_only, stream = described
    dtype = BY_DLPACK.get(code, f"DLPack type {code & 0xFF} of {code >> 8 & 0xFF} bits")
    strides = dense_strides(shape) if strides is None else strides
    device = _gpu_number(device_type, device)
    return Array(address, dtype, shape, strides, read_only, False, device, stream, None, capsule)


def _from_interface(value: object, interface: dict[str, Any], device: int | None) -> Array:
    if interface.get("mask") is not None:
        raise ValueError("has a mask, which a kernel would not see")
    typestr, shape, (address, read_only) = (interface[key] for key in ("typestr", "shape", "data"))
    strides = _in_elements(shape, interface.get("strides"), int(typestr[2:].partition("[")[0]))
    stream = streams.library_stream(value, interface)
    dtype = BY_TYPESTR.get(typestr, typestr)
    return Array(address, dtype, tuple(shape), strides, read_only, False, device, stream)


def _in_elements(shape: Sequence[int], strides: Sequence[int] | None, size: int) -> tuple[int, ...]:
    if strides is None or size == 0:
        return dense_strides(shape)
    if any(stride % size for stride in strides):
        raise ValueError(f"has strides of {tuple(strides)} bytes, which are not whole elements")
    return tuple(stride // size for stride in strides)


def cupy_capsules(values: tuple[Any, ...]) -> tuple[tuple[object, ...], int] | None:
    """Swap CuPy's arrays for capsules, which fastcall.c reads, and name CuPy's current stream.

    CuPy has no C exchange API, and its arrays are never read-only.
    """
    ndarray = getattr(sys.modules.get("cupy"), "ndarray", None)
    first = next((value for value in values if type(value) is ndarray), None)
    if first is None:
        return None
    try:
        swapped = [
            v.__dlpack__(stream=streams.NO_STREAM) if type(v) is ndarray else v for v in values
        ]
    except (BufferError, RuntimeError, TypeError):
        return None
    return tuple(swapped), streams.library_stream(first, None)
