"""Having an op check the arguments of a call that is being traced."""

from collections.abc import Sequence
from typing import Any

import torch

from .arrays import Array
from .function import OpCalls
from .torch_schema import dtype_name

# The arrays are this far apart, so that none overlaps another.
_SPACING = 2**50


def run_dry(op: OpCalls, values: Sequence[Any]) -> None:
    """Symbolic sizes take the values of the traced example. Those that have none end the check."""
    addresses = iter(range(_SPACING, 2**63, _SPACING))

    def example(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(example, value))
        if isinstance(value, torch.Tensor):
            axes = example(value.shape), example(value.stride())
            return Array(next(addresses), dtype_name(value.dtype), *axes, False, device=0)
        if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return value
        if value.node.hint is None:
            raise _DependsOnDataError
        return value.node.hint

    try:
        examples = example(values)
    except _DependsOnDataError:
        return
    op._run_dry(examples)


class _DependsOnDataError(Exception):
    pass
