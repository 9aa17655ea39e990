"""What a compiled kernel takes, and checking a call against it."""

import math
import numbers
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rune_py.interop.arrays import Array, dense_strides, read_array
from rune_py.interop.declarations import Declaration
from rune_py.interop.dtypes import DTYPES, DType

_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_MOST_THREADS = (1024, 1024, 64)
_MOST_BLOCK_THREADS = 1024
_NESTED_AXIS = -2
# No memory is this large. CuPy's DLPack gives a negative stride as an even larger positive one.
_LARGEST_AXIS = 2**48
_SUPPORTED = (
    "Pointer[Scalar[...]], TileTensor with a flat layout, and fixed-width scalars such as Int32"
)


@dataclass(frozen=True)
class Argument:
    """In `shape` and `strides`, a negative number is a run-time value of at most its magnitude."""

    name: str
    kind: Literal["scalar", "pointer", "tensor"]
    dtype: DType
    writable: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def rule(self) -> bytes:
        """Write the `Rule` of fastcall.c."""
        kind = {"scalar": int(not self.dtype.is_integer), "pointer": 2, "tensor": 3}[self.kind]
        head = (kind, self.dtype.dlpack, self.writable, len(self.shape))
        bounds, axes = (self.dtype.lowest, self.dtype.highest), (*self.shape, *self.strides)
        return struct.pack(f"4q2d{len(axes)}q", *head, *bounds, *axes)


def read_arguments(declaration: Declaration, described: list[Any]) -> tuple[Argument, ...]:
    """Join the names from `mojo doc` to the types that the compiled module reports."""
    arguments = []
    for slot, facts in zip(declaration.arguments, described, strict=True):
        axes = [facts.get(key, []) if facts else [] for key in ("shape", "strides")]
        if not facts or facts["dtype"] not in DTYPES or _NESTED_AXIS in axes[0] + axes[1]:
            raise TypeError(
                f"{declaration.name}: argument {slot.name!r} is a {slot.type}, which cannot be "
                f"passed from Python. These can: {_SUPPORTED}."
            )
        # The module gives a run-time axis as minus the bits of its integer.
        shape, strides = (
            tuple(n if n >= 0 else -min(2 ** (-n - 1) - 1, _LARGEST_AXIS) for n in ns)
            for ns in axes
        )
        dtype, writable = DTYPES[facts["dtype"]], bool(facts.get("writable"))
        arguments.append(Argument(slot.name, facts["kind"], dtype, writable, shape, strides))
    return tuple(arguments)


def order_arguments(
    declaration: Declaration, given: Sequence[object], named: dict[str, object]
) -> list[object]:
    names = [slot.name for slot in declaration.arguments]
    rest = names[len(given) :]
    takes = f"{declaration.name} takes {len(names)} arguments ({', '.join(names)})"
    if len(given) > len(names):
        raise TypeError(f"{takes}, and was given {len(given)}")
    if stray := [name for name in named if name not in rest]:
        raise TypeError(
            f"{takes}, and {stray[0]!r} is {'repeated' if stray[0] in names else 'not one'}"
        )
    if missing := [name for name in rest if name not in named]:
        raise TypeError(f"{takes}, and {missing[0]!r} is missing")
    return [*given, *(named[name] for name in rest)]


def naming(kernel: str, name: str, check: Callable[..., Any], *values: object) -> Any:
    """Run a check whose errors continue the sentence "KERNEL: argument NAME"."""
    try:
        return check(*values)
    except (TypeError, ValueError, OverflowError) as error:
        kind = next(k for k in (TypeError, ValueError, OverflowError) if isinstance(error, k))
        raise kind(f"{kernel}: argument {name!r} {error}") from None


def check_argument(
    argument: Argument, value: object, read_dlpack: Callable[[object], Any]
) -> Array | int:
    """Return a scalar's word, or an array's view."""
    if argument.kind == "scalar":
        return _scalar_word(argument.dtype, value)
    array = read_array(value, read_dlpack)
    if array.dtype != argument.dtype.name:
        raise TypeError(f"must hold {argument.dtype.name}, not {array.dtype}")
    if argument.writable and array.read_only:
        raise ValueError("is read-only, and the kernel may write it (ImmutAnyOrigin says it won't)")
    if array.address % argument.dtype.size:
        raise ValueError(f"is not aligned to its {argument.dtype.size}-byte elements")
    wanted = dense_strides(array.shape) if argument.kind == "pointer" else argument.strides
    if argument.kind == "tensor" and (
        len(array.shape) != len(argument.shape) or not all(map(_fits, array.shape, argument.shape))
    ):
        raise ValueError(f"must have shape {_spell(argument.shape)}, not {array.shape}")
    # Along an axis that is never stepped, libraries report any stride they like.
    stepped = [size > 1 and all(array.shape) for size in array.shape]
    if not all(
        _fits(s, w) for s, w, used in zip(array.strides, wanted, stepped, strict=True) if used
    ):
        raise ValueError(
            f"must have strides {_spell(wanted)} in elements, not {array.strides}; "
            "pass a contiguous copy"
        )
    return array


def geometry_words(grid: object, block: object, shared_mem_bytes: object) -> list[int]:
    blocks, threads = _sizes("grid", grid, _MOST_BLOCKS), _sizes("block", block, _MOST_THREADS)
    if math.prod(threads) > _MOST_BLOCK_THREADS:
        raise ValueError(f"'block' has {math.prod(threads)} threads, and the most is 1024")
    return [*blocks, *threads, whole_number("shared_mem_bytes", shared_mem_bytes, 0, 2**31 - 1)]


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name!r} takes integers, not {type(value).__name__}")
    if not lowest <= (number := operator.index(value)) <= highest:
        raise ValueError(f"{name!r} must be from {lowest} to {highest}, not {number}")
    return number


def _sizes(name: str, value: object, limits: tuple[int, ...]) -> list[int]:
    sizes = list(value) if isinstance(value, tuple | list) else [value]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{name!r} must have 1 to 3 dimensions, not {len(sizes)}")
    return [
        whole_number(name, size, 1, most)
        for size, most in zip([*sizes, 1, 1], limits, strict=False)
    ]


def _scalar_word(dtype: DType, value: Any) -> int:
    if getattr(value, "ndim", None) == 0 and type(value).__module__ in ("numpy", "ml_dtypes"):
        value = value.item()
    if not isinstance(value, numbers.Integral if dtype.is_integer else numbers.Real):
        wanted = "an integer" if dtype.is_integer else "a real number"
        raise TypeError(f"must be {wanted} ({dtype.name}), not {type(value).__name__}")
    number: Any = value
    if not dtype.lowest <= number <= dtype.highest and (
        isinstance(number, int) or math.isfinite(number)
    ):
        if dtype.is_integer or not abs(number) < dtype.rounding_limit:
            raise OverflowError(
                f"is {number}, and {dtype.name} holds {dtype.lowest} to {dtype.highest}"
            )
        number = math.copysign(dtype.highest, number)
    code = "d" if not dtype.is_integer else "Q" if number > 0 else "q"
    return int.from_bytes(struct.pack(code, number), "little", signed=True)


def _fits(value: int, axis: int) -> bool:
    return value == axis if axis >= 0 else 0 <= value <= -axis


def _spell(axes: tuple[int, ...]) -> str:
    listed = ", ".join(str(axis) if axis >= 0 else "any" for axis in axes)
    return f"({listed}{',' if len(axes) == 1 else ''})"
