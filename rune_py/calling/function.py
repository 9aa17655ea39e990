"""`__call__` and `bench` of kernels and ops, shared by bound functions and templates."""

import ctypes
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from operator import attrgetter
from types import MethodType
from typing import Any, SupportsIndex

from .._errors import RuneError
from . import native, shared_state, streams
from .array_libraries import FAST_PATH_TYPES, increment_versions
from .arrays import Array
from .call import Call
from .declarations import Declaration, Slot
from .entry import Entry
from .launch_config import DEFAULT_BLOCK, Dim3, LaunchConfig, blocks_for, check_launch_config
from .pickling import Reduced, reduced, reduced_fields
from .signature import checked_int, default_values, order_arguments
from .streams import stream_handle

_Args = tuple[object, ...]
_Named = dict[str, object]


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

    def __reduce__(self) -> Reduced:
        return reduced_fields("measurement", self)


class _BridgeFirst(property):
    """Decorates a `__call__` so that bridge.c's fast path is tried before the method.

    Even entering a Python frame would cost 5% of a launch, and reading this property enters none.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        super().__init__(attrgetter("_call"))
        self.__wrapped__, self.__doc__ = method, method.__doc__

    def __call__(self, /, *args: object, **named: object) -> Any:
        return self.__wrapped__(*args, **named)


class Function:
    """A callable kernel or op.

    A call tries `_fast_path`, which is `call` of bridge.c and accepts only arguments like those of
    an earlier call. Otherwise `_run` makes the full checks, and records the call for next time.
    """

    _DEFAULT_BLOCK: int | None = None
    # The parameters that a template has been given, as Mojo expressions.
    _bound: dict[str, str] = {}  # noqa: RUF012
    _KEYWORDS: tuple[str, ...] = ("stream", "device")
    # The arguments of `find_installed`, for a function of an installed library.
    _installed_as: tuple[str, str, dict[str, str] | None] | None = None

    def __init__(self, declaration: Declaration, runtime: native.Runtime) -> None:
        self._declaration, self._support = declaration, runtime.support
        self.__name__, self.__doc__ = declaration.name, declaration.summary
        self._names = tuple(sys.intern(slot.name) for slot in declaration.arguments)
        self._defaults = default_values(declaration.arguments)
        self._fast_path: Callable[..., Any] = lambda *_: NotImplemented
        self._remember_call: Callable[[_Args, _Named, object], None] | None = None
        self._call = MethodType(inspect.unwrap(type(self).__call__), self)
        self.__signature__ = inspect.signature(self._call)
        self._known_calls: dict[bytes, object] = {}
        if self._support.is_abi_v1:
            return
        slots = declaration.arguments
        flat = tuple(None if slot.is_list else slot.is_flat for slot in slots)
        arguments = (self._names, flat, self._defaults)
        written = tuple(slot.is_written for slot in slots)
        table = (
            FAST_PATH_TYPES,
            self._known_calls,
            *arguments,
            self._call,
            self._DEFAULT_BLOCK,
            written,
        )
        self._fast_path, self._remember_call, native_call = self._support.make_fast_path(table)[:3]
        _functions.add(self)
        if not self._support.increments_versions:
            self._fast_path = self._wrap_old_bridge(self._fast_path)
        # The bridge cannot tell a launch keyword from an argument with the same name.
        elif not set(self._names) & set(self._KEYWORDS):
            self._call = native_call

    def _wrap_old_bridge(self, fast_path: Callable[..., Any]) -> Callable[..., Any]:
        """A bridge stored by Rune 0.1.0 checks for no fork, and bumps no version counter."""
        written = [(i, s.name) for i, s in enumerate(self._declaration.arguments) if s.is_written]

        def call(args: _Args, named: _Named, *launch: object) -> Any:
            shared_state.require_no_fork(self.__name__)
            result = None
            try:
                result = fast_path(args, named, *launch)
            finally:
                if result is not NotImplemented:
                    increment_versions(
                        args[i] if i < len(args) else named.get(n) for i, n in written
                    )
            return result

        return call

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """An installed library's function is pickled by its name, as a Python function is."""
        if not self._installed_as:
            return self.__reduce__()
        module, name, bound = self._installed_as
        return reduced("installed", module=module, name=name, bound=bound)

    def _entry_for(self, values: Sequence[object]) -> Entry:
        raise NotImplementedError

    def _entry_for_arrays(self, arrays: dict[Slot, Array]) -> Entry:
        raise NotImplementedError

    def _check(self, args: _Args, named: _Named, device: object) -> tuple[Entry, Call]:
        shared_state.require_no_fork(self.__name__)
        values = order_arguments(self.__name__, self._declaration.arguments, args, named)
        entry = self._entry_for(values)
        return entry, Call(self.__name__, entry.arguments, values, entry.support, device)

    def _run(
        self, args: _Args, named: _Named, config: LaunchConfig | None, stream: int, device: object
    ) -> Any:
        entry, call = self._check(args, named, device)
        if config and not all(config.grid):
            return None
        call.open()
        addresses, chosen = entry.addresses(call), stream or call.choose_stream()
        if not stream:
            call.order_after_producers(chosen)
        call.pass_stream_to_producers(chosen)
        try:
            with call.on_device(chosen, copy_back=True) as values:
                result = entry.run(call, values, config, chosen)
        finally:
            # An op that raises may have launched something first.
            if not stream:
                call.order_before_consumers(chosen)
        if self._remember_call:
            self._remember_call(args, named, addresses)
        return result

    def _run_dry(self, args: _Args) -> None:
        """Make the full checks, and then the op's own, up to its first use of the GPU."""
        values = order_arguments(self.__name__, self._declaration.arguments, args, {})
        try:
            entry = self._entry_for(values)
        except RuneError:
            # A model is often made on the meta device, in a dtype that the library does not ship.
            return
        entry.run_dry(Call(self.__name__, entry.arguments, values, entry.support, None).values)

    def _measure(
        self,
        args: _Args,
        named: _Named,
        config: LaunchConfig | None,
        device: object,
        settings: tuple[int, int, bool, float, float],
    ) -> Measurement:
        size, flops, cold_l2, max_noise, max_seconds = settings
        work = [checked_int(k, n, 0, 2**63 - 1) for k, n in (("bytes", size), ("flops", flops))]
        if not (max_noise >= 0 and max_seconds >= 0):
            raise ValueError("'max_noise' and 'max_seconds' cannot be negative")
        if config and not all(config.grid):
            raise ValueError("an empty launch does nothing, so it cannot be timed")
        entry, call = self._check(args, named, device)
        call.open()
        library = entry.support.library
        call.order_after_producers(streams.OWN_STREAM)
        call.pass_stream_to_producers(streams.DEFAULT_STREAM)
        native.call(library.rune_synchronize, call.context, streams.DEFAULT_STREAM)
        numbers: list[float] = []
        receive = ctypes.CFUNCTYPE(None, ctypes.c_double)(numbers.append)
        limits = (int(bool(cold_l2)), ctypes.c_double(max_noise), ctypes.c_double(max_seconds))

        def measure(*launch: Any) -> None:
            native.call(library.rune_measure, call.context, *launch, *work, *limits, receive)

        with call.on_device(streams.OWN_STREAM, copy_back=False) as values:
            entry.run(call, values, config, streams.OWN_STREAM, measure)
        median, shortest, longest, spread, noise, gb_per_s, tflop_per_s, *samples = numbers
        return Measurement(
            median, shortest, longest, spread, noise, gb_per_s, tflop_per_s, tuple(samples)
        )


_functions: weakref.WeakSet[Function] = weakref.WeakSet()


def _forget_calls() -> None:
    """Keep a forked child off the fast path, so that the full checks refuse its calls."""
    for function in _functions:
        function._known_calls.clear()


os.register_at_fork(after_in_child=_forget_calls)


def find_installed(module: str, name: str, bound: dict[str, str] | None) -> Any:
    """Pickles of Rune 0.1.0 name this function, so it must stay here."""
    found = getattr(import_module(module), name)
    return found if bound is None else found._with_parameters(bound)


class KernelCalls(Function):
    _DEFAULT_BLOCK = DEFAULT_BLOCK
    _KEYWORDS = (*Function._KEYWORDS, "grid", "block", "shared_mem_bytes")

    @_BridgeFirst
    def __call__(
        self,
        /,
        *args: object,
        grid: Dim3 | None = None,
        block: Dim3 = DEFAULT_BLOCK,
        count: int | None = None,
        shared_mem_bytes: int = 0,
        stream: object = None,
        device: int | None = None,
        **named: object,
    ) -> None:
        """Launch the kernel on a `grid`, or with at least `count` threads along x.

        With GPU arrays alone it returns at once, having queued the kernel on `stream`, or else on
        their library's current stream. With NumPy arrays it waits, and copies back those that the
        kernel may write. `device` chooses the GPU when no array does.
        """
        if count is not None:
            grid = self._take_count(count, grid, block, len(args), named)
        handle = 0 if stream is None else stream_handle(stream)
        if (
            device is not None
            or self._fast_path(args, named, handle, grid, block, shared_mem_bytes) is NotImplemented
        ):
            self._run(
                args, named, check_launch_config(grid, block, shared_mem_bytes), handle, device
            )

    def bench(
        self,
        /,
        *args: object,
        grid: Dim3 | None = None,
        block: Dim3 = DEFAULT_BLOCK,
        count: int | None = None,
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
        if count is not None:
            grid = self._take_count(count, grid, block, len(args), named)
        config = check_launch_config(grid, block, shared_mem_bytes)
        settings = (bytes, flops, cold_l2, max_noise, max_seconds)
        return self._measure(args, named, config, device, settings)

    def _take_count(
        self, count: int, grid: Dim3 | None, block: Dim3, positional: int, named: _Named
    ) -> Dim3:
        """Return the grid. The kernel gets `count` too, if it has an argument of that name."""
        if "count" in self._names[positional:]:
            named["count"] = count
        elif grid is not None:
            raise TypeError(f"{self.__name__} takes a 'grid' or a 'count', and was given both")
        return blocks_for(count, block) if grid is None else grid


class OpCalls(Function):
    @_BridgeFirst
    def __call__(
        self, /, *args: object, stream: object = None, device: int | None = None, **named: object
    ) -> Any:
        """Run the op, and return its number if it has one. Arrays and streams are as for a kernel.

        An error that the op raises becomes a GpuError with its text.
        """
        handle = 0 if stream is None else stream_handle(stream)
        result = self._fast_path(args, named, handle) if device is None else NotImplemented
        return self._run(args, named, None, handle, device) if result is NotImplemented else result

    def bench(
        self,
        /,
        *args: object,
        device: int | None = None,
        bytes: int = 0,
        flops: int = 0,
        cold_l2: bool = False,
        max_noise: float = 0.002,
        max_seconds: float = 2,
        **named: object,
    ) -> Measurement:
        """Time the whole op, as `Kernel.bench` times a kernel."""
        settings = (bytes, flops, cold_l2, max_noise, max_seconds)
        return self._measure(args, named, None, device, settings)
