"""An op as an operator of PyTorch's dispatcher.

Each trip from the dispatcher into Python costs microseconds. So the operator has its own kernel for
autograd, which runs the op itself when no other part of PyTorch is waiting below it.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .declarations import Slot
from .operators import Backward, Roles, Rule, find_roles, match_backward, no_gradient, pick
from .signature import default_values

_NAME = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)::([A-Za-z_][A-Za-z0-9_]*)")
_SCALAR_TYPES = {r"Bool": "bool", r"Byte|U?Int\d*": "SymInt", r"B?Float\w+": "float"}
_SCALAR_TYPES[r"Scalar\[.*\]"] = "Scalar"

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
    if not (parts := _NAME.fullmatch(name)):
        raise ValueError(f"an operator's name is like 'mylib::rms_norm', and not {name!r}")
    roles = find_roles(op, outputs)
    matched = None if backward is None else match_backward(roles, backward)
    if name in _libraries:
        _libraries.pop(name)._destroy()
    library = _libraries[name] = torch.library.Library(parts[1], "FRAGMENT")
    gradients = (
        _Operator(library, f"{parts[2]}_backward", matched.roles, None, None) if matched else None
    )
    return _Operator(library, parts[2], roles, matched, gradients).overload


class _Operator:
    """Making one registers it. `gradients` is the operator of the `backward` op."""

    def __init__(
        self,
        library: Any,
        name: str,
        roles: Roles,
        backward: Backward | None,
        gradients: "_Operator | None",
    ) -> None:
        self._roles, self._backward, self._gradients = roles, backward, gradients
        inputs, everything = roles.inputs, (*roles.inputs, *roles.outputs)
        self._op = roles.op
        self._in_op_order = pick([everything.index(slot) for slot in roles.declaration.arguments])
        self._defaults = list(map(default_values(inputs).get, (slot.name for slot in inputs)))
        self._arrays = [i for i, slot in enumerate(inputs) if slot.is_array]
        self._dense = [i for i in self._arrays if not inputs[i].takes_any_strides]
        self._updated = [inputs.index(slot) for slot in roles.updated]
        self._structs = [i for i, slot in enumerate(inputs) if "[]" in _schema_type(slot, i)]
        self._function = self._autograd_function(name)
        self._runs_directly: dict[int, bool] = {}

        library.define(name + _schema(roles), tags=(torch.Tag.pt2_compliant_tag,))
        self.overload = getattr(getattr(torch.ops, library.ns), name).default
        library.impl(name, self._run, "CompositeExplicitAutograd")
        library.impl(name, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self.overload, self._fake, lib=library)

    def _run(self, *given: Any) -> Any:
        values = self._prepare(given)
        outputs = self._allocate(values)
        self._op(*self._in_op_order(values + outputs))
        for i in self._updated:
            if i < len(given) and given[i] is not None:
                if values[i] is not given[i]:
                    given[i].copy_(values[i])
                torch.autograd.graph.increment_version(given[i])
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _fake(self, *given: Any) -> Any:
        outputs = self._allocate(self._prepare(given))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _prepare(self, given: Sequence[Any]) -> list[Any]:
        """The dispatcher leaves out the last arguments if they have their defaults."""
        values = [*given, *self._defaults[len(given) :]]
        for i in self._dense:
            if values[i] is not None:
                values[i] = values[i].contiguous()
        for i in self._structs:
            if values[i] is not None:
                values[i] = tuple(values[i])
        return values

    def _allocate(self, values: list[Any]) -> list[Any]:
        """Results are always new and contiguous, whatever the rule returns."""
        outputs: list[Any] = []
        for described in self._roles.describe_outputs(values):
            if isinstance(described, torch.Tensor) and described.is_cuda:
                outputs.append(_empty_like(described))
                continue
            shape, dtype = self._roles.shape_and_dtype(self._roles.outputs[len(outputs)], described)
            dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
            arrays = (values[i] for i in self._arrays if values[i] is not None)
            device = next((array.device for array in arrays), "cuda")
            outputs.append(torch.empty(shape, dtype=dtype, device=device))
        return outputs

    def _autograd(self, keys: Any, *given: Any) -> Any:
        is_recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(*given)
        if not (is_recorded or _has_tangent(given)):
            return self._below_autograd(keys, given)
        if self._updated:
            raise RuntimeError(
                f"{self.overload.name()} writes in place, so it has no gradient; "
                "call it under torch.no_grad()"
            )
        return self._function(keys, *given, *self._defaults[len(given) :])

    def _below_autograd(self, keys: Any, given: Sequence[Any]) -> Any:
        bits = keys.raw_repr()
        if bits not in self._runs_directly:
            following = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
            self._runs_directly[bits] = following == torch._C.DispatchKey.CUDA
        if self._runs_directly[bits]:
            return self._run(*given)
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *given)

    def _autograd_function(self, name: str) -> Callable[..., Any]:
        """Its class gives its name to each result's `grad_fn`."""
        methods = {"forward": self._forward, "backward": self._run_backward}
        members = {key: staticmethod(method) for key, method in methods.items()}
        function: Any = type(f"{name}_", (torch.autograd.Function,), members)
        apply: Callable[..., Any] = function.apply
        return apply

    def _forward(self, ctx: Any, keys: Any, *values: Any) -> Any:
        results = self._below_autograd(keys, values)
        if backward := self._backward:
            roles = self._roles
            outputs = results if len(roles.outputs) > 1 else (results,)
            names = (slot.name for slot in (*roles.inputs, *roles.outputs))
            known = dict(zip(names, (*values, *outputs), strict=True))
            ctx.save_for_backward(*(known[slot.name] for slot in backward.saved if slot.is_array))
            ctx.numbers = {s.name: known[s.name] for s in backward.saved if not s.is_array}
            ctx.inputs = {
                name: (array.shape, array.dtype, array.device)
                for name in backward.computed
                if (array := known[name]) is not None
            }
            ctx.mark_non_differentiable(
                *(known[slot.name] for slot in roles.outputs if slot.name not in backward.given)
            )
        return results

    def _run_backward(self, ctx: Any, *given: Any) -> tuple[Any, ...]:
        roles, backward = self._roles, self._backward
        needs = zip(roles.inputs, ctx.needs_input_grad[1:], strict=True)
        needed = {slot.name: slot for slot, is_needed in needs if is_needed}
        for slot in needed.values():
            if not (backward and slot.name in backward.computed):
                raise no_gradient(roles, backward, slot)
        assert backward and self._gradients
        if torch.is_grad_enabled():
            raise RuntimeError(f"{self.overload.name()} has no second derivative")
        arrays = (slot.name for slot in backward.saved if slot.is_array)
        values = default_values(backward.roles.inputs) | ctx.numbers
        values.update(zip(arrays, ctx.saved_tensors, strict=True))
        for slot, gradient in zip(roles.outputs, given, strict=True):
            if slot.name in backward.given:
                values[backward.given[slot.name].name] = gradient
        for name, slot in backward.computed.items():
            values[slot.name] = None
            if name in ctx.inputs and (name in needed or not slot.is_optional):
                shape, dtype, device = ctx.inputs[name]
                values[slot.name] = torch.empty(shape, dtype=dtype, device=device)
        self._gradients.overload(*(values[slot.name] for slot in backward.roles.inputs))
        found = {name: values[backward.computed[name].name] for name in needed}
        return None, *(found.get(slot.name) for slot in roles.inputs)


def _empty_like(tensor: Any) -> Any:
    if tensor.is_contiguous():
        return torch.empty_like(tensor)
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def _has_tangent(values: Sequence[Any]) -> bool:
    """Forward-mode differentiation needs no `requires_grad`, and must not be passed over."""
    forward_ad = torch.autograd.forward_ad
    return forward_ad._current_level >= 0 and any(
        isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
        for value in values
    )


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
