"""An operator's schema, and a wrapper for the calls that PyTorch's schemas cannot express."""

import numbers
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from .declarations import Slot
from .operators import ArgumentRoles
from .signature import order_arguments

Caller = Callable[..., Any]

_UNSIGNED = r"UInt(64)?"
# Only a Scalar holds an integer of 2^63 or more.
_SCALAR_TYPES = {r"Bool": "bool", rf"{_UNSIGNED}|Scalar\[.*\]": "Scalar"}
_SCALAR_TYPES |= {r"Byte|U?Int\d*": "SymInt", r"B?Float\w+": "float"}
# To compile an update in place, PyTorch passes the arguments by name, through functions that have
# parameters of these names. Its own extra arguments begin with an underscore.
_TAKEN_BY_FUNCTIONALIZATION = re.compile(r"_.*|ctx|dispatch_key|match|mode|node")


class Schema:
    """`text` is the schema after the operator's name."""

    def __init__(self, roles: ArgumentRoles) -> None:
        self._roles, inputs = roles, roles.inputs
        self.names = _argument_names(roles)
        # Only the last arguments of a schema may have defaults.
        self.required = max((i + 1 for i, s in enumerate(inputs) if not _has_literal(s)), default=0)
        declared = [
            f"{_type(slot, i)} {self.names[i]}"
            + (f"={slot.default_value()[0]}" if i >= self.required else "")
            for i, slot in enumerate(inputs)
        ]
        results = ", ".join(["Tensor"] * len(roles.outputs))
        results = results if len(roles.outputs) == 1 else f"({results})"
        self.text = f"({', '.join(declared)}) -> {results}"

    def conversion(self, slot: Slot) -> Callable[[Any], Any] | None:
        """What converts a number or a struct from the dispatcher's form to the op's, if needed."""
        if _is_packed(slot):
            return _unpacked
        return tuple if _type(slot, 0).startswith("Scalar[]") else None

    def wrap_call(self, call: Caller) -> Caller:
        """Add what the schema cannot express. For most operators this returns `call` itself."""
        inputs = self._roles.inputs
        if wide := {
            i: self.names[i]
            for i, slot in enumerate(inputs)
            if _is_packed(slot) or re.fullmatch(_UNSIGNED, slot.value_type)
        }:
            call = _taking_wide_integers(call, wide)
        if any(slot.can_be_omitted for slot in inputs[: self.required]):
            call = self._filling_in_defaults(call)
        if keys := {i: self.names[i] for i, slot in enumerate(inputs) if slot.is_key}:
            call = _drawing_keys(call, keys)
        pairs = zip(inputs, self.names, strict=True)
        renamed = {slot.name: name for slot, name in pairs if slot.name != name}
        return _renaming(call, renamed) if renamed else call

    def _filling_in_defaults(self, call: Caller) -> Caller:
        roles = self._roles
        own_names = {name: slot.name for name, slot in zip(self.names, roles.inputs, strict=True)}

        arrays = [i for i, slot in enumerate(roles.inputs) if slot.is_array]
        # The omitted arguments' values, by the number of arguments and the types of the arrays.
        cached_defaults: dict[object, Sequence[Any]] = {}

        def complete(args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
            kwargs = {own_names.get(name, name): value for name, value in kwargs.items()}
            values = order_arguments(roles.declaration.name, roles.inputs, args, kwargs)
            return roles.with_computed_defaults(values, dtype_name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            count = len(args)
            if count >= self.required:
                # Only a backward call holds `OMITTED`, and it names no argument.
                return call(
                    *(args if kwargs else roles.with_computed_defaults(args, dtype_name)), **kwargs
                )
            if kwargs or roles.infers_from_outputs:
                return call(*complete(args, kwargs))
            key = (count, *[_kind(args[i]) for i in arrays if i < count])
            if key not in cached_defaults:
                cached_defaults[key] = complete(args, kwargs)[count:]
            return call(*args, *cached_defaults[key])

        return wrapper


def _kind(array: Any) -> object:
    array = array[0] if isinstance(array, list | tuple) and array else array
    return (array.dtype, array.ndim) if isinstance(array, torch.Tensor) else None


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def schema_type(slot: Slot) -> str:
    """A struct is a list of its numbers."""
    kinds = (k for pattern, k in _SCALAR_TYPES.items() if re.fullmatch(pattern, slot.value_type))
    return "Tensor" if slot.is_array else next(kinds, "Scalar[]")


def _type(slot: Slot, index: int) -> str:
    kind = f"Tensor(a{index}!)" if slot.is_written else schema_type(slot)
    kind += "[]" if slot.is_list else ""
    return f"{kind}?" if slot.is_optional else kind


def _has_literal(slot: Slot) -> bool:
    """Whether a schema can spell its default."""
    return any(
        not value or sys.float_info.min <= abs(value) < 2**63 or abs(value) >= 2**64
        for value in slot.default_value()
    )


def _argument_names(roles: ArgumentRoles) -> list[str]:
    """A name that PyTorch cannot take gets an underscore after it: `mode_`."""

    def is_usable(name: str) -> bool:
        if roles.mutated and _TAKEN_BY_FUNCTIONALIZATION.fullmatch(name):
            return False
        try:
            torch._C.parse_schema(f"a::b(int {name}) -> ()")
        except (RuntimeError, UnicodeError):
            return False
        return True

    names = [slot.name for slot in roles.inputs]
    for i, slot in enumerate(roles.inputs):
        if slot.name != slot.python_name or not is_usable(slot.name):
            name = re.sub(r"(?a)\W", "_", slot.python_name).lstrip("_0123456789") or "argument"
            while name in names or not is_usable(name):
                name += "_"
            names[i] = name
    return names


def _renaming(call: Caller, renamed: dict[str, str]) -> Caller:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return call(*args)
        return call(*args, **{renamed.get(name, name): value for name, value in kwargs.items()})

    return wrapper


def _drawing_keys(call: Caller, keys: dict[int, str]) -> Caller:
    """Draw each omitted random key with an operator of PyTorch's own.

    So seeding, checkpointing, CUDA graphs and the compiler treat it as they treat `dropout`.
    """

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for index, name in keys.items():
            if (args[index] if index < len(args) else kwargs.get(name)) is None:
                device = device_of((*args, *kwargs.values()))
                key = torch.randint(-(2**31), 2**31, (2,), dtype=torch.int32, device=device)
                if index <= len(args) and name not in kwargs:
                    args = (*args[:index], key, *args[index + 1 :])
                else:
                    kwargs = kwargs | {name: key}
        return call(*args, **kwargs)

    return wrapper


def tensors_in(values: Iterable[object]) -> Iterator[Any]:
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, torch.Tensor):
                yield item


def map_tensors(function: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
    """Replace each tensor among the values, and in their lists."""

    def mapped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(mapped, value))
        return function(value) if isinstance(value, torch.Tensor) else value

    return list(map(mapped, values))


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else () if results is None else (results,)


# PyTorch 2.7 lacks the native function, which is faster.
any_requires_grad = getattr(torch._C, "_any_requires_grad", None) or (
    lambda *args: any(tensor.requires_grad for tensor in tensors_in(args))
)


def device_of(values: Iterable[object]) -> Any:
    return next((tensor.device for tensor in tensors_in(values)), "cuda")


def _taking_wide_integers(call: Caller, wide: dict[int, str]) -> Caller:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        values = list(args)
        for index, name in wide.items():
            if index < len(values):
                values[index] = _as_scalar(values[index])
            elif name in kwargs:
                kwargs[name] = _as_scalar(kwargs[name])
        return call(*values, **kwargs)

    return wrapper


@cache
def _scalars_hold_uint64() -> bool:
    try:
        torch.ops.aten.scalar_tensor.default(2**63, dtype=torch.float32, device="meta")
    except RuntimeError:
        return False
    return True


def _is_packed(slot: Slot) -> bool:
    """Where a Scalar cannot hold a UInt64, its two halves travel as one complex number."""
    return _type(slot, 0).startswith("Scalar") and not _scalars_hold_uint64()


def _as_scalar(value: Any) -> Any:
    """A Scalar does not take NumPy's integers either."""
    if type(value) is int:
        is_packed = 2**63 <= value < 2**64 and not _scalars_hold_uint64()
        return complex(*divmod(value, 2**32)) if is_packed else value
    if isinstance(value, tuple | list):
        return tuple(map(_as_scalar, value))
    is_foreign = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return _as_scalar(int(value)) if is_foreign else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, Sequence):
        return tuple(map(_unpacked, value))
    return (int(value.real) << 32) + int(value.imag) if type(value) is complex else value
