"""Calling an operator on DTensors: redistribute them, and run it on each rank's local tensors.

That happens above autograd, so the backward pass also sees only local tensors.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from .operators import ArgumentRoles, arguments_for
from .torch_schema import as_tuple, map_tensors, tensors_in

if TYPE_CHECKING:
    from .torch_kernels import Kernels

# One way to split a call: the axis of each array that is split, or "sum" for a result.
Way = Mapping[str, int | str]
Sharding = Sequence[Way] | Callable[..., Sequence[Way]]


class ShardingRule:
    def __init__(self, roles: ArgumentRoles, sharding: Sharding) -> None:
        self._roles, self._sharding = roles, sharding
        if callable(sharding):
            self._inputs = arguments_for(sharding, roles.inputs, is_strict=True)
        else:
            self._checked(sharding or ())

    def ways(self, values: Sequence[Any]) -> list[dict[str, Any]]:
        """The ways whose axes exist, for these inputs and then results.

        In a list, `{"x": 0, "y": 0}` means rows, and must not split a lone row. So a way that would
        split only last axes must name them as -1.
        """
        rule, roles = self._sharding, self._roles
        slots = (*roles.inputs, *roles.outputs)
        ranks = [
            (s.name, x.ndim) for s, v in zip(slots, values, strict=True) for x in tensors_in([v])
        ]
        ways = self._checked(rule(*self._inputs(values)) if callable(rule) else rule or ())

        def fits(way: Way) -> bool:
            split = [(axis, rank) for name, rank in ranks if isinstance(axis := way.get(name), int)]
            is_on_rows = not callable(rule) and all(axis == rank - 1 for axis, rank in split)
            return not is_on_rows and all(-rank <= axis < rank for axis, rank in split)

        return list(filter(fits, ways))

    def _checked(self, ways: Sequence[Way]) -> list[dict[str, Any]]:
        roles = self._roles
        arrays = [slot.name for slot in roles.declaration.arguments if slot.is_array]
        outputs = [slot.name for slot in roles.outputs]
        written = {slot.name for slot in (*roles.outputs, *roles.mutated)}
        for way in ways:
            is_valid = isinstance(way, Mapping) and all(
                name in arrays and (type(axis) is int or (axis == "sum" and name in outputs))
                for name, axis in way.items()
            )
            if not is_valid or not written <= set(way):
                raise TypeError(
                    f"{roles.declaration.name}: `sharding` lists dicts that give an axis for some "
                    f"of ({', '.join(arrays)}), and an axis or 'sum' for each that is written. "
                    f"It has {way!r}"
                )
        return [dict(way) for way in ways]

    def call(self, kernels: "Kernels", inputs: Sequence[Any]) -> Any:
        from torch.distributed.tensor import DTensor, Partial, Replicate

        slots = self._roles.inputs
        mesh = next(x.device_mesh for x in tensors_in(inputs) if isinstance(x, DTensor))
        arrays = {s.name: x for s, x in zip(slots, inputs, strict=True) if not s.is_key}
        for name, value in arrays.items():
            if any(getattr(x, "device_mesh", None) != mesh for x in tensors_in([value])):
                raise TypeError(f"{kernels.name}: {name!r} must be a DTensor on the others' mesh")
        wholes = kernels.allocate(map_tensors(on_meta, inputs))
        ways = self.ways(wholes)
        chosen = [_cheapest(ways, arrays, axis) for axis in range(mesh.ndim)]

        def to_local(name: str, tensor: Any) -> Any:
            placements = _placements(chosen, name, tensor.ndim)
            # Each rank has only its own part of the gradient of what all of them read.
            gradient = [
                Partial() if way and placement == Replicate() else placement
                for way, placement in zip(chosen, placements, strict=True)
            ]
            if tuple(placements) != tensor.placements:
                tensor = tensor.redistribute(placements=placements)
            return tensor.to_local(grad_placements=gradient)

        local = [
            _local_key(value, mesh, chosen)
            if slot.is_key
            else map_tensors(partial(to_local, slot.name), [value])[0]
            for slot, value in zip(slots, inputs, strict=True)
        ]
        # Autograd forbids updating what `to_local` returns.
        updated = [i for i, slot in enumerate(slots) if slot.is_written]
        for i in updated if torch.is_grad_enabled() else ():
            [local[i]] = map_tensors(lambda x: x.clone() if x.requires_grad else x, [local[i]])
        results = as_tuple(kernels.overload(*local))

        def from_local(name: str, part: Any, whole: Any) -> Any:
            placements = _placements(chosen, name, whole.ndim)
            return DTensor.from_local(
                part, mesh, placements, shape=whole.shape, stride=whole.stride()
            )

        for i in updated:
            for whole, part in zip(tensors_in([inputs[i]]), tensors_in([local[i]]), strict=True):
                whole.copy_(from_local(slots[i].name, part, whole))
        names = (slot.name for slot in self._roles.outputs)
        return kernels.results_in([*inputs, *map(from_local, names, results, wholes[len(slots) :])])


def _cheapest(ways: Sequence[Way], arrays: Mapping[str, Any], mesh_axis: int) -> Way:
    """The way that the most arrays are already split by, or none if no array is."""

    def matches(way: Way) -> int:
        return sum(
            tensor.placements[mesh_axis].is_shard(int(way[name]) % tensor.ndim)
            for name, value in arrays.items()
            if name in way
            for tensor in tensors_in([value])
        )

    return max([{}, *ways], key=matches)


def _placements(chosen: Sequence[Way], name: str, rank: int) -> list[Any]:
    from torch.distributed.tensor import Partial, Replicate, Shard

    axes = (way.get(name) for way in chosen)
    return [
        Replicate() if axis is None else Shard(axis % rank) if isinstance(axis, int) else Partial()
        for axis in axes
    ]


def _local_key(key: Any, mesh: Any, chosen: Sequence[Way]) -> Any:
    """Ranks that compute the same values share a key, and those that do not have their own."""
    from torch.distributed._functional_collectives import all_gather_tensor
    from torch.distributed.tensor import DTensor

    key, shard = key.full_tensor() if isinstance(key, DTensor) else key, 0
    for axis, way in enumerate(chosen):
        key = all_gather_tensor(key, 0, (mesh, axis))[: len(key)]
        shard = shard * mesh.size(axis) + (mesh.get_local_rank(axis) if way else 0)
    return key ^ shard


def on_meta(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
