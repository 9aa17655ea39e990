"""A compiled kernel that Python can call."""

import ctypes
import json
import struct
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rune_py.device import query_driver
from rune_py.interop import native, streams
from rune_py.interop.arrays import cupy_capsules
from rune_py.interop.call import Call
from rune_py.interop.declarations import Declaration
from rune_py.interop.signature import geometry_words, order_arguments, read_arguments, whole_number
from rune_py.target import Architecture

Sizes = int | tuple[int, ...]

# The size of fastcall.c's table.
_FAST_DEVICES = 16
_lock = threading.Lock()
# A kernel is loaded once on a device, however often it is unpickled.
_opened: dict[tuple[ctypes.CDLL, int], int] = {}


@dataclass(frozen=True)
class Measurement:
    """The `Measurement` of `rune.gpu`, field for field. Times are nanoseconds a launch."""

    median_ns: float
    min_ns: float
    max_ns: float
    spread: float
    noise: float
    gb_per_s: float
    tflop_per_s: float
    samples: tuple[float, ...] = field(repr=False)


class Kernel:
    """Call it with the kernel's arguments, a `grid` and a `block`. `load` makes these.

    Its pickle holds its code and runtime, so a worker needs neither the source nor a toolchain.
    """

    def __init__(
        self, declaration: Declaration, builds: Mapping[str, bytes], runtime: native.Runtime
    ) -> None:
        self._declaration, self._builds, self._runtime = declaration, builds, runtime
        self.__name__, self.__doc__ = declaration.name, declaration.summary
        self._support = runtime.support
        description = ctypes.create_string_buffer(1 << 16)
        any_build = native.load_library(next(iter(builds.values())))
        any_build.rune_describe(description, ctypes.c_int64(len(description)))
        self._arguments = read_arguments(declaration, json.loads(description.value))
        self._loaded: dict[int, tuple[Any, int]] = {}
        self._launch_quickly = self._support.launch
        self._plan = self._write_plan()

    def __repr__(self) -> str:
        return f"<Mojo kernel {self._declaration}>"

    def __reduce__(self) -> tuple[type["Kernel"], tuple[object, ...]]:
        return Kernel, (self._declaration, self._builds, self._runtime)

    def __call__(
        self,
        /,
        *args: object,
        grid: Sizes,
        block: Sizes,
        shared_mem_bytes: int = 0,
        stream: object = None,
        device: int | None = None,
        **named: object,
    ) -> None:
        """Launch the kernel.

        With GPU arrays alone it returns at once, having queued the kernel on `stream`, or else on
        their library's current stream. With NumPy arrays it waits, and copies back those that the
        kernel may write. `device` chooses the GPU when no array does.
        """
        handle = 0 if stream is None else streams.stream_handle(stream)
        if not named and device is None:
            quickly, plan = self._launch_quickly, self._plan
            if quickly(plan, args, grid, block, shared_mem_bytes, handle):
                return
            cupy = cupy_capsules(args)
            if cupy and quickly(plan, cupy[0], grid, block, shared_mem_bytes, handle or cupy[1]):
                return
        geometry = geometry_words(grid, block, shared_mem_bytes)
        call = self._check(args, named, device)
        launch, opened = self._load(call)
        chosen = handle or call.choose_stream()
        if not handle:
            call.order_after_producers(chosen)
        call.tell_exporters(chosen)
        with call.words(geometry, chosen, copy_back=True) as words:
            native.call(launch, opened, chosen, words)
        if not handle:
            call.order_before_consumers(chosen)

    def bench(
        self,
        /,
        *args: object,
        grid: Sizes,
        block: Sizes,
        shared_mem_bytes: int = 0,
        device: int | None = None,
        bytes: int = 0,
        flops: int = 0,
        cold_l2: bool = False,
        max_noise: float = 0.002,
        max_seconds: float = 2,
        **named: object,
    ) -> Measurement:
        """Time the kernel with `measure_kernel` of `rune.gpu`, whose options these are.

        It runs many times. NumPy arrays are copied in once, untimed, and are left unchanged.
        """
        geometry = geometry_words(grid, block, shared_mem_bytes)
        work = [
            whole_number(name, n, 0, 2**63 - 1) for name, n in (("bytes", bytes), ("flops", flops))
        ]
        if not (max_noise >= 0 and max_seconds >= 0):
            raise ValueError("'max_noise' and 'max_seconds' cannot be negative")
        call = self._check(args, named, device)
        launch, opened = self._load(call)
        call.order_after_producers(streams.OWN_STREAM)
        call.tell_exporters(streams.DEFAULT_STREAM)
        native.call(self._support.library.rune_synchronize, call.context, streams.DEFAULT_STREAM)
        numbers: list[float] = []
        receive = ctypes.CFUNCTYPE(None, ctypes.c_double)(numbers.append)
        settings = (
            *work,
            int(bool(cold_l2)),
            ctypes.c_double(max_noise),
            ctypes.c_double(max_seconds),
        )
        with call.words(geometry, streams.OWN_STREAM, copy_back=False) as words:
            measure = self._support.library.rune_measure
            native.call(measure, call.context, launch, opened, words, *settings, receive)
        median, shortest, longest, spread, noise, gb_per_s, tflop_per_s, *samples = numbers
        return Measurement(
            median, shortest, longest, spread, noise, gb_per_s, tflop_per_s, tuple(samples)
        )

    def _check(self, args: tuple[object, ...], named: dict[str, object], device: object) -> Call:
        values = order_arguments(self._declaration, args, named)
        return Call(self.__name__, self._arguments, values, self._support, device)

    def _load(self, call: Call) -> tuple[Any, int]:
        """Return the launch function and the kernel's handle on the call's device."""
        if call.device not in self._loaded:
            with _lock:
                library = native.load_library(self._build_for(call.device))
                if (library, call.context) not in _opened:
                    handle = ctypes.c_int64()
                    native.call(library.rune_open, call.context, ctypes.byref(handle))
                    _opened[library, call.context] = handle.value
                self._loaded[call.device] = library.rune_launch, _opened[library, call.context]
                self._plan = self._write_plan()
        return self._loaded[call.device]

    def _build_for(self, device: int) -> bytes:
        gpu = query_driver().gpus[device]
        fitting = [t for t in map(Architecture.parse, self._builds) if t.runs_on(gpu.capability)]
        if not fitting:
            raise native.GpuError(
                f"{self.__name__} was built for {', '.join(self._builds)}, which {gpu} cannot run",
                f"Add sm_{gpu.capability} to `arch`, or to --arch for a bundle.",
            )
        return self._builds[str(max(fitting))]

    def _write_plan(self) -> bytes:
        """Write the `Plan` of fastcall.c."""
        table = [0] * (2 * _FAST_DEVICES)
        for device, (launch, opened) in self._loaded.items():
            if device < _FAST_DEVICES:
                table[2 * device : 2 * device + 2] = (
                    ctypes.cast(launch, ctypes.c_void_p).value or 0,
                    opened,
                )
        head = struct.pack(f"{len(table) + 1}q", *table, len(self._arguments))
        return head + b"".join(argument.rule() for argument in self._arguments)
