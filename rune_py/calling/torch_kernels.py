"""An operator's kernels: what runs for each kind of tensor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from . import torch_cache, torch_pdl, torch_pickling
from .declarations import Slot
from .operators import Rule, find_roles, match_backward, pick
from .signature import default_values
from .torch_autograd import AutogradKernel
from .torch_dry_run import run_dry
from .torch_dtypes import DtypeRules
from .torch_eager import eager_first, make_run
from .torch_gradients import Gradient, OpGradient, PythonGradient
from .torch_reference import Reference
from .torch_registry import Operator
from .torch_schema import Schema, any_requires_grad, device_of, dtype_name, map_tensors, tensors_in
from .torch_sharding import Sharding, ShardingRule
from .torch_vmap import vmap_rule

_contiguous = torch.Tensor.contiguous
_AUTOCAST_KEYS = {"cuda": "AutocastCUDA", "cpu": "AutocastCPU"}


class Options(NamedTuple):
    """The keywords of `operator`."""

    outputs: Rule | None = None
    backward: object = None
    reference: Rule | None = None
    autocast: str = "first"
    sharding: Sharding = ()


class Kernels:
    """torch_registry.py sets its `overload`, and `check` replaces `empty` and `empty_like`."""

    overload: Any

    def __init__(
        self, name: str, op: object, options: Options, module: str | None, is_backward: bool = False
    ) -> None:
        self.name, self.options, self.module, self.is_backward = name, options, module, is_backward
        self.roles = roles = find_roles(op, options.outputs)
        inputs, all_slots = roles.inputs, (*roles.inputs, *roles.outputs)
        self.signature = Schema(roles)
        self.schema = self.signature.text
        self.dtypes = DtypeRules(roles, options.autocast)
        self.sharding = ShardingRule(roles, options.sharding)
        self.empty: Callable[..., Any] = torch.empty
        self.empty_like: Callable[..., Any] = torch.empty_like
        self.in_op_order = pick([all_slots.index(slot) for slot in roles.declaration.arguments])
        self.reference = options.reference and Reference(name, roles, options.reference)
        defaults = list(map(default_values(inputs).get, (slot.name for slot in inputs)))
        # The dispatcher leaves out the last arguments if they have their defaults.
        self._trailing_defaults = [defaults[args:] for args in range(len(inputs) + 1)]
        self.conversions: dict[int, Callable[[Any], Any]] = {
            i: convert
            for i, slot in enumerate(inputs)
            if not slot.takes_any_strides
            and (convert := _contiguous if slot.is_array else self.signature.conversion(slot))
        }
        self.run = make_run(self)
        self.backward: Operator | None = None
        self.gradient = self._gradient(options.backward)
        self.autograd = AutogradKernel(name, roles, self.gradient)

        matched = self.gradient.matched if isinstance(self.gradient, OpGradient) else None
        slots = (roles.declaration.arguments, matched.roles.inputs if matched else ())
        functions = (roles.rule, None if matched else options.backward, *options[2:])
        self._matched = matched
        self.digest = torch_cache.digest_of(self.schema, slots, roles.outputs, rule=functions)
        self._digest_is_complete = is_backward or (
            torch_cache.is_self_contained(roles.rule)
            and not any(slot.has_computed_default for some in slots for slot in some)
        )

    def _gradient(self, backward: object) -> Gradient | None:
        if backward is None:
            return None
        # An op of another copy of this package has this attribute too, and is refused.
        if callable(backward) and not hasattr(backward, "_declaration"):
            return PythonGradient(self.roles, backward)
        matched = match_backward(self.roles, backward, allows_mutation=True)
        self.backward = kernels = Kernels(f"{self.name}_backward", backward, Options(), None, True)
        return OpGradient(self.roles, matched, kernels)

    def implement(self, library: Any) -> None:
        overload = self.overload
        library.impl(overload, self._compute, "CompositeExplicitAutograd")
        library.impl(overload, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(overload, lambda *args: self._fake(args), lib=library)
        if not self.is_backward:
            for device, key in _AUTOCAST_KEYS.items():
                library.impl(overload, partial(self._autocast, device), key)
            torch.library.register_vmap(overload, partial(vmap_rule, self), lib=library)
        overload._rune_kernels = self
        for handle in (overload, overload.overloadpacket):
            handle.__reduce_ex__ = partial(
                torch_pickling.reduced_operator, self, handle is overload
            )

    def wrap_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        return self.signature.wrap_call(eager_first(self, call))

    def with_defaults(self, args: Sequence[Any]) -> list[Any]:
        return [*args, *self._trailing_defaults[len(args)]]

    def new_results(self, values: Sequence[Any]) -> list[Any]:
        pairs = zip(self.roles.outputs, self.roles.describe_outputs(values), strict=True)
        return [self.new_result(slot, described, values) for slot, described in pairs]

    def new_result(self, slot: Slot, described: Any, values: Sequence[Any]) -> Any:
        if isinstance(described, torch.Tensor) and slot.is_tensor:
            return self.empty_like(described, device=device_of(values))
        shape, dtype = self.roles.shape_and_dtype(slot, described)
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        return self.empty(shape, dtype=dtype, device=device_of(values))

    def allocate(self, args: Sequence[Any]) -> list[Any]:
        """Return the converted inputs, and then the uninitialized results."""
        values = self.with_defaults(args)
        for i, convert in self.conversions.items():
            values[i] = None if values[i] is None else convert(values[i])
        return [*values, *self.new_results(values)]

    def results_in(self, values: Sequence[Any]) -> Any:
        results = tuple(values[len(self.roles.inputs) :])
        return results[0] if len(results) == 1 else results or None

    def _uses_reference(self, args: Sequence[Any]) -> bool:
        return bool(self.reference) and all(x.is_cpu for x in tensors_in(args))

    def _compute(self, *args: Any) -> Any:
        given = self.with_defaults(args)
        if not (self.reference and self._uses_reference(args)):
            return self.run(*given)
        self.dtypes.require_valid(values := self.allocate(args))
        return self.results_in(self.reference.run(given, values))

    def _fake(self, args: Sequence[Any]) -> Any:
        torch_pdl.note_traced()
        values = self.allocate(args)
        self.dtypes.require_valid(values)
        if not all(x.is_cpu for x in tensors_in(values)):
            run_dry(self.roles.op, self.in_op_order(values))
        describe = partial(self._describe_call, values)
        torch_cache.note_traced(None if self._digest_is_complete else describe)
        return self.results_in(values)

    def _describe_call(self, values: Sequence[Any]) -> object:
        """What a compiled graph bakes in of a call, including its backward call's defaults."""
        all_slots = (*self.roles.inputs, *self.roles.outputs)
        arrays = {
            slot.name: (dtype_name(value.dtype), value.ndim)
            for slot, value in zip(all_slots, values, strict=True)
            if isinstance(value, torch.Tensor)
        }
        facts = map_tensors(lambda x: (x.shape, x.stride(), x.dtype), values)
        return self.name, facts, self._matched and self._matched.computed_defaults(arrays)

    def _autocast(self, device: str, *args: Any) -> Any:
        values = self.dtypes.autocast(self.with_defaults(args), device)
        with torch.autocast(device, enabled=False):
            return self.overload(*values)

    def _autograd(self, keys: Any, *args: Any) -> Any:
        if (any_requires_grad(*args) and torch.is_grad_enabled()) or (
            forward_ad._current_level >= 0 and any(map(_has_tangent, tensors_in(args)))
        ):
            if self.backward and self._uses_reference(args):
                # The backward op cannot run here, so autograd records the reference's steps.
                return self._compute(*args)
            return self.autograd.call(partial(self._redispatch, keys), *self.with_defaults(args))
        return self._redispatch(keys, *args)

    def _redispatch(self, keys: Any, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *args)


def _has_tangent(tensor: Any) -> bool:
    """A dual tensor of forward-mode AD needs autograd even without `requires_grad`."""
    return forward_ad.unpack_dual(tensor).tangent is not None
