"""The one context that a process has on each GPU, and its wrappers for callers' streams.

This is all of Rune's use of MAX's external streams, which upstream is reworking.
"""

from max.gpu.host._nvidia_cuda import CUDA
from std.collections import OptionalReg
from std.ffi import _Global
from std.os import getenv, setenv, unsetenv

from rune.gpu import (
    Atomic,
    Attribute,
    DeviceContext,
    DeviceStream,
    FuncAttribute,
    open_gpu,
)
from rune.gpu._caller import Kernel
from rune.gpu._driver import address_of, call, out_param, status
from rune.gpu._streams import exchange_capture_mode, relax_capture

from .convention import RUNE_OWN_STREAM
from .launching import Function, load
from .foreign import Handle, StackPointer, as_function, at, to_heap

comptime _MAX_DEVICES = 256
comptime _BUCKETS = 256
# CU_STREAM_LEGACY and CU_STREAM_PER_THREAD. MAX cannot wrap the null stream.
comptime _LEGACY_STREAM = 1
comptime _PER_THREAD_STREAM = 2

comptime _MAX_POOL_PERCENT = (
    "MODULAR_DEVICE_CONTEXT_MEMORY_MANAGER_SIZE_PERCENT"
)
# What the driver's pool may keep, so that small calls do not map memory each time.
comptime _RETAINED_BYTES = 32 << 20
# From cuda.h.
comptime _RELEASE_THRESHOLD = Int32(4)

comptime _GetContext = def(StackPointer[Int]) thin abi("C") -> Int32

comptime _Table = Array[Int64, _MAX_DEVICES]


def _empty_table() -> _Table:
    return _Table(fill=0)


# Every library in the process shares it by this name, so a new layout of `Device` needs a new one.
comptime _TABLE = _Global["rune_interop.devices.2", _empty_table]


@fieldwise_init
struct _Loaded(Movable):
    """A kernel in a hash bucket's list, keyed by the address of its PTX.

    Every release's libraries share the lists, and read the first three fields.
    """

    var key: Int
    var function: Int
    var next: Int
    var attribute: OptionalReg[FuncAttribute]

    def serves(self, key: Int, wanted: OptionalReg[FuncAttribute]) -> Bool:
        """A higher limit on shared memory serves a lower one."""
        if key != self.key or not wanted:
            return key == self.key
        if (
            not self.attribute
            or self.attribute.value().attribute != wanted.value().attribute
        ):
            return False
        var spare = self.attribute.value().value - wanted.value().value
        var is_limit = (
            wanted.value().attribute == Attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
        )
        return spare >= 0 if is_limit else spare == 0


struct Device(Movable):
    """One GPU's state. It caches the last stream's wrapper, since most launches reuse that stream.
    """

    var context: DeviceContext
    var own_stream: Int
    """The CUstream that `RUNE_OWN_STREAM` stands for. support.mojo makes it the context's."""
    var flusher: Int
    """The address of the buffer with which support.mojo flushes the L2 cache, or 0."""
    var _primary: Int
    var _current_context: _GetContext
    var _users: Int64
    var _handle: Int
    var _stream: DeviceStream
    var _kernels: Array[Int64, _BUCKETS]

    def __init__(out self, ordinal: Int) raises:
        self.context = _open_without_pool(ordinal)
        self.own_stream, self.flusher = _LEGACY_STREAM, 0
        self._primary = Int(CUDA(self.context).value())
        self._current_context = as_function[_GetContext](
            address_of["cuCtxGetCurrent"]()
        )
        self._users = 0
        self._handle = _LEGACY_STREAM
        self._stream = self.context.create_external_stream(
            at[NoneType](_LEGACY_STREAM)
        )
        self._kernels = {fill = 0}

    def find(
        mut self, kernel: Kernel, attribute: OptionalReg[FuncAttribute]
    ) raises -> Handle[Function]:
        """Loads a kernel on this GPU once, and keeps it. Racing threads may each load it.
        """
        var key = Int(kernel.ptx.unsafe_ptr())
        var bucket = self._kernels.unsafe_ptr().unsafe_offset(
            key // 16 % _BUCKETS
        )
        var first = Atomic.load(bucket)
        var known = Int(first)
        while known and not at[_Loaded](known)[].serves(key, attribute):
            known = at[_Loaded](known)[].next
        if not known:
            var function = to_heap(
                load(self.context, kernel.name, kernel.ptx, attribute)
            )
            known = to_heap(_Loaded(key, function, Int(first), attribute))
            _ = Atomic.compare_exchange(bucket, first, Int64(known))
        return at[Function](at[_Loaded](known)[].function)

    @always_inline
    def handle(self, stream: Int) raises -> Int:
        """Returns the CUstream that a caller means, as the GPU's primary context knows it.
        """
        if stream == RUNE_OWN_STREAM:
            return self.own_stream
        if stream <= _PER_THREAD_STREAM:
            var current = out_param[Int]()
            _ = self._current_context(current)
            if current[] and current[] != self._primary:
                self._refuse_default_stream()
        return stream or _LEGACY_STREAM

    @always_inline
    def wrap(mut self, handle: Int) raises -> DeviceStream:
        """Wraps a CUstream. Under contention, a thread bypasses the cache and makes its own wrapper.
        """
        var users = Pointer(to=self._users)
        try:
            if Atomic.fetch_add(users, 1) > 0:
                return self._new_wrapper(handle)
            if handle != self._handle:
                self._stream = self._new_wrapper(handle)
                self._handle = handle
            return self._stream
        finally:
            _ = Atomic.fetch_add(users, -1)

    @no_inline
    def _refuse_default_stream(self) raises:
        """Raises if another context of this GPU is current, since each has its own default stream.
        """
        var ordinal = out_param[Int32]()
        call["cuCtxGetDevice"](ordinal)
        if Int64(ordinal[]) == self.context.id():
            raise Error(
                "the current CUDA context is not the GPU's primary context, so"
                " Rune cannot use its default stream. Make the primary context"
                " current, or use a stream of a green context"
            )

    @no_inline
    def _new_wrapper(self, handle: Int) raises -> DeviceStream:
        if handle > _PER_THREAD_STREAM:
            var owner, green = out_param[Int](), out_param[Int]()
            call["cuStreamGetCtx"](handle, owner)
            if owner[] != self._primary:
                # For a green context's stream, this gives the primary context.
                call["cuStreamGetCtx_v2"](handle, owner, green)
            if owner[] != self._primary:
                raise Error(
                    "the stream belongs to another GPU, or to a CUDA context"
                    " that is neither the primary context nor a green one"
                )
        return self.context.create_external_stream(at[NoneType](handle))


def _open_without_pool(ordinal: Int) raises -> DeviceContext:
    """MAX's pool never releases memory, and would starve the caller's own allocator.

    Without it, MAX asks the driver for each buffer that an op takes from its context.
    """
    var is_chosen = Bool(getenv(_MAX_POOL_PERCENT))
    if not is_chosen:
        _ = setenv(_MAX_POOL_PERCENT, "0")
    var context: DeviceContext
    try:
        context = open_gpu(ordinal)
    finally:
        if not is_chosen:
            _ = unsetenv(_MAX_POOL_PERCENT)
    var pool, threshold = out_param[Int](), out_param[UInt64]()
    if status["cuDeviceGetMemPool"](pool, Int32(ordinal)) == 0:
        call["cuMemPoolGetAttribute"](pool[], _RELEASE_THRESHOLD, threshold)
        threshold[] = max(threshold[], _RETAINED_BYTES)
        call["cuMemPoolSetAttribute"](pool[], _RELEASE_THRESHOLD, threshold)
    return context


def device(ordinal: Int) raises -> Handle[Device]:
    """Returns a GPU, which stays open from its first use on."""
    if not 0 <= ordinal < _MAX_DEVICES:
        raise Error(t"there is no GPU {ordinal}")
    var entry = _TABLE.get_or_create_ptr()[].unsafe_ptr().unsafe_offset(ordinal)
    var known = Atomic.load(entry)
    if known:
        return at[Device](Int(known))
    # The first call may come during a graph capture, where MAX's set-up would abort the process.
    var mode = relax_capture()
    var opened: Handle[Device]
    try:
        opened = at[Device](to_heap(Device(ordinal)))
    finally:
        _ = exchange_capture_mode(mode)
    if Atomic.compare_exchange(entry, known, Int64(Int(opened))):
        return opened
    _ = opened.unsafe_take_pointee()
    opened.unsafe_free()
    return at[Device](Int(known))
