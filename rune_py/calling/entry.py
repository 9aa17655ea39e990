"""The entry point of one bound function, on each device that it runs on."""

import ctypes
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .._cuda.architecture import Architecture
from .._cuda.driver import query_libcuda
from .._errors import GpuError
from . import native
from .arrays import Array
from .call import Call
from .catalog import Build
from .declarations import Declaration
from .dtypes import DTYPES
from .launch_config import LaunchConfig
from .signature import Argument, Value, read_arguments, with_defaults
from .streams import DRY_RUN

# It is given a `Launch` of support.mojo, and the `opened` and `words` arguments to call it with.
Measure = Callable[[Any, int, Any], object]

_lock = threading.Lock()
# A kernel is loaded once on a device, however often it is unpickled.
_loaded: dict[tuple[ctypes.CDLL, str, int], int] = {}


class Entry:
    """A function that follows convention.h. `addresses` gives the `entry` that bridge.c takes."""

    def __init__(self, declaration: Declaration, build: Build) -> None:
        self.declaration, self.build = declaration, build
        self.support = build.runtime.support
        self.arguments = self._describe(self.library(None))
        self._addresses: dict[int, tuple[int, ...]] = {}

    @property
    def computed_defaults(self) -> dict[str, object]:
        return {argument.name: value for argument in self.arguments for value in argument.default}

    def library(self, device: int | None) -> ctypes.CDLL:
        """Load the library for the newest architecture that a GPU runs. For None, load any."""
        return native.load_library(self.build.libraries[self.target(device)])

    def target(self, device: int | None) -> str:
        targets = self.build.libraries
        if device is None:
            return next(iter(targets))
        gpu = query_libcuda().gpus[device]
        # With no `arch` given, `load` builds for each local GPU at the first call on it.
        if build_for := getattr(targets, "build_for", None):
            build_for(gpu.capability)
        compatible = [t for t in map(Architecture.parse, targets) if t.runs_on(gpu.capability)]
        if not compatible:
            raise GpuError(
                f"{self.declaration.name} was built for {', '.join(targets)}, "
                f"which {gpu} cannot run",
                f"It needs a build for sm_{gpu.capability}. Add that to `arch`, or to --arch for a "
                "bundle, or ask the library's authors to.",
            )
        return str(max(compatible))

    def op_address(self, device: int | None) -> int:
        return native.address_of(self.library(device)[f"__tvm_ffi_{self.build.symbol}"])

    def addresses(self, call: Call) -> tuple[int, ...]:
        if call.device not in self._addresses:
            with _lock:
                self._addresses[call.device] = self._open(call)
        return self._addresses[call.device]

    def run(
        self,
        call: Call,
        values: Sequence[Value],
        config: LaunchConfig | None,
        stream: int,
        measure: Measure | None = None,
    ) -> Any:
        """Call the function once, or hand it to `measure`, which calls it repeatedly."""
        repeat = (lambda launch, frame: measure(launch, frame, 0)) if measure else None
        return self.support.invoke(
            self.addresses(call),
            _packed(values),
            call.device,
            stream,
            call.allocator,
            config,
            repeat,
        )

    def run_dry(self, values: Sequence[Value]) -> None:
        """Run the op up to its first use of the GPU. A library from Rune 0.1.0 cannot."""
        if hasattr(self.library(None), "rune_runs_dry"):
            entry = (self.op_address(None), 0, 0)
            self.support.invoke(entry, _packed(values), 0, DRY_RUN, None, None, None)

    def _describe(self, library: ctypes.CDLL) -> tuple[Argument, ...]:
        described = _read_string(library[f"rune_describe_{self.build.symbol}"])
        arguments = read_arguments(self.declaration, json.loads(described))
        # This export exists only for computed defaults, and never in a library from Rune 0.1.0.
        if report := getattr(library, f"rune_defaults_{self.build.symbol}", None):
            with _lock:
                return with_defaults(arguments, _read_string(report).decode())
        return arguments

    def _open(self, call: Call) -> tuple[int, ...]:
        if self.declaration.is_op:
            return self.op_address(call.device), 0, 0
        library, symbol, support = self.library(call.device), self.build.symbol, self.support
        if (key := (library, symbol, call.context)) not in _loaded:
            handle = ctypes.c_int64()
            code = _read_kernel(library, symbol)
            native.call(support.library.rune_load, call.context, *code, ctypes.byref(handle))
            _loaded[key] = handle.value
        functions = (library[f"rune_kernel_{symbol}"], support.library.rune_enqueue)
        return *map(native.address_of, functions), _loaded[key]


def _packed(values: Sequence[Value]) -> tuple[object, ...]:
    return tuple(
        (v.address, DTYPES[v.dtype].dlpack, tuple(v.shape), tuple(v.strides))
        if isinstance(v, Array)
        else v
        for v in values
    )


def arguments_of(declaration: Declaration, build: Build) -> tuple[Argument, ...]:
    """Ask a library what a function takes. Raise TypeError if no caller could pass that."""
    return Entry(declaration, build).arguments


def kernel_name(library: bytes, symbol: str) -> str:
    """Ask a library what a kernel is called in its PTX. It is empty if that was not compiled."""
    return _read_kernel(native.load_library(library), symbol)[0].decode()


def _read_kernel(library: ctypes.CDLL, symbol: str) -> tuple[bytes, bytes]:
    """Return a kernel's name in its PTX, and that PTX."""
    name, _, ptx = _read_string(library[f"rune_code_{symbol}"]).partition(b"\n")
    # A mangled name that was shortened in place is padded with NULs.
    return name.rstrip(b"\0"), ptx


def _read_string(function: Any) -> bytes:
    """Call a function that writes into a buffer, and returns the length that it needs."""
    function.restype, function.argtypes = ctypes.c_int64, (ctypes.c_char_p, ctypes.c_int64)
    text = ctypes.create_string_buffer(function(ctypes.create_string_buffer(1), 1) + 1)
    function(text, len(text))
    return text.raw[:-1]
