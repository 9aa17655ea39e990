"""Pickling an operator, and so a model that holds one.

One that a module defines at its top level is pickled by name, as a function is. Any other carries
its op and its Python functions. An operator that already has the name is never replaced.
"""

import pickle
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .._errors import RuneError
from .pickling import Reduced, reduced
from .torch_registry import registry

if TYPE_CHECKING:
    from .torch_kernels import Kernels

_being_pickled: ContextVar[tuple["Kernels", ...]] = ContextVar("being_pickled", default=())


class _Definition:
    """It is pickled as bytes. `copy.copy`, which PyTorch calls as it traces, never needs those."""

    def __init__(self, kernels: "Kernels") -> None:
        self._kernels = kernels

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        kernels = self._kernels
        token = _being_pickled.set((*_being_pickled.get(), kernels))
        try:
            return bytes, (cloudpickle.dumps((kernels.roles.op, kernels.options._asdict())),)
        finally:
            _being_pickled.reset(token)


def reduced_operator(kernels: "Kernels", is_overload: bool, protocol: int) -> Reduced:
    name, module = kernels.overload.name(), kernels.module
    if kernels in _being_pickled.get():
        # One of its own functions calls it, and is unpickled before it exists.
        return LateOperator(name).__reduce__()
    is_importable = module in sys.modules and module not in ("__main__", "__mp_main__")
    return reduced(
        "operator",
        name=name,
        module=module if is_importable else None,
        definition=None if is_importable else _Definition(kernels),
        is_overload=is_overload,
    )


@dataclass(frozen=True)
class LateOperator:
    """It finds its operator when it is called."""

    name: str

    def __call__(self, *args: Any, **named: Any) -> Any:
        return registry.named[self.name].operator.overload(*args, **named)

    def __reduce__(self) -> Reduced:
        return reduced("late operator", name=self.name)


def find_operator(
    name: str, module: str | None, definition: bytes | None, is_overload: bool
) -> Any:
    if module:
        import_module(module)
    with registry.lock:
        if name not in registry.named and definition:
            from .torch import make_operator

            op, options = pickle.loads(definition)
            make_operator(name, op, options, None)
        if name not in registry.named:
            raise RuneError(f"{module} no longer defines the operator {name}, which a pickle names")
        overload = registry.named[name].operator.overload
    return overload if is_overload else overload.overloadpacket
