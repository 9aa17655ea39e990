"""The one context that a process has on each GPU, and its wrappers for callers' streams.

This is all of Rune's use of MAX's external streams, which upstream is reworking.
"""

from std.ffi import _Global

from rune.gpu import Atomic, DeviceContext, DeviceStream, open_gpu
from rune.gpu.queue import _Load

from .convention import RUNE_OWN_STREAM
from .foreign import Handle, at, to_heap

comptime _MOST_DEVICES = 256
comptime _LISTS = 256
# CUDA's other handle for its default stream. MAX cannot wrap the null one.
comptime _LEGACY_STREAM = 1

comptime _Table = Array[Int64, _MOST_DEVICES]


def _empty_table() -> _Table:
    return _Table(fill=0)


# Every library in the process shares it by this name, so a new layout of `Device` needs a new one.
comptime _TABLE = _Global["rune_interop.devices.1", _empty_table]


@fieldwise_init
struct _Kernel(Movable):
    """A loaded kernel, in a list. It is known by the address of the code that loaded it.
    """

    var loader: Int
    var function: Int
    var next: Int


struct Device(Movable):
    """It keeps the last stream's wrapper, since most launches go where the last one went.
    """

    var context: DeviceContext
    var _users: Int64
    var _handle: Int
    var _stream: DeviceStream
    var _kernels: Array[Int64, _LISTS]

    def __init__(out self, ordinal: Int) raises:
        self.context = open_gpu(ordinal)
        self._users = 0
        self._handle = RUNE_OWN_STREAM
        self._stream = self.context.stream()
        self._kernels = {fill = 0}

    def find(mut self, var load: _Load) raises -> Int:
        """Returns what `load` gave on this GPU. Threads that race may each call it.
        """
        var loader = Pointer(to=load).unsafe_bitcast[Int]()[]
        var list = self._kernels.unsafe_ptr().unsafe_offset(
            loader // 16 % _LISTS
        )
        var first = Atomic.load(list)
        var known = Int(first)
        while known and at[_Kernel](known)[].loader != loader:
            known = at[_Kernel](known)[].next
        if not known:
            known = to_heap(_Kernel(loader, load(self.context), Int(first)))
            _ = Atomic.compare_exchange(list, first, Int64(known))
        return at[_Kernel](known)[].function

    @always_inline
    def stream(mut self, handle: Int) raises -> DeviceStream:
        """Wraps a CUstream. A thread that finds another in here makes a wrapper of its own.
        """
        var users = Pointer(to=self._users)
        try:
            if Atomic.fetch_add(users, 1) > 0:
                return self._wrap(handle)
            if handle != self._handle:
                self._stream = self._wrap(handle)
                self._handle = handle
            return self._stream
        finally:
            _ = Atomic.fetch_add(users, -1)

    @no_inline
    def _wrap(self, handle: Int) raises -> DeviceStream:
        if handle == RUNE_OWN_STREAM:
            return self.context.stream()
        return self.context.create_external_stream(
            at[NoneType](handle or _LEGACY_STREAM)
        )


def device(ordinal: Int) raises -> Handle[Device]:
    """Returns a GPU, which stays open from its first use on."""
    if not 0 <= ordinal < _MOST_DEVICES:
        raise Error(t"there is no GPU {ordinal}")
    var entry = _TABLE.get_or_create_ptr()[].unsafe_ptr().unsafe_offset(ordinal)
    var known = Atomic.load(entry)
    if known:
        return at[Device](Int(known))
    var opened = at[Device](to_heap(Device(ordinal)))
    if Atomic.compare_exchange(entry, known, Int64(Int(opened))):
        return opened
    _ = opened.unsafe_take_pointee()
    opened.unsafe_free()
    return at[Device](Int(known))
