"""An operator's reference: the plain function that stands in for its op."""

from collections.abc import Sequence
from typing import Any

import torch

from .operators import ArgumentRoles, Rule, arguments_for
from .torch_schema import map_tensors, tensors_in


class Reference:
    def __init__(self, name: str, roles: ArgumentRoles, function: Rule) -> None:
        self._name, self._roles, self._function = name, roles, function
        self._inputs = arguments_for(function, roles.inputs, is_strict=True)
        self._written = [slot for slot in roles.declaration.arguments if slot.is_written]

    def expected(self, values: Sequence[Any]) -> dict[str, Any]:
        """Map the name of each written array to its value, or to None."""
        names, returned = [s.name for s in self._written], self._function(*self._inputs(values))
        if isinstance(returned, dict) and set(returned) == set(names):
            returned = tuple(returned[name] for name in names)
        elif len(names) == 1 and (self._written[0].is_list or not isinstance(returned, tuple)):
            returned = (returned,)
        if isinstance(returned, tuple | list) and len(returned) == len(names):
            arrays = [value for value in returned if value is not None]
            if arrays and all(isinstance(x, torch.Tensor | list | tuple) for x in arrays):
                return dict(zip(names, returned, strict=True))
        raise TypeError(f"{self._name}: `reference` must return ({', '.join(names)}), as tensors")

    def run(self, given: Sequence[Any], values: list[Any]) -> list[Any]:
        """Update the `given` inputs, and replace the results, which end `values`."""
        roles = self._roles
        # What it returns may be views of the arrays that it replaces.
        expected = self.expected(map_tensors(torch.clone, values) if roles.mutated else values)
        for i, slot in enumerate((*roles.inputs, *roles.outputs)):
            if (value := expected.get(slot.name)) is None or values[i] is None:
                continue
            is_input = i < len(given)
            targets = tensors_in([given[i] if is_input else values[i]])
            for target, source in zip(targets, tensors_in([value]), strict=True):
                if target.shape != source.shape:
                    raise ValueError(
                        f"{self._name}: `reference` gives {slot.name!r} the shape "
                        f"{tuple(source.shape)}, and it has {tuple(target.shape)}"
                    )
                if is_input:
                    target.copy_(source)
                else:
                    # Under `vmap`, only a tensor that is made from `source` is batched as it is.
                    result = source.new_empty_strided(
                        target.shape, target.stride(), dtype=target.dtype
                    )
                    values[i] = result.copy_(source)
        return values
