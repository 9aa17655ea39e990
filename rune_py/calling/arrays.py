"""Reading an array's address, dtype, layout, device and stream. No array library is imported."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import BuiltinFunctionType
from typing import Any

from . import array_libraries, streams
from .dtypes import BY_DLPACK, BY_TYPESTR, DTYPES

# DLPack's device types for CUDA memory and CUDA managed memory.
_CUDA_DEVICE_TYPES = (2, 13)
# DLPack's flags.
_READ_ONLY, _IS_COPIED = 1, 2


@dataclass(slots=True, eq=False)
class Array:
    """A non-owning view of a caller's array.

    `strides` are in elements. `device` is None if only the driver can tell. `stream` is the current
    stream of the array's library, or 0 if the library has none; `producer` is then the object whose
    `__dlpack__` must be given the launch stream. `host` is the NumPy array, if it is one.
    `allocate` gives scratch memory from the array's library. `capsule` keeps a DLPack export alive,
    and `is_copy` is that export's flag.
    """

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read_only: bool
    host: Any = None
    device: int | None = None
    stream: int = 0
    producer: Any = None
    capsule: object = None
    allocate: array_libraries.Allocate | None = None
    is_copy: bool = False

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def extent(self) -> range:
        """The addresses from its lowest byte to its highest."""
        if self.is_empty:
            return range(self.address, self.address)
        itemsize = DTYPES[self.dtype].size
        start, stop = self.address, self.address + itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                start += (size - 1) * stride * itemsize
            else:
                stop += (size - 1) * stride * itemsize
        return range(start, stop)

    @property
    def has_dense_rows(self) -> bool:
        """Whether a row-major layout can describe it. bridge.c has the same test."""
        return not self.shape or self.is_empty or 1 in (self.shape[-1], self.strides[-1])


def read_array(value: Any, read_dlpack: Callable[[object], Any]) -> Array:
    """Describe `value`. An error's message is written to follow the argument's name."""
    if isinstance(value, Array):
        return value
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        if (masked := sys.modules.get("numpy.ma")) and masked.is_masked(value):
            raise ValueError("has a mask, which a kernel would not see")
        dtype = value.dtype.name if value.dtype.isnative else str(value.dtype)
        address, read_only = value.ctypes.data, not value.flags.writeable
        strides = _in_elements(value.shape, value.strides, value.itemsize)
        return Array(address, dtype, value.shape, strides, read_only, host=value)
    _require_values_in_memory(value)
    with _export_errors():
        array = _read_gpu_array(value, read_dlpack)
    if not array.is_empty and not array.address:
        raise ValueError("has no memory of its own; pass a plain array with its values")
    if not array.stream and hasattr(value, "__dlpack__"):
        array.producer = value
    array.allocate = array_libraries.allocator_of(value)
    return array


def _read_gpu_array(value: Any, read_dlpack: Callable[[object], Any]) -> Array:
    if described := read_dlpack(value):
        array_libraries.register_exchange_type(value)
        return _from_dlpack(described, None)
    if (cupy := sys.modules.get("cupy")) and type(value) is cupy.ndarray:
        return _from_cupy(value)
    value = _detached(value)
    device = (
        _device_ordinal(*value.__dlpack_device__()) if hasattr(value, "__dlpack_device__") else None
    )
    interface = _cuda_interface(value)
    if interface and (interface["typestr"] in BY_TYPESTR or device is None):
        return _from_interface(value, interface, device)
    if device is None:
        raise TypeError(f"must be a NumPy array or a GPU array, not {type(value).__name__}")
    stream = streams.library_stream(value, interface)
    array = read_capsule(value, stream or streams.DEFAULT_STREAM, read_dlpack)
    array.stream = stream
    return array


def _detached(value: Any) -> Any:
    """`__dlpack__` and `__cuda_array_interface__` refuse a tensor that requires a gradient."""
    return value.detach() if array_libraries.is_tensor(value) else value


def read_capsule(
    value: Any, stream: int, read_dlpack: Callable[[object], Any], *, copy: bool | None = None
) -> Array:
    """Export through DLPack. The producer makes `stream` wait for the array's pending writes."""
    capsule = export(_detached(value), stream, copy)
    if not (described := read_dlpack(capsule)):
        raise ValueError("gives a version of DLPack that Rune does not know")
    return _from_dlpack(described, capsule)


def require_own_memory(value: Any, array: Array, read_dlpack: Callable[[object], Any]) -> None:
    """Refuse a capsule that holds a copy. An unflagged copy has another address in each export."""
    if array.capsule is None or array.is_empty:
        return
    again = read_capsule(value, array.stream or streams.DEFAULT_STREAM, read_dlpack, copy=False)
    if array.is_copy or again.is_copy or again.address != array.address:
        raise ValueError("gives a copy through DLPack, so what the kernel wrote would be lost")


def _require_values_in_memory(value: Any) -> None:
    """PyTorch exports a wrapper subclass or a negated view, whose memory is not its values."""
    kind = type(value)
    if not isinstance(getattr(kind, "__torch_dispatch__", len), BuiltinFunctionType):
        local = ", such as its `to_local()`" if hasattr(kind, "to_local") else ""
        raise TypeError(
            f"is a {kind.__name__}, whose values are not simply its memory; "
            f"pass a plain tensor{local}"
        )
    if hasattr(kind, "is_neg") and value.is_neg():
        raise ValueError("is negated lazily, so its memory has the wrong sign; use resolve_neg()")


def export(value: Any, stream: int, copy: bool | None = None) -> object:
    """Ask for a DLPack capsule, with as many of the protocol's keywords as the library takes."""
    versioned = {"max_version": (1, 3)}
    with _export_errors():
        for keywords in [versioned | {"copy": copy}] * (copy is not None) + [versioned]:
            with suppress(TypeError):
                return value.__dlpack__(stream=stream, **keywords)
        return value.__dlpack__(stream=stream)


@contextmanager
def _export_errors() -> Iterator[None]:
    try:
        yield
    except (BufferError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot be shared: {reason}") from error


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _cuda_interface(value: object) -> dict[str, Any] | None:
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except (KeyError, RuntimeError, TypeError):
        return None


def _device_ordinal(device_type: int, device: int) -> int:
    if device_type not in _CUDA_DEVICE_TYPES:
        raise ValueError("is not on an NVIDIA GPU; move it to one, or pass a NumPy array")
    return device


def _from_dlpack(described: tuple[Any, ...], capsule: object) -> Array:
    address, device_type, device, code, shape, strides, flags, stream = described
    dtype = BY_DLPACK.get(code, f"DLPack type {code & 0xFF} of {code >> 8 & 0xFF} bits")
    strides = dense_strides(shape) if strides is None else strides
    device = _device_ordinal(device_type, device)
    array = Array(address, dtype, shape, strides, bool(flags & _READ_ONLY), None, device, stream)
    array.capsule, array.is_copy = capsule, bool(flags & _IS_COPIED)
    return array


def _from_cupy(value: Any) -> Array:
    array_libraries.register_cupy_type(value)
    strides = _in_elements(value.shape, value.strides, value.itemsize)
    place = (value.data.device_id, streams.library_stream(value, None))
    return Array(value.data.ptr, value.dtype.name, value.shape, strides, False, None, *place)


def _from_interface(value: object, interface: dict[str, Any], device: int | None) -> Array:
    if interface.get("mask") is not None:
        raise ValueError("has a mask, which a kernel would not see")
    typestr, shape, (address, read_only) = (interface[key] for key in ("typestr", "shape", "data"))
    strides = _in_elements(shape, interface.get("strides"), int(typestr[2:].partition("[")[0]))
    stream = streams.library_stream(value, interface)
    dtype = BY_TYPESTR.get(typestr, typestr)
    return Array(address, dtype, tuple(shape), strides, read_only, None, device, stream)


def _in_elements(shape: Sequence[int], strides: Sequence[int] | None, size: int) -> tuple[int, ...]:
    if strides is None or size == 0:
        return dense_strides(shape)
    if any(stride % size for stride in strides):
        raise ValueError(f"has strides of {tuple(strides)} bytes, which are not whole elements")
    return tuple(stride // size for stride in strides)
