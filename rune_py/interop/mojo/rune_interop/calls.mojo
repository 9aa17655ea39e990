"""The calling convention shared with native.py and fastcall.c.

A function returns 0, or else 1 with a message in the caller's buffer. Bundles store
compiled code that follows it, so it may grow but never change.
"""

from std.memory import Layout, unsafe_memcpy

from rune.gpu import DeviceContext

comptime Text = Pointer[UInt8, MutUntrackedOrigin]
comptime Handle[T: AnyType] = Pointer[T, MutUntrackedOrigin]
comptime Context = Handle[DeviceContext]

comptime _MESSAGE_BYTES = 1024


def write_text(buffer: Text, capacity: Int, text: String):
    var length = min(text.byte_length(), capacity - 1)
    unsafe_memcpy(dest=buffer, src=text.unsafe_ptr(), count=length)
    buffer[unsafe_offset=length] = 0


@always_inline
def guarded[Work: def() raises -> None](message: Text, work: Work) -> Int32:
    try:
        work()
        return 0
    except error:
        write_text(message, _MESSAGE_BYTES, String(error))
        return 1


def to_heap[T: Movable](var value: T) -> Int:
    var place = alloc(Layout[T](count=1)).unsafe_leak()
    place.unsafe_write(value^)
    return Int(place)
