"""Failing a launch from inside a kernel."""

from std.ffi import external_call
from std.os import abort


@always_inline
def fail[message: StringLiteral]():
    """Fails as CUDA's `assert` does: it prints the message, and the next synchronization raises.
    """
    external_call["__assertfail", NoneType](
        message.ptr(), "rune.gpu".ptr(), UInt32(0), "kernel".ptr(), 1
    )
    # Otherwise every live register would be saved across that call.
    abort()
