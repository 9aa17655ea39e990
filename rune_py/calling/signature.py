"""What a compiled function takes, and checking a call against it."""

import math
import numbers
import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from .arrays import Array, dense_strides, read_array
from .declarations import Declaration, Slot
from .dtypes import BY_DLPACK, DTYPES, DType

# One value of the calling convention. A struct is as many values as it has numbers.
Value = Array | int | float | None
# The placeholder for an omitted argument whose default is known only after compiling.
OMITTED: Any = object()

_SUPPORTED = (
    "Tensor, Pointer or Span of a Scalar, TileTensor with a flat layout, RandomKey, fixed-width "
    "numbers such as Int32, Bool, structs of numbers, and Optional of any. An op also takes Int, "
    "DeviceBuffer and TensorList"
)
# As in shape.mojo and reader.mojo.
_MAX_RANK, _MAX_AXIS = 8, 2**48


@dataclass(frozen=True)
class Argument:
    """A `pointer` is a dense array of any shape, a `view` may have any strides too, and a `list`
    holds views. A `tensor` has the allowed values of each of its extents and strides, and a
    `struct` has `fields` in place of a dtype. A `key` is a seed or an array that holds one.
    `default` holds the computed default, if there is one: a number, None, or a struct's numbers.
    """

    name: str
    kind: Literal["scalar", "pointer", "tensor", "struct", "view", "list", "key"]
    dtype: DType = DTYPES["uint8"]
    writable: bool = False
    shape: tuple[range, ...] = ()
    strides: tuple[range, ...] = ()
    fields: tuple["Argument", ...] = ()
    optional: bool = False
    default: tuple[object, ...] = ()

    def given(self, value: object) -> object:
        """Return `value`, or the default in place of `OMITTED`."""
        if value is not OMITTED:
            return value
        if not self.default:
            raise TypeError("is missing, and this build is too old to hold its default")
        return self.default[0]

    def expanded(self, count: int) -> list["Argument"]:
        """A list of `count` arrays is passed as its length, and then its items."""
        items = (
            Argument(f"{self.name}[{i}]", "view", self.dtype, self.writable) for i in range(count)
        )
        return [Argument(self.name, "scalar", DTYPES["int64"]), *items]

    def numbers(self) -> list["Argument"]:
        """A struct's numbers, with those of the structs inside it."""
        return [n for f in self.fields for n in f.numbers()] if self.kind == "struct" else [self]


def unsupported(declaration: Declaration, slot: Slot) -> TypeError:
    return TypeError(
        f"{declaration.name}: argument {slot.name!r} is a {slot.type}, which cannot be passed "
        f"from Python. These can: {_SUPPORTED}."
    )


def read_arguments(declaration: Declaration, described: list[Any]) -> tuple[Argument, ...]:
    """Join the names from `mojo doc` to the types that arguments.mojo describes."""
    arguments = []
    for slot, description in zip(declaration.arguments, described, strict=True):
        if description is None or (
            isinstance(description, dict) and description["dtype"] not in BY_DLPACK
        ):
            raise unsupported(declaration, slot)
        default = tuple(slot.literal()) if slot.has_computed_default else ()
        arguments.append(
            replace(_argument(slot.name, description, slot.is_optional), default=default)
        )
    return tuple(arguments)


def with_defaults(arguments: Sequence[Argument], reported: str) -> tuple[Argument, ...]:
    """Add the defaults that defaults.mojo reports."""
    completed = list(arguments)
    for index, *words in map(str.split, reported.splitlines()):
        argument, default = arguments[int(index)], None
        if words != ["None"]:
            values = tuple(map(_from_bits, argument.numbers(), map(int, words)))
            default = values if argument.kind == "struct" else values[0]
        completed[int(index)] = replace(argument, default=(default,))
    return tuple(completed)


def _from_bits(number: Argument, bits: int) -> Any:
    code = "?7x" if number.dtype.name == "bool" else "q" if number.dtype.lowest else "Q"
    return struct.unpack(code if number.dtype.is_integer else "d", struct.pack("q", bits))[0]


def _argument(name: str, description: Any, optional: bool) -> Argument:
    if isinstance(description, int):
        return Argument(name, "scalar", DTYPES[BY_DLPACK[description]], optional=optional)
    if isinstance(description, list):
        fields = tuple(_argument(field, member, False) for field, member in description)
        return Argument(name, "struct", fields=fields, optional=optional)
    axes = description.get("axes", [])
    return Argument(
        name,
        description.get("kind", "tensor" if "axes" in description else "pointer"),
        DTYPES[BY_DLPACK[description["dtype"]]],
        bool(description["writable"]),
        shape=tuple(range(axis[0], axis[1] + 1) for axis in axes),
        strides=tuple(range(axis[2], axis[3] + 1) for axis in axes),
        optional=optional,
    )


def order_arguments(
    function: str, slots: Sequence[Slot], given: Sequence[object], named: Mapping[str, object]
) -> list[object]:
    """Match a call's positional and keyword arguments to `slots`, and fill in the defaults."""
    if len(given) == len(slots) and not named:
        return list(given)
    names = [slot.name for slot in slots]
    rest = names[len(given) :]
    takes = f"{function} takes {len(names)} arguments ({', '.join(names)})"
    if len(given) > len(names):
        raise TypeError(f"{takes}, and was given {len(given)}")
    if unexpected := [name for name in named if name not in rest]:
        problem = "repeated" if unexpected[0] in names else "not one"
        raise TypeError(f"{takes}, and {unexpected[0]!r} is {problem}")
    named = {**omitted_values(slots), **named}
    if missing := [name for name in rest if name not in named]:
        raise TypeError(f"{takes}, and {missing[0]!r} is missing")
    return [*given, *(named[name] for name in rest)]


def default_values(slots: Sequence[Slot]) -> dict[str, object]:
    """The defaults that are literals. A build refuses one that is out of its range."""
    return {slot.name: value for slot in slots for value in slot.literal()}


def omitted_values(slots: Sequence[Slot]) -> dict[str, object]:
    """The value of each argument that has a default, when a call omits it."""
    return default_values(slots) | {s.name: OMITTED for s in slots if s.has_computed_default}


def with_argument_name(function: str, name: str) -> AbstractContextManager[None]:
    """Prefix the message of an error in the block with "FUNCTION: argument NAME"."""
    return _prefixed(f"{function}: argument {name!r}")


@contextmanager
def _prefixed(start: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        kind = next(k for k in (TypeError, ValueError, OverflowError) if isinstance(error, k))
        raise kind(f"{start} {error}") from None


def expand_lists(
    function: str, arguments: Sequence[Argument], values: Sequence[Any]
) -> Iterator[tuple[Argument, object]]:
    for argument, value in zip(arguments, values, strict=True):
        if argument.kind != "list" or (value is None and argument.optional):
            yield argument, value
        else:
            with with_argument_name(function, argument.name):
                items = checked_list(value)
            yield from zip(argument.expanded(len(items)), [len(items), *items], strict=True)


def checked_list(value: object) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"must be a list of arrays, not {type(value).__name__}")
    return value


def check_argument(
    argument: Argument, value: object, read_dlpack: Callable[[object], Any]
) -> list[Value]:
    if (value := argument.given(value)) is None and argument.optional:
        return [None]
    if argument.kind in ("scalar", "struct"):
        return [*check_numbers(argument, value)]
    if argument.kind == "key" and isinstance(value, numbers.Integral):
        return [_number(DTYPES["uint64"], value)]
    return [check_array(argument, read_array(value, read_dlpack))]


def check_array(argument: Argument, array: Array) -> Array:
    if array.dtype != argument.dtype.name:
        raise TypeError(f"must hold {argument.dtype.name}, not {array.dtype}")
    if argument.writable and array.read_only:
        raise ValueError("is read-only, and the kernel may write it (ImmutAnyOrigin says it won't)")
    if array.address % argument.dtype.size:
        raise ValueError(f"is not aligned to its {argument.dtype.size}-byte elements")
    if len(array.shape) > _MAX_RANK and argument.kind == "view":
        raise ValueError(f"has {len(array.shape)} axes, and a Tensor has at most {_MAX_RANK}")
    if argument.kind == "key" and array.shape != (2,):
        raise ValueError(f"must be an integer or an array of shape (2,), not {array.shape}")
    expected = argument.strides
    if argument.kind == "view":
        expected = (range(-_MAX_AXIS, _MAX_AXIS + 1),) * len(array.shape)
    elif argument.kind in ("pointer", "key"):
        expected = tuple(range(stride, stride + 1) for stride in dense_strides(array.shape))
    elif len(array.shape) != len(argument.shape) or not all(
        map(operator.contains, argument.shape, array.shape)
    ):
        raise ValueError(f"must have shape {_format_axes(argument.shape)}, not {array.shape}")
    # The stride of an axis of size 1, or of an empty array, is arbitrary.
    stepped = [size > 1 and not array.is_empty for size in array.shape]
    if not all(s in w for s, w, used in zip(array.strides, expected, stepped, strict=True) if used):
        raise ValueError(
            f"must have strides {_format_axes(expected)} in elements, not {array.strides}; "
            "pass a contiguous copy"
        )
    return array


def check_numbers(argument: Argument, value: Any) -> list[int | float]:
    """Return a scalar, or a struct's numbers in order."""
    if argument.kind == "scalar":
        return [_number(argument.dtype, value)]
    fields, names = argument.fields, [field.name for field in argument.fields]
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        given = [value[name] for name in names] if set(value) == set(names) else None
    elif isinstance(value, tuple | list):
        is_flat = not any(isinstance(item, tuple | list) for item in value)
        if is_flat and len(value) == len(argument.numbers()) != len(fields):
            fields = tuple(argument.numbers())
        given = list(value) if len(value) == len(fields) else None
    else:
        has_all = all(hasattr(value, name) for name in names)
        given = [getattr(value, name) for name in names] if has_all else None
    if given is None:
        raise TypeError(f"must be a tuple, dict or object with the fields ({', '.join(names)})")
    checked = []
    for field, item in zip(fields, given, strict=True):
        with _prefixed(f"field {field.name!r}"):
            checked += check_numbers(field, item)
    return checked


def checked_int(name: str, value: Any, lowest: int, highest: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name!r} takes integers, not {type(value).__name__}")
    if not lowest <= (number := operator.index(value)) <= highest:
        raise ValueError(f"{name!r} must be from {lowest} to {highest}, not {number}")
    return number


def _number(dtype: DType, value: Any) -> int | float:
    if getattr(value, "ndim", None) == 0 and type(value).__module__ in ("numpy", "ml_dtypes"):
        value = value.item()
    if not isinstance(value, numbers.Integral if dtype.is_integer else numbers.Real):
        expected = "an integer" if dtype.is_integer else "a real number"
        raise TypeError(f"must be {expected} ({dtype.name}), not {type(value).__name__}")
    number: Any = value
    if not dtype.lowest <= number <= dtype.highest and (
        isinstance(number, int) or math.isfinite(number)
    ):
        if dtype.is_integer or not abs(number) < dtype.rounding_limit:
            raise OverflowError(
                f"is {number}, and {dtype.name} holds {dtype.lowest} to {dtype.highest}"
            )
        number = math.copysign(dtype.highest, number)
    return int(number) if dtype.is_integer else float(number)


def _format_axes(axes: tuple[range, ...]) -> str:
    listed = ", ".join(str(axis.start) if len(axis) == 1 else "any" for axis in axes)
    return f"({listed}{',' if len(axes) == 1 else ''})"
