"""The slow path of one call: checking its arguments, and choosing its device and stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from .._cuda.driver import device_of_address, query_libcuda
from . import native, streams
from .array_libraries import Allocate, increment_versions
from .arrays import Array, export, read_capsule, require_own_memory
from .host_arrays import DeviceCopies
from .signature import (
    Argument,
    Value,
    check_argument,
    checked_int,
    expand_lists,
    with_argument_name,
)


class Call:
    """The constructor makes every check that needs no GPU. `open` then finds the device."""

    device: int

    def __init__(
        self,
        name: str,
        arguments: Sequence[Argument],
        values: Sequence[object],
        support: native.Support,
        device: object,
    ) -> None:
        self._name, self._support = name, support
        self._checked: list[tuple[Argument, Value]] = []
        self._written: list[object] = []
        for argument, value in expand_lists(name, arguments, values):
            with with_argument_name(name, argument.name):
                checked = check_argument(argument, value, support.read_dlpack)
                if argument.writable and isinstance(checked[0], Array):
                    require_own_memory(value, checked[0], support.read_dlpack)
                    self._written.append(value)
            self._checked += [(argument, each) for each in checked]
        arrays = [
            (argument, value) for argument, value in self._checked if isinstance(value, Array)
        ]
        self._on_gpu = {argument.name: array for argument, array in arrays if array.host is None}
        self._on_host = {array: argument for argument, array in arrays if array.host is not None}
        self._devices = (
            {} if device is None else {"device": checked_int("device", device, 0, 2**31 - 1)}
        )
        self._devices |= {n: a.device for n, a in self._on_gpu.items() if a.device is not None}
        self._require_one_device(self._devices)

    @property
    def values(self) -> list[Value]:
        return [value for _, value in self._checked]

    def open(self) -> None:
        self.device = self._find_device()

    @cached_property
    def context(self) -> int:
        """MAX's context, created late so that a GPU with no build is refused before MAX starts."""
        return self._support.context(self.device)

    @property
    def allocator(self) -> Allocate | None:
        return next((array.allocate for array in self._on_gpu.values() if array.allocate), None)

    def support_call(self, name: str, *arguments: object) -> None:
        """Call a function of support.mojo on this call's GPU."""
        native.call(self._support.library[name], self.context, *arguments)

    def choose_stream(self) -> int:
        """The current stream of the first GPU array's library, or MAX's own with no GPU array."""
        if not self._on_gpu:
            return streams.OWN_STREAM
        return next((a.stream for a in self._on_gpu.values() if a.stream), streams.DEFAULT_STREAM)

    def order_after_producers(self, stream: int) -> None:
        """Make `stream` wait for the work that the arrays' libraries have queued elsewhere."""
        for earlier in {array.stream for array in self._on_gpu.values()} - {0, stream}:
            native.call(self._support.library.rune_order_after, self.context, stream, earlier)

    def pass_stream_to_producers(self, stream: int) -> None:
        """A DLPack producer with no current stream synchronizes with the one that it is given."""
        for name, array in self._on_gpu.items():
            with with_argument_name(self._name, name):
                if array.producer is not None and array.capsule is None:
                    export(array.producer, stream)
                elif array.producer is not None:
                    # If the producer exports copies, only this export is ordered before `stream`.
                    ready = read_capsule(array.producer, stream, self._support.read_dlpack)
                    if (ready.shape, ready.strides) != (array.shape, array.strides):
                        raise ValueError("gives another layout each time that it is shared")
                    array.address, array.capsule = ready.address, ready.capsule

    def order_before_consumers(self, stream: int) -> None:
        """Make the arrays' own streams wait for `stream`, before they read or reuse the memory."""
        library, arrays = self._support.library, self._on_gpu.values()
        for later in {array.stream for array in arrays} - {0, stream}:
            native.call(library.rune_order_after, self.context, later, stream)
        # A producer with no current stream cannot be made to wait, so the host waits.
        if any(array.producer is not None for array in arrays):
            native.call(library.rune_synchronize, self.context, stream)

    @contextmanager
    def on_device(self, stream: int, *, copy_back: bool) -> Iterator[list[Value]]:
        """Yield the call's values, while the NumPy arrays among them have copies on the device."""
        copies = DeviceCopies(self._support, self.context, self._on_host)
        with copies.uploaded():
            try:
                yield [
                    copies.view(value)
                    if isinstance(value, Array) and value.host is not None
                    else value
                    for _, value in self._checked
                ]
            finally:
                increment_versions(self._written)
                # With no GPU array, the caller has no stream to wait on, or to get an error from.
                if self._on_host or stream == streams.OWN_STREAM:
                    native.call(self._support.library.rune_synchronize, self.context, stream)
            if copy_back:
                copies.copy_back(
                    [value for value, argument in self._on_host.items() if argument.writable]
                )

    def _find_device(self) -> int:
        devices = self._devices
        native.require_gpu(self._name)
        for name, array in self._on_gpu.items():
            if array.device is None and not array.is_empty:
                device = device_of_address(array.address)
                if device is None:
                    raise ValueError(f"{self._name}: argument {name!r} is not in GPU memory")
                devices[name] = device
        self._require_one_device(devices)
        device, count = next(iter(devices.values()), 0), len(query_libcuda().gpus)
        if device >= count:
            raise ValueError(
                f"{self._name}: {next(iter(devices))!r} names GPU {device}, of {count}"
            )
        return device

    def _require_one_device(self, devices: dict[str, int]) -> None:
        first = next(iter(devices), "")
        for name, device in devices.items():
            if device != devices[first]:
                raise ValueError(
                    f"{self._name}: argument {name!r} is on GPU {device}, "
                    f"but {first!r} is on GPU {devices[first]}"
                )
