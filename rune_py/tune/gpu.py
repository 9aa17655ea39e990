"""One sample's arguments on the GPU: their memory, and running and timing ops on them.

cuda-python copies, allocates and synchronizes. Ops are launched and timed through MAX.
"""

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from rune_py._errors import GpuError
from rune_py.calling import DEFAULT_STREAM, OWN_STREAM, Array, Call, Entry
from rune_py.device import call_cuda
from rune_py.tune.elements import Values

# A lower bound on one flush of the L2 cache, which takes about 35 us on an H100.
_FLUSH_NS = 15_000
_MAX_FLUSHES = 100


@contextmanager
def on_gpu(entry: Entry, values: Sequence[object]) -> Iterator["Sample"]:
    """Check the arguments as a call would, and keep device copies of the NumPy arrays."""
    call = Call(entry.declaration.name, entry.arguments, values, entry.support, None)
    call.open()
    call.pass_stream_to_producers(DEFAULT_STREAM)
    with (
        call.on_device(OWN_STREAM, copy_back=False) as device_values,
        closing(PrimaryContext(call.device)) as context,
    ):
        slots = zip(entry.declaration.arguments, values, strict=True)
        names = [
            slot.name
            for slot, value in slots
            if slot.is_array and not isinstance(value, Integral | None)
        ]
        arrays = dict(zip(names, (v for v in device_values if isinstance(v, Array)), strict=True))
        yield Sample(context, call, device_values, arrays)


class PrimaryContext:
    """A GPU's primary context, which MAX and the array libraries use too.

    It is current only during each method, so a sample or a reference may change the device.
    """

    def __init__(self, ordinal: int) -> None:
        device = call_cuda(cuda.cuDeviceGet, ordinal)
        self._handle = call_cuda(cuda.cuDevicePrimaryCtxRetain, device)
        self._cleanup = ExitStack()
        self._cleanup.callback(cuda.cuDevicePrimaryCtxRelease, device)

    def close(self) -> None:
        """Free what `allocate` returned, and release the context."""
        self._cleanup.close()

    def synchronize(self) -> None:
        """Wait for every stream. After a kernel has faulted, this always raises a GpuError."""
        self._call(cuda.cuCtxSynchronize)

    def allocate(self, size: int) -> int:
        pointer = self._call(cuda.cuMemAlloc, size)
        self._cleanup.callback(self._call, cuda.cuMemFree, pointer)
        return int(pointer)

    def read(self, addresses: range) -> Values:
        memory = np.empty(len(addresses), np.uint8)
        if memory.size:
            self._call(cuda.cuMemcpyDtoH, memory.ctypes.data, addresses.start, memory.size)
        return memory

    def write(self, address: int, memory: Values) -> None:
        if memory.size:
            self._call(cuda.cuMemcpyHtoD, address, memory.ctypes.data, memory.size)
            # A copy from pageable memory returns once it is staged, and MAX's stream is not
            # ordered after the default stream.
            self.synchronize()

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        call_cuda(cuda.cuCtxPushCurrent, self._handle)
        try:
            return call_cuda(function, *arguments)
        finally:
            cuda.cuCtxPopCurrent()


class Sample:
    """Ops run on MAX's own stream. Each method returns with the GPU idle."""

    def __init__(
        self, context: PrimaryContext, call: Call, values: Sequence[Any], arrays: dict[str, Array]
    ) -> None:
        self.arrays = arrays
        self._context, self._call, self._values = context, call, values
        self._backups: dict[str, int] = {}

    def wait(self) -> None:
        self._context.synchronize()

    def has_faulted(self) -> bool:
        try:
            self.wait()
        except GpuError:
            return True
        return False

    def read(self, name: str) -> Values:
        """Return the bytes of an array's extent."""
        return self._context.read(self.arrays[name].extent)

    def write(self, name: str, memory: Values) -> None:
        self._context.write(self.arrays[name].extent.start, memory)

    def run(self, entry: Entry) -> object:
        result = entry.run(self._call, self._values, None, OWN_STREAM)
        self._wait_for_op()
        return result

    def time(
        self, entry: Entry, restored: dict[str, Values], repeat: Callable[[Callable[[], int]], None]
    ) -> None:
        """Give `repeat` a function that times one call, in nanoseconds, with a cold L2 cache.

        Before each call, the arrays in `restored` are reset to those bytes.
        """
        copies = self._back_up(restored)
        table = (ctypes.c_int64 * (3 * len(copies)))(*(n for copy in copies for n in copy))
        flushes = self._flushes_to_hide_launch(entry, restored)

        def measure(launch: int, frame: int, _: object) -> None:
            def once() -> int:
                elapsed = ctypes.c_int64()
                settings = (table, len(copies), flushes, ctypes.byref(elapsed))
                self._call.support_call("rune_time_once", launch, frame, *settings)
                return elapsed.value

            repeat(once)

        entry.run(self._call, self._values, None, OWN_STREAM, measure)
        self._wait_for_op()

    def _wait_for_op(self) -> None:
        """Waiting through MAX lets it release the buffers that the op took from its context."""
        self._call.support_call("rune_synchronize", OWN_STREAM)
        self.wait()

    def _flushes_to_hide_launch(self, entry: Entry, restored: dict[str, Values]) -> int:
        """The GPU must stay busy for as long as the host takes to enqueue the op."""
        for name, memory in restored.items():
            self.write(name, memory)
        start = time.perf_counter_ns()
        entry.run(self._call, self._values, None, OWN_STREAM)
        return min(_MAX_FLUSHES, 2 + (time.perf_counter_ns() - start) // _FLUSH_NS)

    def _back_up(self, restored: dict[str, Values]) -> list[tuple[int, int, int]]:
        """Keep the bytes on the GPU. Return support.mojo's `Copy`s that restore the arrays."""
        copies = []
        for name, memory in restored.items():
            if memory.size:
                if name not in self._backups:
                    self._backups[name] = self._context.allocate(memory.size)
                self._context.write(self._backups[name], memory)
                copies.append((self.arrays[name].extent.start, self._backups[name], memory.size))
        return copies
