"""Mistakes in a `TileKernel` that only the host can find."""

from std.collections.string.string_span import get_static_string
from std.compile import compile_info
from std.ffi import _Global
from std.reflection import reflect

from rune.gpu import default_accelerator
from rune.gpu._view import Viewable

from ._field import Preparation, SharedField


@always_inline
def note_writable_arrays[T: AnyType](mut host: Preparation, value: T):
    """Finds the arrays among a kernel's fields, however deep, that `block.store` could write.
    """
    comptime if conforms_to(T, Viewable):
        comptime if T._rune_kind().is_writable:
            host.writes.append(value._rune_view())
    elif reflect[T].is_struct() and not conforms_to(T, SharedField):
        comptime for i in range(reflect[T].field_count()):
            note_writable_arrays(host, reflect[T].field_ref[i](value))


@always_inline
def require_no_barrier[
    Arguments: TypeList[Trait=AnyType, ...],
    //,
    entry: def(* args: * Arguments) thin -> None,
    name: String,
]() raises:
    """Reads the kernel's PTX, at the first launch under each `name`."""
    comptime key = get_static_string["rune.gpu.tile.", String(hash(name))]()
    _require_no_barrier(
        compile_info[entry, target=default_accelerator()]().asm,
        _Global[key, _no_address].get_or_create_ptr()[],
    )


@no_inline
def _require_no_barrier(ptx: StaticString, mut checked: Int) raises:
    if checked == Int(ptx.unsafe_ptr()):
        return
    # The layer's own barriers are spelled `barrier.sync`.
    if "bar.sync \t0;" in ptx:
        raise Error(
            "launch_tiles: barrier() and rune.gpu.block would never return,"
            " since other warps fill the pipelines. Use block.sync()"
        )
    checked = Int(ptx.unsafe_ptr())


def _no_address() -> Int:
    return 0
