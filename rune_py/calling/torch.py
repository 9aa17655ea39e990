"""An op as an operator of PyTorch's dispatcher.

Each call from the dispatcher into Python costs microseconds. So the Autograd kernel runs the op
directly, with no redispatch, when the next dispatch key is CUDA.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from . import torch_cache, torch_pdl
from .operators import (
    ArgumentRoles,
    Backward,
    Rule,
    find_roles,
    foreign_frontend,
    match_backward,
    pick,
    require_version,
)
from .signature import default_values
from .torch_autograd import AutogradKernel
from .torch_registry import Operator, register, registry
from .torch_schema import Schema, device_of, dtype_name, tensors_in

# The first release whose compile caches have `cache_key_tag`.
OLDEST_PYTORCH = (2, 7)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*::([A-Za-z_][A-Za-z0-9_]*)")

require_version("PyTorch", torch.__version__, OLDEST_PYTORCH)
_contiguous = torch.Tensor.contiguous
# PyTorch 2.7 lacks the native function, which is faster.
_any_requires_grad = getattr(torch._C, "_any_requires_grad", None) or (
    lambda *args: any(tensor.requires_grad for tensor in tensors_in(args))
)


def operator(name: str, op: object, *, outputs: Rule | None = None, backward: object = None) -> Any:
    """Register `op` as the operator `name`, such as "mylib::rms_norm", and return that.

    The arrays that the op may write are the operator's results. `outputs` takes any of the other
    arguments by name, and describes each result by a tensor like it, or by a shape and a
    dtype. With no `outputs`, the operator writes its arguments in place.

    A `RandomKey` that a call leaves out is drawn from PyTorch's generator.

    `backward` is an op that writes `grad_x` for an input `x`, reads `grad_y` for an output `y`, and
    may read any of the forward op's arguments under the same name. It is registered too, with
    "_backward" after the name. A second call with the same name replaces the operator, and makes
    `torch.compile` compile again.
    """
    if other := foreign_frontend(op, "torch"):
        return other.operator(name, op, outputs=outputs, backward=backward)
    if not (parts := _NAME.fullmatch(name)):
        raise ValueError(f"an operator's name is like 'mylib::rms_norm', and not {name!r}")
    roles = find_roles(op, outputs)
    matched = None if backward is None else match_backward(roles, backward)
    kernels = _Kernels(parts[1], roles, matched)
    register(name, kernels)
    torch_cache.update_tag()
    return kernels.overload


class _Kernels:
    """The dispatcher kernels of one operator. torch_registry.py sets its `overload`."""

    overload: Any

    def __init__(
        self,
        name: str,
        roles: ArgumentRoles,
        matched: Backward | None = None,
        *,
        is_backward: bool = False,
    ) -> None:
        inputs, all_slots = roles.inputs, (*roles.inputs, *roles.outputs)
        schema = Schema(roles)
        self.schema, self.is_backward, self._schema = schema.text, is_backward, schema
        self._name, self._roles, self._op, self._matched = name, roles, roles.op, matched
        self._in_op_order = pick([all_slots.index(slot) for slot in roles.declaration.arguments])
        defaults = list(map(default_values(inputs).get, (slot.name for slot in inputs)))
        # The dispatcher leaves out the last arguments if they have their defaults.
        self._trailing_defaults = [defaults[args:] for args in range(len(inputs) + 1)]
        # A list is never copied, and the op itself increments its tensors' versions.
        self._mutated = [inputs.index(slot) for slot in roles.mutated if not slot.is_list]
        self._conversions: list[tuple[int, Callable[[Any], Any]]] = [
            (i, convert)
            for i, slot in enumerate(inputs)
            if not slot.takes_any_strides
            and (convert := _contiguous if slot.is_array else schema.conversion(slot))
        ]
        # The sets of dispatch keys that have nothing between autograd and CUDA.
        self._direct_keysets: set[int] = set()
        self.autograd = AutogradKernel(name, roles, self._below_autograd)
        self.backward: Operator | None = None
        if matched:
            self.backward = _Kernels(f"{name}_backward", matched.roles, is_backward=True)
            self.autograd.set_backward(matched, self.backward)

        slots = (roles.declaration.arguments, matched.roles.inputs if matched else ())
        self.digest = torch_cache.digest_of(self.schema, slots, roles.outputs, rule=roles.rule)
        self._digest_is_complete = is_backward or (
            torch_cache.is_self_contained(roles.rule)
            and not any(slot.has_computed_default for some in slots for slot in some)
        )

    def implement(self, library: Any) -> None:
        library.impl(self.overload, lambda *args: self._run(args), "CompositeExplicitAutograd")
        library.impl(self.overload, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self.overload, lambda *args: self._fake(args), lib=library)

    def wrap_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        return self._schema.wrap_call(call)

    def _fake(self, args: Sequence[Any]) -> Any:
        torch_pdl.note_traced()
        results = self._run(args, is_fake=True)
        describe = partial(self._describe_call, args, results)
        torch_cache.note_traced(None if self._digest_is_complete else describe)
        return results

    def _describe_call(self, args: Sequence[Any], results: Any) -> object:
        """What a compiled graph bakes in of a call, including its backward call's defaults."""
        values = [*args, *self._trailing_defaults[len(args)]]
        values += results if isinstance(results, tuple) else [results] * len(self._roles.outputs)
        all_slots = (*self._roles.inputs, *self._roles.outputs)
        arrays = {
            slot.name: (dtype_name(value.dtype), value.ndim)
            for slot, value in zip(all_slots, values, strict=True)
            if isinstance(value, torch.Tensor)
        }
        facts = list(map(_facts, values))
        return self._name, facts, self._matched and self._matched.computed_defaults(arrays)

    def _autograd(self, keys: Any, *args: Any) -> Any:
        if (_any_requires_grad(*args) and torch.is_grad_enabled()) or (
            forward_ad._current_level >= 0 and any(map(_has_tangent, tensors_in(args)))
        ):
            return self.autograd.call(keys, (*args, *self._trailing_defaults[len(args)]))
        if keys.raw_repr() in self._direct_keysets:
            return self._run(args)
        return self._below_autograd(keys, args)

    def _below_autograd(self, keys: Any, args: Sequence[Any]) -> Any:
        if keys.raw_repr() not in self._direct_keysets:
            remaining = keys & torch._C._after_autograd_keyset
            if remaining.highestPriorityTypeId() != torch._C.DispatchKey.CUDA:
                with torch._C._AutoDispatchBelowAutograd():
                    return self.overload.redispatch(remaining, *args)
            self._direct_keysets.add(keys.raw_repr())
        return self._run(args)

    def _run(self, args: Sequence[Any], is_fake: bool = False) -> Any:
        """Results are always new and contiguous, whatever the rule returns."""
        values = [*args, *self._trailing_defaults[len(args)]]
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
            if registry.needs_pdl_fence:
                torch_pdl.fence()
            for i in self._mutated:
                if values[i] is not None:
                    _write_back(args[i], values[i])
        if len(values) == first_output + 1:
            return values[-1]
        return tuple(values[first_output:]) or None

    def _allocate(self, output: int, described: Any, values: Sequence[Any]) -> Any:
        shape, dtype = self._roles.shape_and_dtype(self._roles.outputs[output], described)
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        return torch.empty(shape, dtype=dtype, device=device_of(values))


def _facts(value: object) -> object:
    if isinstance(value, list):
        return list(map(_facts, value))
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value


def _write_back(tensor: Any, written: Any) -> None:
    if written is not tensor:
        tensor.copy_(written)
    torch.autograd.graph.increment_version(tensor)


def _has_tangent(tensor: Any) -> bool:
    """A dual tensor of forward-mode AD needs autograd even without `requires_grad`."""
    return forward_ad.unpack_dual(tensor).tangent is not None
