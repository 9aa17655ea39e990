"""The two kinds of backward pass: an op, and a Python function."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from .declarations import Slot
from .operators import ArgumentRoles, Backward, no_gradient, parameter_names, pick
from .signature import omitted_values
from .torch_vmap import looped

_NEEDS_GRAD = "needs_grad"


class Gradient(Protocol):
    """It reads the gradients of the results `reads`, and the forward arguments `saved`.

    It may give the gradients of the inputs `writes`. `remember` takes the inputs, and returns what
    `compute` must know of those that are not saved.
    """

    reads: list[str]
    writes: list[str]
    saved: list[Slot]
    remember: Callable[[Sequence[Any]], Any] | None

    def compute(
        self, known: Any, is_needed: Sequence[bool], given: Sequence[Any], saved: Sequence[Any]
    ) -> Sequence[Any]:
        """Return a gradient or None for each input. `given` and `saved` follow the two lists."""


class OpGradient:
    """Names are resolved once, to indices. `kernels` is the backward op's operator."""

    def __init__(self, forward: ArgumentRoles, matched: Backward, kernels: Any) -> None:
        self.matched, self._forward, self._kernels = matched, forward, kernels
        self.reads, self.writes = list(matched.grad_outputs), list(matched.grad_inputs)
        self.saved = sorted(matched.saved, key=lambda slot: not slot.is_array)
        names = [slot.name for slot in forward.inputs]
        self._computed = [(names.index(name), slot) for name, slot in matched.grad_inputs.items()]
        self._missing = [i for i, name in enumerate(names) if name not in matched.grad_inputs]
        saved = [slot.name for slot in self.saved]
        # For each computed gradient, where `_run` has a tensor like it, or None.
        self._likes = [
            self.reads.index(name) if name in self.reads
            else len(self.reads) + saved.index(name) if name in saved else None
            for name in matched.grad_inputs
        ]  # fmt: skip
        self._unsaved = [
            i for (i, _), like in zip(self._computed, self._likes, strict=True) if like is None
        ]
        self.remember: Callable[[Sequence[Any]], Any] | None = (
            self._layouts if self._unsaved else None
        )
        # `_run` lists its values in this order. For a repeated name, the first counts.
        defaults = omitted_values(matched.roles.inputs)
        listed = [
            slot.name for slot in (*matched.grad_inputs.values(), *matched.grad_outputs.values())
        ]
        listed += [*saved, *defaults]
        self._defaults = tuple(defaults.values())
        self._in_op_order = pick([listed.index(slot.name) for slot in matched.roles.inputs])

    def _layouts(self, inputs: Sequence[Any]) -> Any:
        return {
            i: (x.shape, x.stride(), x.dtype, x.device)
            for i in self._unsaved
            if (x := inputs[i]) is not None
        }

    def compute(
        self, known: Any, is_needed: Sequence[bool], given: Sequence[Any], saved: Sequence[Any]
    ) -> Sequence[Any]:
        for i in self._missing:
            if is_needed[i]:
                raise no_gradient(self._forward, self.matched, self._forward.inputs[i])
        if not (torch.is_grad_enabled() or torch._C._are_functorch_transforms_active()):
            return self._run(known, is_needed, *given, *saved)
        gradients: Sequence[Any] = _Once.apply(
            self._forward.declaration.name,
            lambda *values: tuple(self._run(known, is_needed, *values)),
            *given,
            *saved,
        )
        return gradients

    def _run(self, known: Any, is_needed: Sequence[bool], *values: Any) -> list[Any]:
        computed, gradients = [], [None] * len(is_needed)
        for (i, slot), like in zip(self._computed, self._likes, strict=True):
            array = None
            if is_needed[i] or not slot.is_optional:
                array = self._allocate(slot, known.get(i) if like is None else values[like])
                if like is not None and like < len(self.reads) and array is not None:
                    # The op turns the gradient of an updated array into that of its old value.
                    array.copy_(values[like])
            computed.append(array)
            gradients[i] = array if is_needed[i] else None
        self._kernels.overload(*self._in_op_order((*computed, *values, *self._defaults)))
        return gradients

    def _allocate(self, slot: Slot, like: Any) -> Any:
        """A gradient has its input's memory format, if the op takes any strides."""
        if like is None:
            return None
        if isinstance(like, tuple):
            shape, strides, dtype, device = like
            like = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            layout = torch.preserve_format if slot.is_tensor else torch.contiguous_format
            return self._kernels.empty_like(like, device=device, memory_format=layout)
        if slot.is_tensor:
            return self._kernels.empty_like(like)
        return self._kernels.empty_like(like, memory_format=torch.contiguous_format)


class _Once(torch.autograd.Function):  # type: ignore[misc]
    """Runs a backward op where its results may be differentiated again, or are batched."""

    @staticmethod
    def forward(name: str, run: Callable[..., Any], *values: Any) -> Any:
        return run(*values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.operator = inputs[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            f"{ctx.operator} has no second derivative; write its `backward` in Python for one"
        )

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        return looped(_Once.apply, info.batch_size, in_dims, args)


class PythonGradient:
    """Its function returns a dict by name, or the gradients of the first array inputs in order."""

    remember: Callable[[Sequence[Any]], Any] | None = None

    def __init__(self, forward: ArgumentRoles, function: Callable[..., Any]) -> None:
        self._forward, self._function = forward, function
        slots, name = forward.declaration.arguments, forward.declaration.name
        known = {slot.name: slot for slot in slots}
        written = {
            prefix + slot.python_name: slot.name
            for slot in slots
            if slot.is_written and not slot.is_list
            for prefix in ("grad_", "d")
        }
        extra = [Slot(text, "") for text in (*written, _NEEDS_GRAD)]
        wanted = parameter_names(function, (*slots, *extra), is_strict=True)
        if unknown := [n for n in wanted if n not in (*known, *written, _NEEDS_GRAD)]:
            raise TypeError(
                f"`backward` takes {unknown[0]!r}, which matches nothing in {name}. It may take "
                f"grad_y for a result y, {_NEEDS_GRAD}, and any of ({', '.join(known)})"
            )
        gradients = [n for n in wanted if n in written and n not in known]
        if not gradients:
            raise TypeError(f"`backward` must take the gradient of a result of {name}")
        self.reads = [written[n] for n in gradients]
        self.saved = sorted((known[n] for n in wanted if n in known), key=lambda s: not s.is_array)
        if lists := [slot.name for slot in self.saved if slot.is_list]:
            raise TypeError(f"`backward` cannot take a list, as {lists[0]!r} is")
        listed = [*gradients, *(slot.name for slot in self.saved), _NEEDS_GRAD]
        self._in_order = pick([listed.index(n) for n in wanted])
        self.writes = [s.name for s in forward.inputs if s.is_array and not (s.is_key or s.is_list)]

    def compute(
        self, known: Any, is_needed: Sequence[bool], given: Sequence[Any], saved: Sequence[Any]
    ) -> Sequence[Any]:
        slots, name = self._forward.inputs, self._forward.declaration.name
        needed = [slot.name for slot, is_so in zip(slots, is_needed, strict=True) if is_so]
        found = self._function(*self._in_order((*given, *saved, frozenset(needed))))
        if not isinstance(found, dict):
            listed = found if isinstance(found, tuple | list) else (found,)
            names = [*self.writes, *range(len(self.writes), len(listed))]
            found = dict(zip(names, listed, strict=False))
        if not set(found) <= set(self.writes):
            raise TypeError(f"{name}: `backward` may return only ({', '.join(self.writes)})")
        if missing := [each for each in needed if each not in found]:
            raise RuntimeError(f"{name} has no gradient for {missing[0]!r}: `backward` gives none")
        return [found[slot.name] if slot.name in needed else None for slot in slots]
