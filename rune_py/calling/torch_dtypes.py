"""The dtypes that an op's signature asks for: checking them, and casting to them under autocast."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .declarations import Slot
from .dtypes import DTYPES
from .operators import ArgumentRoles
from .torch_schema import dtype_name, map_tensors, tensors_in

_POLICIES = ("first", "lower", "float32")
# As in PyTorch, autocast leaves float64 alone.
_CASTABLE = (torch.float32, torch.bfloat16, torch.float16)
_ELEMENT = re.compile(
    r"(?:Tensor|TensorList|TileTensor|DeviceBuffer|Pointer|Span)\[(?:Scalar\[)?(?:DType)?\.?(\w+)[],]"
)


class DtypeRules:
    """Each of `_groups` has the indices of the arrays that share a dtype, and that dtype if fixed.

    An index counts the inputs and then the results. A derived dtype, as `SumType`, is in no group.
    """

    def __init__(self, roles: ArgumentRoles, policy: str) -> None:
        if policy not in _POLICIES:
            raise ValueError(f"`autocast` is one of {', '.join(_POLICIES)}, and not {policy!r}")
        self._name, self._policy = roles.declaration.name, policy
        self._slots, self._inputs = (*roles.inputs, *roles.outputs), len(roles.inputs)
        parameters = roles.declaration.parameters
        bound: dict[str, str | None] = {p.name: None for p in parameters if p.type == "DType"}
        bound |= {name: text.removeprefix("DType.") for name, text in roles.op._bound.items()}
        members: dict[str, list[int]] = {}
        for i, slot in enumerate(self._slots):
            if element := _element(slot):
                members.setdefault(element, []).append(i)
        self._groups = [
            (indices, getattr(torch, fixed) if fixed in DTYPES else None)
            for element, indices in members.items()
            if (fixed := bound.get(element, element.lower())) is None or fixed in DTYPES
        ]

    def require_valid(self, values: Sequence[Any]) -> None:
        for indices, wanted in self._groups:
            for i in indices:
                for tensor in tensors_in([values[i]]):
                    if tensor.dtype != (wanted := wanted or tensor.dtype):
                        raise TypeError(
                            f"{self._name}: argument {self._slots[i].name!r} must hold "
                            f"{dtype_name(wanted)}, not {dtype_name(tensor.dtype)}"
                        )

    def as_dtype(self, inputs: list[Any], dtype: Any) -> list[Any]:
        """Convert the floats to `dtype`, or to the one that their argument is fixed to."""
        for indices, fixed in self._groups:
            for i in (i for i in indices if i < self._inputs):
                convert = partial(_convert_floats, fixed or dtype)
                [inputs[i]] = map_tensors(convert, [inputs[i]])
        return inputs

    def autocast(self, inputs: list[Any], device: str) -> list[Any]:
        """An array that is updated in place cannot be cast, so it sets its group's dtype."""
        for indices, fixed in self._groups:
            given = [i for i in indices if i < self._inputs]
            written = (inputs[i] for i in given if self._slots[i].is_written)
            wanted = fixed or next((tensor.dtype for tensor in tensors_in(written)), None)
            if not wanted and self._policy == "first":
                wanted = next((x.dtype for x in tensors_in(inputs[i] for i in given)), None)
            elif not wanted:
                is_lower = self._policy == "lower"
                wanted = torch.get_autocast_dtype(device) if is_lower else torch.float32
            for i in given if wanted in _CASTABLE else ():
                if not self._slots[i].is_written and getattr(inputs[i], "dtype", None) != wanted:
                    [inputs[i]] = map_tensors(partial(_cast, wanted), [inputs[i]])
        return inputs


def _element(slot: Slot) -> str | None:
    found = _ELEMENT.match(slot.value_type)
    return found[1] if found and slot.is_array else None


def _cast(dtype: Any, tensor: Any) -> Any:
    return tensor.to(dtype) if tensor.dtype in _CASTABLE else tensor


def _convert_floats(dtype: Any, tensor: Any) -> Any:
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
