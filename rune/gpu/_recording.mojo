"""The graph that is being recorded, if any, which keeps the scratch memory taken meanwhile.

It is found by its context, so that work which is given only that context finds it too.
"""

from max.gpu.host import DeviceBuffer, DeviceContext
from std.atomic import Atomic
from std.ffi import _Global


@fieldwise_init
struct _Recording(Movable):
    var context: Int64
    """The recording context's handle, or 0."""
    var scratch: List[DeviceBuffer[.uint8]]


def _nothing() -> _Recording:
    return {0, []}


comptime _CURRENT = _Global["rune.gpu.recording.1", _nothing]


def _handle(context: DeviceContext) -> Int64:
    return Pointer(to=context._handle).unsafe_bitcast[Int64]()[]


def begin_recording(context: DeviceContext) raises:
    var idle, current = Int64(0), _CURRENT.get_or_create_ptr()
    if not Atomic.compare_exchange(
        Pointer(to=current[].context), idle, _handle(context)
    ):
        raise Error("Graph: a process records one graph at a time")


def end_recording() raises -> List[DeviceBuffer[.uint8]]:
    """Returns the scratch memory."""
    var scratch = List[DeviceBuffer[.uint8]]()
    var current = _CURRENT.get_or_create_ptr()
    swap(scratch, current[].scratch)
    Atomic.store(Pointer(to=current[].context), 0)
    return scratch^


@no_inline
def is_recording(context: DeviceContext) raises -> Bool:
    var current = _CURRENT.get_or_create_ptr()
    return Atomic.load(Pointer(to=current[].context)) == _handle(context)


@no_inline
def allocate_in_recording(context: DeviceContext, bytes: Int) raises -> Int:
    var buffer = context.enqueue_create_buffer[.uint8](bytes)
    _CURRENT.get_or_create_ptr()[].scratch.append(buffer)
    return Int(buffer.unsafe_ptr())
