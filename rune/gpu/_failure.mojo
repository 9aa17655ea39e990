"""Failing a launch from inside a kernel."""

from std.ffi import external_call
from std.os import abort
from std.sys import inlined_assembly, is_nvidia_gpu, llvm_intrinsic
from std.sys.defines import get_defined_string


@always_inline
def fail[message: StringLiteral]():
    """Fails as CUDA's `assert` does: it prints the message, and the next synchronization raises.
    """
    if not _forbids_calls():
        external_call["__assertfail", NoneType](
            message.ptr(), "rune.gpu".ptr(), UInt32(0), "kernel".ptr(), 1
        )
    # Otherwise every live register would be saved across that call.
    abort()


@always_inline
def forbid_calls():
    """Makes `fail` print nothing in the rest of this kernel, unless it is built with ASSERT=all.

    ptxas serializes every `wgmma` of a kernel that has a call, even one that never runs, and
    a call costs any kernel some registers.
    """
    comptime if is_nvidia_gpu() and get_defined_string["ASSERT", ""]() != "all":
        llvm_intrinsic["llvm.assume", NoneType](_forbids_calls())


@always_inline
def _forbids_calls() -> Bool:
    """Is False, which only ptxas can see. LLVM merges its uses, and believes `forbid_calls`.
    """
    comptime if is_nvidia_gpu():
        return Bool(
            inlined_assembly[
                "mov.b32 $0, 0;", Int32, constraints="=r", has_side_effect=False
            ]()
        )
    return False
