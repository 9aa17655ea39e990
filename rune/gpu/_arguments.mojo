"""Checking a launch's arguments against its kernel's, in plain words."""

from std.builtin.device_passable import DevicePassable
from std.reflection import reflect


def signature_error[
    Declared: TypeList[Trait=AnyType, ...], *Given: DevicePassable
]() -> String:
    comptime if len(Given) != len(Declared):
        return String(
            t"the kernel takes {len(Declared)} arguments, and was given"
            t" {len(Given)}."
        )
    else:
        comptime for i in range(len(Declared)):
            comptime error = _argument_error[Declared[i], Given[i]]()
            comptime if error:
                return String(t"argument {i + 1} {error}")
        return ""


def _argument_error[Declared: AnyType, Given: DevicePassable]() -> String:
    comptime if Declared == Int or Declared == UInt:
        return (
            "is declared as Int or UInt, which have no fixed width. Declare it"
            " as Int32 or Int64."
        )
    elif Given == Int or Given == UInt:
        return (
            "is an Int, which has no fixed width. Convert it, as in Int32(n)."
        )
    elif Given._is_convertible_to_device_type[Declared]():
        return ""
    else:
        return String(
            t"is declared as {_name[Declared]()}, and was given"
            t" {_name[Given]()}."
        )


def _name[T: AnyType]() -> String:
    comptime if conforms_to(T, DevicePassable):
        return T.get_type_name()
    else:
        return reflect[T].base_name()
