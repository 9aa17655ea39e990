"""Passing a user's closure to a kernel, and calling it there.

A closure is its captured values, so it is passed as their bytes. Mojo 1.2 cannot size, copy or
store a closure that has been matched to a signature, but reflection lists its fields.
"""

from std.memory import unsafe_memcpy
from std.reflection import reflect
from std.traits import IsTriviallyDeinitable

from rune.gpu import StaticTuple, align_of, ceildiv, size_of

from .numbers import Number
from .words import Words

comptime MAX_INPUTS = 8

comptime captured_words[F: AnyType] = max(
    1, ceildiv(_captured_bytes[F](), size_of[Words]())
)
comptime Captured[F: AnyType] = StaticTuple[Words, captured_words[F]]


def _captured_bytes[F: AnyType]() -> Int:
    var end = 0
    comptime for i in range(reflect[F].field_count()):
        comptime T = reflect[F].field_types()[i]
        end = ceildiv(end, align_of[T]()) * align_of[T]() + size_of[T]()
    return end


def _require_own_values[F: AnyType]():
    """Rejects captures that would point into host memory: references, and owning types.
    """
    comptime for i in range(reflect[F].field_count()):
        comptime T = reflect[F].field_types()[i]
        comptime name = reflect[F].field_names()[i]
        comptime assert reflect[T].is_struct(), String(
            t"a function for the GPU must capture '{name}' by value: write"
            t" {{var {name}}}"
        )
        comptime assert IsTriviallyDeinitable[T], String(
            t"a function for the GPU cannot capture '{name}', which owns"
            t" memory. Capture numbers, or a Tensor that views it."
        )
        comptime if reflect[T].base_name() == "__storage":
            _require_own_values[T]()


@always_inline
def capture[F: AnyType](function: F) -> Captured[F]:
    """Returns the closure's captured values as bytes, for a kernel argument."""
    comptime if reflect[F].base_name() == "__storage":
        _require_own_values[F]()
    var captured = Captured[F](fill=0)
    comptime if _captured_bytes[F]():
        unsafe_memcpy(
            dest=Pointer(to=captured).unsafe_bitcast[UInt8](),
            src=Pointer(to=function).unsafe_bitcast[UInt8](),
            count=comptime (_captured_bytes[F]()),
        )
    return captured


@always_inline
def restore[F: AnyType](ref captured: Captured[F]) -> ref[captured] F:
    """Views captured bytes as the closure again, on the device."""
    return Pointer(to=captured).unsafe_bitcast[F]()[]


@always_inline
def call[
    Args: TypeList[Trait=Number, ...],
    Result: AnyType,
    //,
    F: def(* args: * Args) -> Result,
](function: F, a: Tuple[*Args]) -> Result:
    """Calls `function(*a)`, which Mojo cannot write for a tuple."""
    comptime if len(Args) == 1:
        return _call(function, a[0])
    elif len(Args) == 2:
        return _call(function, a[0], a[1])
    elif len(Args) == 3:
        return _call(function, a[0], a[1], a[2])
    elif len(Args) == 4:
        return _call(function, a[0], a[1], a[2], a[3])
    elif len(Args) == 5:
        return _call(function, a[0], a[1], a[2], a[3], a[4])
    elif len(Args) == 6:
        return _call(function, a[0], a[1], a[2], a[3], a[4], a[5])
    elif len(Args) == 7:
        return _call(function, a[0], a[1], a[2], a[3], a[4], a[5], a[6])
    else:
        return _call(function, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7])


@always_inline
def _call[
    Args: TypeList[Trait=Number, ...],
    Result: AnyType,
    //,
    F: def(* args: * Args) -> Result,
    *Given: Number,
](function: F, *given: *Given) -> Result:
    comptime Pack = VariadicPack[
        origin=given.origin, element_trait=Number, False, *Args
    ]
    return function(*rebind[Pack](given))
