"""The two functions that run an operator's op: `run`, and `call`, which may skip the dispatcher.

For an eager call on plain CUDA tensors, the dispatcher would only lead to autocast, autograd and
the op. Beside a launch, each Python frame or packing of arguments costs a microsecond. So both are
generated for the operator's signature, as a dataclass's `__init__` is.
"""

import sys
from collections.abc import Sequence
from textwrap import indent
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from . import torch_pdl
from .declarations import Slot
from .signature import default_values
from .torch_registry import registry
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
    if {are_plain} and {is_cuda} and not (
        has_dispatch_mode() or has_function_mode() or has_transform()
        or is_tracing() or is_profiling() or forward_ad._current_level >= 0
    ):
        if has_autocast():
            {values} = autocast({values})
        try:
            if ({requires_grad}) and is_grad_enabled():
                return record(run, {values})
{body}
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
    "Tensor": torch.Tensor,
    "registry": registry,
    "fence": torch_pdl.fence,
}


def make_run(kernels: "Kernels") -> Caller:
    """Return a function that takes every input's value, and returns the op's new results."""
    source = f"def run({_listed(_names(kernels))}):\n{indent(_body(kernels), '    ')}"
    return _defined(kernels, source)["run"]  # type: ignore[no-any-return]


def eager_first(kernels: "Kernels", dispatch: Caller) -> Caller:
    def autocast(*values: Any) -> Sequence[Any]:
        if kernels.is_backward or not torch.is_autocast_enabled("cuda"):
            return values
        return kernels.dtypes.autocast(list(values), "cuda")

    def otherwise(*values: Any) -> Any:
        return kernels.sharding.call(kernels, values) if _has_dtensor(values) else dispatch(*values)

    slots, signature = kernels.roles.inputs, kernels.signature
    arrays = {x: slot for x, slot in zip(_names(kernels), slots, strict=True) if slot.is_array}
    if not arrays:
        return dispatch
    required = [f"{x}.is_cuda" for x, slot in arrays.items() if not slot.is_optional]
    source = _CALL.format(
        values=_listed(_names(kernels)),
        are_plain=" and ".join(f"type({x}) in types_of_{x}" for x in _names(kernels)),
        is_cuda=required[0] if required else "False",
        requires_grad=" or ".join(f"{x} is not None and {x}.requires_grad" for x in arrays),
        body=indent(_body(kernels), " " * 12),
    )
    scope = _defined(kernels, source)
    scope |= {f"types_of_x{i}": _plain_types(slot) for i, slot in enumerate(slots)}
    scope |= {"run": kernels.run, "record": kernels.autograd.record}
    scope |= {"autocast": autocast, "otherwise": otherwise}
    call = scope["call"]
    # The user's names never enter the source.
    own = (f".{name}" for name in call.__code__.co_varnames[len(slots) :])
    call.__code__ = call.__code__.replace(co_varnames=(*signature.names, *own))
    call.__qualname__, defaults = kernels.name, default_values(slots)
    call.__defaults__ = tuple(defaults[slot.name] for slot in slots[signature.required :])
    return call  # type: ignore[no-any-return]


def _body(kernels: "Kernels") -> str:
    """Convert the inputs, allocate the results, call the op, and copy any update back."""
    roles, values, lines = kernels.roles, _names(kernels), []
    for i in kernels.conversions:
        lines.append(f"y{i} = None if x{i} is None else convert{i}(x{i})")
        values[i] = f"y{i}"
    results, given = [f"r{i}" for i in range(len(roles.outputs))], f"({_listed(values)})"
    if len(results) == 1:
        is_dense = "" if roles.outputs[0].is_tensor else " and like.is_contiguous()"
        lines.append(f"like = rule({_listed(roles.rule_inputs(values))})")
        lines.append(f"if type(like) is Tensor and like.is_cuda{is_dense}:")
        lines.append("    r0 = kernels.empty_like(like)")
        lines.append(f"else: r0 = kernels.new_result(roles.outputs[0], like, {given})")
    elif results:
        lines.append(f"{_listed(results)} = kernels.new_results({given})")
    lines.append(f"op({_listed(kernels.in_op_order([*values, *results]))})")
    lines.append("if registry.needs_pdl_fence: fence()")
    for i in kernels.conversions:
        if roles.inputs[i].is_written:
            lines.append(f"if y{i} is not x{i}: x{i}.copy_(y{i})")
    return "\n".join([*lines, f"return {', '.join(results)}"])


def _defined(kernels: "Kernels", source: str) -> dict[str, Any]:
    roles = kernels.roles
    scope: dict[str, Any] = {"kernels": kernels, "roles": roles, **_TORCH}
    scope |= {"op": roles.op._call, "rule": roles.rule}
    scope |= {f"convert{i}": convert for i, convert in kernels.conversions.items()}
    exec(compile(source, f"<{kernels.name}>", "exec"), scope)
    return scope


def _names(kernels: "Kernels") -> list[str]:
    return [f"x{i}" for i in range(len(kernels.roles.inputs))]


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _plain_types(slot: Slot) -> set[type]:
    types = set() if slot.is_list else _PLAIN_TYPES.get(schema_type(slot), set())
    return types | {type(None)} if slot.is_optional else types


def _has_dtensor(values: Sequence[object]) -> bool:
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return any(isinstance(tensor, dtensor) for tensor in tensors_in(values))
