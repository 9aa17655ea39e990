"""The names of the building blocks' kernels, which profilers and `rune-py inspect` show.

In a program, a kernel is named after the user's function. In a library of ops it starts with
`rune_`, which rune-py replaces by the op that launches it.
"""

from std.reflection import get_linkage_name, reflect
from std.sys.defines import is_defined

comptime IS_LIBRARY = is_defined["RUNE_EXPORTS_OPS"]()
# rune-py renames a kernel in place, so its symbol needs room. kernel_names.py removes this.
comptime _ROOM = "_" + "0" * 32


def symbol_of(name: String) -> String:
    return name + _ROOM if IS_LIBRARY else name


def kernel_name[F: AnyType](block: String) -> String:
    """Returns a name such as `rms_norm_rows`, for a block that runs a function of type `F`.
    """
    comptime if IS_LIBRARY:
        return "rune_" + block
    elif reflect[F].base_name() == "__storage":
        # A closure that captures is `module.closure$enclosing(...).own.__storage`.
        return _label(reflect[F].name(), start=0, parts=1) + block
    else:
        # Mojo does not say what encloses any other, which ends in `#=module::own(...)`.
        var linkage = get_linkage_name[_instance_for[F]]()
        return _label(linkage, start=linkage.find("#=") + 2, parts=2) + block


def _instance_for[F: AnyType]():
    pass


def _label(text: StaticString, start: Int, parts: Int) -> String:
    """Joins the last one or two `parts` of the qualified name at `start`.

    It avoids String's methods, which would add a tenth to every build.
    """
    var bytes = text.unsafe_ptr()
    var first, previous, own = (
        _word(bytes, start),
        StaticString(""),
        _word(bytes, start),
    )
    var end = start + own.byte_length()
    while bytes[unsafe_offset=end] != Byte(ord("(")) and bytes[
        unsafe_offset=end
    ] != Byte(ord("[")):
        var next = _word(bytes, end + 1)
        end += 1 + next.byte_length()
        if next:
            previous, own = own, next
    if first == "rune":
        return "rune_"
    return String(previous, "_", own, "_") if parts == 2 else String(own, "_")


def _word(bytes: Pointer[Byte, ImmStaticOrigin], start: Int) -> StaticString:
    var end = start
    while _is_in_word(bytes[unsafe_offset=end]):
        end += 1
    return {
        unsafe_from_utf8 = Span(
            unsafe_ptr=bytes.unsafe_offset(start), length=end - start
        )
    }


def _is_in_word(byte: Byte) -> Bool:
    var is_letter = (byte | 32) - Byte(ord("a")) < 26
    return is_letter or byte - Byte(ord("0")) < 10 or byte == Byte(ord("_"))
