"""Running an eager call on plain CUDA tensors without the dispatcher.

Each step between the dispatcher and Python costs microseconds, and for such a call the dispatcher
would only lead to autocast, autograd and the op. Packing the arguments would cost as much, so the
function is generated for its operator's signature, as a dataclass's `__init__` is.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from .declarations import Slot
from .signature import default_values
from .torch_schema import Caller, schema_type, tensors_in

if TYPE_CHECKING:
    from .torch_kernels import Kernels

_PLAIN_TYPES: dict[str, set[type]] = {
    "Tensor": {torch.Tensor, torch.nn.Parameter},
    "bool": {bool},
    "SymInt": {int},
    "float": {float, int},
    "Scalar": {float, int},
}
# The dispatcher may be able to convert what the op refuses before it runs, as a lazy negation.
_CALL = """
def call({values}):
    if {are_plain} and {first}.is_cuda and not (
        has_dispatch_mode() or has_function_mode() or has_transform()
        or is_tracing() or is_profiling() or forward_ad._current_level >= 0
    ):
        if has_autocast():
            {values} = autocast({values})
        try:
            if ({requires_grad}) and is_grad_enabled():
                return record(run, ({values}))
            return run({values})
        except (TypeError, ValueError, OverflowError, BufferError):
            pass
    return otherwise({values})
"""
_TORCH = {
    "has_dispatch_mode": torch._C._len_torch_dispatch_stack,
    "has_function_mode": torch._C._is_torch_function_mode_enabled,
    "has_transform": torch._C._are_functorch_transforms_active,
    "has_autocast": torch._C._is_any_autocast_enabled,
    "is_tracing": torch._C._is_tracing,
    "is_profiling": torch._C._autograd._profiler_enabled,
    "is_grad_enabled": torch.is_grad_enabled,
    "forward_ad": forward_ad,
}


def eager_first(kernels: "Kernels", dispatch: Caller) -> Caller:
    def autocast(*values: Any) -> Sequence[Any]:
        if kernels.is_backward or not torch.is_autocast_enabled("cuda"):
            return values
        return kernels.dtypes.autocast(list(values), "cuda")

    def otherwise(*values: Any) -> Any:
        return kernels.sharding.call(kernels, values) if _has_dtensor(values) else dispatch(*values)

    slots, signature = kernels.roles.inputs, kernels.signature
    if not slots:
        return dispatch
    scope: dict[str, Any] = {"run": kernels.run, "record": kernels.autograd.call}
    scope |= {"autocast": autocast, "otherwise": otherwise, **_TORCH}
    scope |= {f"types{i}": _plain_types(slot) for i, slot in enumerate(slots)}
    exec(_source(slots), scope)
    call: Any = scope["call"]
    # The user's names never enter the source.
    call.__code__ = call.__code__.replace(co_varnames=tuple(signature.names))
    call.__qualname__, defaults = kernels.name, default_values(slots)
    call.__defaults__ = tuple(defaults[slot.name] for slot in slots[signature.required :])
    return call  # type: ignore[no-any-return]


def _source(slots: Sequence[Slot]) -> str:
    named = {f"x{i}": slot for i, slot in enumerate(slots)}
    arrays = {name: slot for name, slot in named.items() if slot.is_array}
    first = next((name for name, slot in arrays.items() if not slot.is_optional), None)
    checks = [f"type({name}) in types{i}" for i, name in enumerate(named)]
    return _CALL.format(
        values="".join(f"{name}, " for name in named),
        are_plain=" and ".join(checks) if first else "False",
        first=first,
        requires_grad=" or ".join(f"{x} is not None and {x}.requires_grad" for x in arrays),
    )


def _plain_types(slot: Slot) -> set[type]:
    types = set() if slot.is_list else _PLAIN_TYPES.get(schema_type(slot), set())
    return types | {type(None)} if slot.is_optional else types


def _has_dtensor(values: Sequence[object]) -> bool:
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return any(isinstance(tensor, dtensor) for tensor in tensors_in(values))
