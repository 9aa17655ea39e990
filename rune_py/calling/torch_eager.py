"""Running an eager call on plain CUDA tensors without the dispatcher.

Each step between the dispatcher and Python costs microseconds, and for such a call the dispatcher
would only lead to autocast, autograd and the op.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from .declarations import Slot
from .operators import Selector, pick
from .signature import default_values
from .torch_schema import Caller, any_requires_grad, schema_type, tensors_in

if TYPE_CHECKING:
    from .torch_kernels import Kernels

# For some types and keywords: what puts the arguments in order, if they need it and are complete,
# and the index of the first tensor, if all are plain.
_Plan = tuple[Selector | None, int | None]
_PLAIN_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": (torch.Tensor, torch.nn.Parameter),
    "bool": (bool,),
    "SymInt": (int,),
    "float": (float, int),
    "Scalar": (float, int),
}
# What the op refuses before it runs, the dispatcher may be able to convert, as a lazy negation.
_REFUSALS = (TypeError, ValueError, OverflowError, BufferError)

_has_dispatch_mode = torch._C._len_torch_dispatch_stack
_has_function_mode = torch._C._is_torch_function_mode_enabled
_has_transform = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing
_is_profiling = torch._C._autograd._profiler_enabled
_has_autocast = torch._C._is_any_autocast_enabled
_is_grad_enabled = torch.is_grad_enabled


def eager_first(kernels: "Kernels", dispatch: Caller) -> Caller:
    slots, names = kernels.roles.inputs, kernels.signature.names
    defaults = tuple(map(default_values(slots).get, (slot.name for slot in slots)))
    run, record = kernels.run, kernels.autograd.call
    plans: dict[tuple[object, ...], _Plan] = {}

    def places(count: int, keywords: Sequence[str]) -> list[int] | None:
        """Where each input is among the positional values, the keywords' and the defaults."""
        given = [*names[:count], *keywords]
        is_complete = set(names[: kernels.signature.required]) <= set(given) <= set(names)
        if not is_complete or len(set(given)) != count + len(keywords):
            return None
        return [given.index(n) if n in given else len(given) + i for i, n in enumerate(names)]

    def plan_for(values: Sequence[Any], count: int, keywords: Sequence[str]) -> _Plan:
        if (order := places(count, keywords)) is None:
            return None, None
        tensors = [i for i in order if isinstance(values[i], torch.Tensor)]
        if tensors and all(map(_is_plain, slots, pick(order)(values))):
            return None if count == len(slots) else pick(order), tensors[0]
        return pick(order), None

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            given = (*args, *kwargs.values())
            key = (*map(type, given), *kwargs)
        else:
            given, key = args, (*map(type, args),)
        try:
            order, first = plans[key]
        except KeyError:
            order, first = plans[key] = plan_for(given + defaults, len(args), list(kwargs))
        if first is None:
            if order and _has_dtensor(given):
                return kernels.sharding.call(kernels, order(given + defaults))
        elif given[first].is_cuda and not (
            _has_dispatch_mode()
            or _has_function_mode()
            or _has_transform()
            or _is_tracing()
            or _is_profiling()
            or forward_ad._current_level >= 0
        ):
            values = order(given + defaults) if order else given
            if _has_autocast() and not kernels.is_backward and torch.is_autocast_enabled("cuda"):
                values = kernels.dtypes.autocast(list(values), "cuda")
            try:
                if _is_grad_enabled() and any_requires_grad(*values):
                    return record(run, values)
                return run(*values)
            except _REFUSALS:
                pass
        return dispatch(*args, **kwargs)

    return call


def _is_plain(slot: Slot, value: object) -> bool:
    if value is None:
        return slot.is_optional
    return not slot.is_list and type(value) in _PLAIN_TYPES.get(schema_type(slot), ())


def _has_dtensor(values: Sequence[object]) -> bool:
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return any(isinstance(tensor, dtensor) for tensor in tensors_in(values))
