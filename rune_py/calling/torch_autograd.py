"""Recording an operator's calls for PyTorch's autograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function

from .operators import ArgumentRoles, no_gradient, pick
from .torch_gradients import Gradient
from .torch_schema import any_requires_grad, tensors_in

Run = Callable[..., Any]
_has_transform = torch._C._are_functorch_transforms_active


class AutogradKernel:
    """An operator's `torch.autograd.Function`, which also returns the arrays that it updates.

    Names are resolved once, to indices into a call's inputs followed by its results.
    """

    def __init__(self, name: str, roles: ArgumentRoles, gradient: Gradient | None) -> None:
        self._name, self._roles, self._gradient = name, roles, gradient
        index = {slot.name: i for i, slot in enumerate((*roles.inputs, *roles.outputs))}
        reads, saved = (gradient.reads, gradient.saved) if gradient else ((), ())
        updated = [slot.name for slot in roles.mutated if slot.name in reads]
        returned = [*(slot.name for slot in roles.outputs), *updated]
        self._remember = gradient and gradient.remember
        self._updated = [index[each] for each in updated]
        self._given = pick([returned.index(each) for each in reads])
        self._arrays = pick([index[slot.name] for slot in saved if slot.is_array])
        self._numbers = pick([index[slot.name] for slot in saved if not slot.is_array])
        self._non_differentiable = [index[n] for n in returned if gradient and n not in reads]
        # Saved results that depend on the inputs, though autograd does not know how.
        self._constants = [
            (i, slot.name)
            for i, slot in enumerate(saved)
            if slot in roles.outputs and slot.name not in reads
        ]
        self._untracked = [
            i
            for i, slot in enumerate(roles.inputs)
            if slot.is_list or (slot in roles.mutated and slot.name not in reads)
        ]
        # The class gives its name to each result's `grad_fn`.
        methods = {"forward": self._forward, "backward": self._differentiate}
        members = {key: staticmethod(method) for key, method in methods.items()}
        function: Any = type(f"{name}_", (torch.autograd.Function,), members)
        # `Function.apply` adds only the handling of torch.func, which takes microseconds.
        self._apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]
        # What `call` does outside torch.func.
        self.record = self.call if self._untracked or self._updated else self._apply

    def call(self, run: Run, *inputs: Any) -> Any:
        """`run` is the forward pass, below autograd."""
        if self._untracked:
            self._require_tracked(inputs)
        if _has_transform():
            # torch.func has dispatched to this kernel, and does so again for each of its levels.
            with enable_single_level_autograd_function():
                returned = self._apply(partial(_with_grad, run), *inputs)
        else:
            returned = self._apply(run, *inputs)
        if not self._updated:
            return returned
        results = returned[: len(self._roles.outputs)]
        return results[0] if len(results) == 1 else results or None

    def _require_tracked(self, inputs: Sequence[Any]) -> None:
        mutated = self._roles.mutated
        if mutated and not self._gradient:
            raise RuntimeError(
                f"{self._name} writes in place, so it has no gradient without a `backward`; "
                "call it under torch.no_grad()"
            )
        for i in self._untracked:
            if any_requires_grad(inputs[i]):
                name = self._roles.inputs[i].name
                reason = (
                    "it is a list"
                    if self._roles.inputs[i].is_list
                    else f"`backward` has no 'grad_{name}'"
                )
                raise RuntimeError(f"{self._name} has no gradient for {name!r}: {reason}")

    def _forward(self, ctx: Any, run: Run, *inputs: Any) -> Any:
        results = run(*inputs)
        if self._gradient:
            listed = results if type(results) is tuple else () if results is None else (results,)
            values = inputs + listed
            ctx.save_for_backward(*self._arrays(values))
            ctx.known = self._remember and self._remember(inputs), self._numbers(values)
            if self._non_differentiable:
                ctx.mark_non_differentiable(*(values[i] for i in self._non_differentiable))
            if self._updated:
                updated = tuple(inputs[i] for i in self._updated)
                ctx.mark_dirty(*(array for array in updated if array is not None))
                return listed + updated
        return results

    def _differentiate(self, ctx: Any, *given: Any) -> tuple[Any, ...]:
        is_needed = ctx.needs_input_grad[1:]
        if not self._gradient:
            raise no_gradient(self._roles, None, self._roles.inputs[is_needed.index(True)])
        known, numbers = ctx.known
        saved = [*ctx.saved_tensors, *numbers]
        for i, name in self._constants if torch.is_grad_enabled() else ():
            saved[i] = _NoSecondDerivative.apply(
                self._name, name, saved[i], *tensors_in([*saved, *given])
            )
        return None, *self._gradient.compute(known, is_needed, self._given(given), saved)


class _NoSecondDerivative(torch.autograd.Function):  # type: ignore[misc]
    """Makes a second derivative fail that would pass through a result with no gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(operator: str, name: str, result: Any, *causes: Any) -> Any:
        return result.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.names = inputs[:2]

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        operator, name = ctx.names
        raise RuntimeError(
            f"{operator} has no second derivative, since its `backward` reads {name!r} and takes "
            f"no 'grad_{name}'. Take that too, or compute {name!r} again"
        )


def _with_grad(run: Run, *inputs: Any) -> Any:
    """A Function's forward pass turns recording off, which the levels below may need."""
    with torch.enable_grad():
        return run(*inputs)
