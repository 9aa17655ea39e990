"""Recording an operator's calls for PyTorch's autograd, and running its backward op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .operators import ArgumentRoles, Backward, no_gradient, pick
from .signature import omitted_values
from .torch_registry import Operator


class AutogradKernel:
    """An operator's `torch.autograd.Function`. `run` is the forward pass, below autograd.

    Names are resolved once, to indices into a call's inputs followed by its results.
    """

    def __init__(
        self, name: str, roles: ArgumentRoles, run: Callable[[Any, Sequence[Any]], Any]
    ) -> None:
        self._name, self._roles, self._run = name, roles, run
        self._backward: Backward | None = None
        self._lists = [i for i, slot in enumerate(roles.inputs) if slot.is_list]
        # The class gives its name to each result's `grad_fn`.
        methods = {"forward": self._forward, "backward": self._differentiate}
        members = {key: staticmethod(method) for key, method in methods.items()}
        function: Any = type(f"{name}_", (torch.autograd.Function,), members)
        # `Function.apply` adds only the handling of torch.func, which takes microseconds.
        self._apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def set_backward(self, backward: Backward, operator: Operator) -> None:
        roles, self._backward, self._operator = self._roles, backward, operator
        index = {slot.name: i for i, slot in enumerate((*roles.inputs, *roles.outputs))}
        arrays = [slot.name for slot in backward.saved if slot.is_array]
        numbers = [slot.name for slot in backward.saved if not slot.is_array]
        self._arrays, self._numbers = (pick([index[n] for n in some]) for some in (arrays, numbers))
        self._non_differentiable = [
            index[s.name] for s in roles.outputs if s.name not in backward.grad_outputs
        ]
        self._computed = [(index[name], slot) for name, slot in backward.grad_inputs.items()]
        self._without_gradient = [
            index[s.name] for s in roles.inputs if s.name not in backward.grad_inputs
        ]

        # `_differentiate` lists its values in this order. For a repeated name, the first counts.
        defaults = omitted_values(backward.roles.inputs)
        given = (backward.grad_outputs.get(slot.name) for slot in roles.outputs)
        listed = [slot.name for _, slot in self._computed]
        listed += [*(slot.name if slot else "" for slot in given), *arrays, *numbers, *defaults]
        self._defaults = tuple(defaults.values())
        self._in_op_order = pick([listed.index(slot.name) for slot in backward.roles.inputs])

    def call(self, keys: Any, inputs: Sequence[Any]) -> Any:
        if self._roles.mutated:
            raise RuntimeError(
                f"{self._name} writes in place, so it has no gradient; "
                "call it under torch.no_grad()"
            )
        for i in self._lists:
            if any(tensor.requires_grad for tensor in inputs[i] or ()):
                raise no_gradient(self._roles, self._backward, self._roles.inputs[i])
        if torch._C._are_functorch_transforms_active():
            raise RuntimeError(f"torch.func cannot differentiate {self._name}; use torch.autograd")
        return self._apply(keys, *inputs)

    def _forward(self, ctx: Any, keys: Any, *inputs: Any) -> Any:
        results = self._run(keys, inputs)
        if self._backward:
            values = inputs + (results if type(results) is tuple else (results,))
            ctx.save_for_backward(*self._arrays(values))
            ctx.numbers = self._numbers(values)
            ctx.like = [
                None if (x := inputs[i]) is None else (x.shape, x.dtype, x.device)
                for i, _ in self._computed
            ]
            if self._non_differentiable:
                ctx.mark_non_differentiable(*(values[i] for i in self._non_differentiable))
        return results

    def _differentiate(self, ctx: Any, *given: Any) -> tuple[Any, ...]:
        roles, is_needed = self._roles, ctx.needs_input_grad[1:]
        for i in self._without_gradient if self._backward else range(len(is_needed)):
            if is_needed[i]:
                raise no_gradient(roles, self._backward, roles.inputs[i])
        if torch.is_grad_enabled():
            raise RuntimeError(f"{self._name} has no second derivative")
        computed, gradients = [], [None] * len(is_needed)
        for (i, slot), like in zip(self._computed, ctx.like, strict=True):
            if like and (is_needed[i] or not slot.is_optional):
                computed.append(torch.empty(like[0], dtype=like[1], device=like[2]))
                gradients[i] = computed[-1] if is_needed[i] else None
            else:
                computed.append(None)
        values = (*computed, *given, *ctx.saved_tensors, *ctx.numbers, *self._defaults)
        self._operator.overload(*self._in_op_order(values))
        return None, *gradients
