"""An op as an operator of PyTorch's dispatcher.

Each trip from the dispatcher into Python costs microseconds. So the operator has its own kernel for
autograd, which runs the op itself when no other part of PyTorch is waiting below it.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from .declarations import Slot
from .operators import Roles, Rule, find_roles, match_backward, other_call_side, pick
from .signature import default_values
from .torch_autograd import Recorder

_NAME = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)::([A-Za-z_][A-Za-z0-9_]*)")
_SCALAR_TYPES = {r"Bool": "bool", r"Byte|U?Int\d*": "SymInt", r"B?Float\w+": "float"}
_SCALAR_TYPES[r"Scalar\[.*\]"] = "Scalar"

_any_requires_grad, _contiguous = torch._C._any_requires_grad, torch.Tensor.contiguous

# An operator lasts as long as its library.
_libraries: dict[str, Any] = {}


def operator(name: str, op: object, *, outputs: Rule | None = None, backward: object = None) -> Any:
    """Register `op` as the operator `name`, such as "mylib::rms_norm", and return that.

    The arrays that the op may write are the operator's results. `outputs` takes any of the other
    arguments by name, and describes each result by a tensor to take after, or by a shape and a
    dtype. With no `outputs`, the operator writes its arguments in place.

    `backward` is an op that writes `grad_x` for an input `x`, reads `grad_y` for an output `y`, and
    may read any of the forward op's arguments under the same name. It is registered too, with
    "_backward" after the name. A second call with the same name replaces the operator.
    """
    if other := other_call_side(op, "torch"):
        return other.operator(name, op, outputs=outputs, backward=backward)
    if not (parts := _NAME.fullmatch(name)):
        raise ValueError(f"an operator's name is like 'mylib::rms_norm', and not {name!r}")
    roles = find_roles(op, outputs)
    matched = None if backward is None else match_backward(roles, backward)
    if name in _libraries:
        _libraries.pop(name)._destroy()
    library = _libraries[name] = torch.library.Library(parts[1], "FRAGMENT")
    forward = _Operator(library, parts[2], roles)
    if matched:
        gradients = _Operator(library, f"{parts[2]}_backward", matched.roles)
        forward.recorder.set_backward(matched, gradients.overload)
    return forward.overload


class _Operator:
    """Making one registers it."""

    def __init__(self, library: Any, name: str, roles: Roles) -> None:
        inputs, everything = roles.inputs, (*roles.inputs, *roles.outputs)
        self._roles, self._op = roles, roles.op
        self._in_op_order = pick([everything.index(slot) for slot in roles.declaration.arguments])
        defaults = list(map(default_values(inputs).get, (slot.name for slot in inputs)))
        # The dispatcher leaves out the last arguments if they have their defaults.
        self._left_out = [defaults[given:] for given in range(len(inputs) + 1)]
        self._arrays = [i for i, slot in enumerate(inputs) if slot.is_array]
        self._updated = [inputs.index(slot) for slot in roles.updated]
        self._conversions: list[tuple[int, Callable[[Any], Any]]] = [
            (i, _contiguous if slot.is_array else tuple)
            for i, slot in enumerate(inputs)
            if "[]" in _schema_type(slot, i) or (slot.is_array and not slot.takes_any_strides)
        ]
        # The sets of dispatch keys that have nothing between autograd and CUDA.
        self._plain_keys: set[int] = set()
        self.recorder = Recorder(name, roles, self._below_autograd)

        library.define(name + _schema(roles), tags=(torch.Tag.pt2_compliant_tag,))
        self.overload = getattr(getattr(torch.ops, library.ns), name).default
        library.impl(name, lambda *given: self._run(given), "CompositeExplicitAutograd")
        library.impl(name, self._autograd, "Autograd", with_keyset=True)
        fake = partial(self._run, is_fake=True)
        torch.library.register_fake(self.overload, lambda *given: fake(given), lib=library)

    def _autograd(self, keys: Any, *given: Any) -> Any:
        if (_any_requires_grad(*given) and torch.is_grad_enabled()) or (
            forward_ad._current_level >= 0 and any(map(_has_tangent, given))
        ):
            return self.recorder.call(keys, (*given, *self._left_out[len(given)]))
        if keys.raw_repr() in self._plain_keys:
            return self._run(given)
        return self._below_autograd(keys, given)

    def _below_autograd(self, keys: Any, given: Sequence[Any]) -> Any:
        if keys.raw_repr() not in self._plain_keys:
            remaining = keys & torch._C._after_autograd_keyset
            if remaining.highestPriorityTypeId() != torch._C.DispatchKey.CUDA:
                with torch._C._AutoDispatchBelowAutograd():
                    return self.overload.redispatch(remaining, *given)
            self._plain_keys.add(keys.raw_repr())
        return self._run(given)

    def _run(self, given: Sequence[Any], is_fake: bool = False) -> Any:
        """Results are always new and contiguous, whatever the rule returns."""
        values = [*given, *self._left_out[len(given)]]
        for i, convert in self._conversions:
            if values[i] is not None:
                values[i] = convert(values[i])
        first_output = len(values)
        for described in self._roles.describe_outputs(values):
            if type(described) is torch.Tensor and described.is_cuda and described.is_contiguous():
                values.append(torch.empty_like(described))
            else:
                values.append(self._allocate(len(values) - first_output, described, values))
        if not is_fake:
            self._op(*self._in_op_order(values))
            for i in self._updated:
                if values[i] is not None:
                    _note_update(given[i], values[i])
        if len(values) == first_output + 1:
            return values[-1]
        return tuple(values[first_output:]) or None

    def _allocate(self, output: int, described: Any, values: Sequence[Any]) -> Any:
        shape, dtype = self._roles.shape_and_dtype(self._roles.outputs[output], described)
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        device = next((values[i].device for i in self._arrays if values[i] is not None), "cuda")
        return torch.empty(shape, dtype=dtype, device=device)


def _note_update(tensor: Any, written: Any) -> None:
    if written is not tensor:
        tensor.copy_(written)
    torch.autograd.graph.increment_version(tensor)


def _has_tangent(value: object) -> bool:
    """Forward-mode differentiation needs no `requires_grad`, and must not be passed over."""
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _schema(roles: Roles) -> str:
    """Only the last arguments of a schema may have defaults."""
    declared: list[str] = []
    may_have_default = True
    for i, slot in reversed(list(enumerate(roles.inputs))):
        default = slot.default_value()
        may_have_default &= bool(default)
        text = f"{_schema_type(slot, i)} {slot.name}"
        declared.insert(0, f"{text}={default[0]}" if may_have_default else text)
    results = ", ".join(["Tensor"] * len(roles.outputs))
    return f"({', '.join(declared)}) -> {results if len(roles.outputs) == 1 else f'({results})'}"


def _schema_type(slot: Slot, place: int) -> str:
    """A struct is a list of its numbers."""
    if slot.is_array:
        kind = f"Tensor(a{place}!)" if slot.is_written else "Tensor"
    else:
        kinds = (k for pattern, k in _SCALAR_TYPES.items() if re.fullmatch(pattern, slot.held_type))
        kind = next(kinds, "Scalar[]")
    return f"{kind}?" if slot.is_optional else kind
