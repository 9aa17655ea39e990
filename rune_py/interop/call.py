"""One call of a kernel: its checked arguments, its device and its stream."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rune_py.device import device_of_address, query_driver
from rune_py.interop import native, streams
from rune_py.interop.arrays import Array, export
from rune_py.interop.host_arrays import DeviceCopies
from rune_py.interop.signature import Argument, check_argument, naming, whole_number


class Call:
    """Making one checks everything that can be checked with no GPU, and then finds the GPU."""

    def __init__(
        self,
        kernel: str,
        arguments: Sequence[Argument],
        values: Sequence[object],
        support: native.Support,
        device: object,
    ) -> None:
        self._kernel, self._support = kernel, support
        self._checked: list[tuple[Argument, Array | int]] = [
            (
                wanted,
                naming(kernel, wanted.name, check_argument, wanted, value, support.read_dlpack),
            )
            for wanted, value in zip(arguments, values, strict=True)
        ]
        arrays = [(wanted, got) for wanted, got in self._checked if isinstance(got, Array)]
        self._on_gpu = {wanted.name: array for wanted, array in arrays if array.host is None}
        self._on_host = {wanted: array for wanted, array in arrays if array.host is not None}
        self.device = self._find_device(device)
        self.context = support.context(self.device)

    def choose_stream(self) -> int:
        """The first array library's current stream."""
        if not self._on_gpu:
            return streams.OWN_STREAM
        return next((a.stream for a in self._on_gpu.values() if a.stream), streams.DEFAULT_STREAM)

    def order_after_producers(self, stream: int) -> None:
        """Make `stream` wait for the work that the arrays' libraries have queued elsewhere."""
        for earlier in {array.stream for array in self._on_gpu.values()} - {0, stream}:
            native.call(self._support.library.rune_order_after, self.context, stream, earlier)

    def tell_exporters(self, stream: int) -> None:
        """Libraries that name no stream of their own order their work when told ours."""
        for name, array in self._on_gpu.items():
            if array.exporter is not None:
                array.keep_alive = naming(self._kernel, name, export, array.exporter, stream)

    def order_before_consumers(self, stream: int) -> None:
        """Keep the arrays' libraries from reading or reusing them until `stream` has caught up."""
        library, arrays = self._support.library, self._on_gpu.values()
        for later in {array.stream for array in arrays} - {0, stream}:
            native.call(library.rune_order_after, self.context, later, stream)
        # A library that names no stream cannot be made to wait, so the caller does.
        if any(array.exporter is not None for array in arrays):
            native.call(library.rune_synchronize, self.context, stream)

    @contextmanager
    def words(self, geometry: list[int], stream: int, *, copy_back: bool) -> Iterator[Any]:
        """Yield the launch's words, while the NumPy arrays among them are on the device."""
        copies = DeviceCopies(self._support, self.context)
        with copies.holding(list(self._on_host.values())):
            words = list(geometry)
            for wanted, got in self._checked:
                if isinstance(got, int):
                    words.append(got)
                    continue
                words.append(got.address if got.host is None else copies.address(got))
                words += (*got.shape, *got.strides) if wanted.kind == "tensor" else ()
            yield (ctypes.c_int64 * len(words))(*words)
            # With no GPU array, the caller has no stream to wait on, or to get an error from.
            if self._on_host or stream == streams.OWN_STREAM:
                native.call(self._support.library.rune_synchronize, self.context, stream)
            if copy_back:
                copies.copy_back([got for wanted, got in self._on_host.items() if wanted.writable])

    def _find_device(self, named: object) -> int:
        places = (
            {"device": whole_number("device", named, 0, 2**31 - 1)} if named is not None else {}
        )
        places |= {name: a.device for name, a in self._on_gpu.items() if a.device is not None}
        self._require_one_device(places)
        native.require_gpu(self._kernel)
        for name, array in self._on_gpu.items():
            if array.device is None and array.span:
                device = device_of_address(array.address)
                if device is None:
                    raise ValueError(f"{self._kernel}: argument {name!r} is not in GPU memory")
                places[name] = device
        self._require_one_device(places)
        device, count = next(iter(places.values()), 0), len(query_driver().gpus)
        if device >= count:
            raise ValueError(
                f"{self._kernel}: {next(iter(places))!r} names GPU {device}, of {count}"
            )
        return device

    def _require_one_device(self, places: dict[str, int]) -> None:
        first = next(iter(places), "")
        for name, device in places.items():
            if device != places[first]:
                raise ValueError(
                    f"{self._kernel}: argument {name!r} is on GPU {device}, "
                    f"but {first!r} is on GPU {places[first]}"
                )
