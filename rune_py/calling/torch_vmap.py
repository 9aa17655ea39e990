"""`torch.func.vmap` of an operator: one call if its sharding rule allows, and else one per item."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .torch_schema import any_requires_grad, as_tuple, map_tensors, tensors_in
from .torch_sharding import on_meta

if TYPE_CHECKING:
    from .torch_kernels import Kernels


def vmap_rule(kernels: "Kernels", info: Any, in_dims: Sequence[Any], *args: Any) -> Any:
    slots, size, values = kernels.roles.inputs, info.batch_size, kernels.with_defaults(args)
    dims = [*in_dims, *[None] * (len(values) - len(args))]
    for slot, value, dim in zip(slots, values, dims, strict=True):
        if slot.is_written and value is not None and None in (dim if slot.is_list else [dim]):
            raise RuntimeError(f"vmap: {kernels.name} updates {slot.name!r}, so it must be batched")
    # A key's numbers depend on each element's index, which folding would change.
    if size and not any(slot.is_list or slot.is_key or slot.is_written for slot in slots):
        items = [_item(value, dim, 0) for value, dim in zip(values, dims, strict=True)]
        batched = {slot.name for slot, dim in zip(slots, dims, strict=True) if dim is not None}
        outputs = {slot.name for slot in kernels.roles.outputs}
        for way in kernels.sharding.ways(kernels.allocate(map_tensors(on_meta, items))):
            split = {
                s.name
                for s, x in zip(slots, values, strict=True)
                if s.name in way and x is not None
            }
            if split == batched and all(isinstance(way.get(name), int) for name in outputs):
                return _folded(kernels, size, dims, values, way)
    updated = [i for i, slot in enumerate(slots) if slot.is_written]
    if not torch.is_grad_enabled() or not any_requires_grad(*values):
        return looped(kernels.overload, size, dims, values)
    return _looped_on_copies(kernels, size, dims, values, updated)


def _looped_on_copies(
    kernels: "Kernels", size: int, dims: Sequence[Any], values: list[Any], updated: list[int]
) -> Any:
    """A batch's items share a version counter, so updating one would spoil the others' graphs."""
    copies: list[list[Any]] = []

    def call(*item: Any) -> Any:
        copies.append(
            [map_tensors(torch.clone, [x])[0] if i in updated else x for i, x in enumerate(item)]
        )
        return kernels.overload(*copies[-1])

    results = looped(call, size, dims, values)
    for index, i in itertools.product(range(size), updated):
        targets = tensors_in([_item(values[i], dims[i], index)])
        for target, copy in zip(targets, tensors_in([copies[index][i]]), strict=True):
            target.copy_(copy)
    return results


def _folded(
    kernels: "Kernels", size: int, dims: Sequence[Any], values: list[Any], way: dict[str, Any]
) -> Any:
    """Join the items along the axes on which the op could be split."""
    for i, (slot, dim) in enumerate(zip(kernels.roles.inputs, dims, strict=True)):
        if dim is not None:
            axis = way[slot.name] % (values[i].ndim - 1)
            values[i] = values[i].movedim(dim, axis).flatten(axis, axis + 1)
    results = as_tuple(kernels.overload(*values))
    axes = [way[s.name] % y.ndim for s, y in zip(kernels.roles.outputs, results, strict=True)]
    parts = [y.unflatten(a, (size, y.shape[a] // size)) for y, a in zip(results, axes, strict=True)]
    return (parts[0], axes[0]) if len(parts) == 1 else (tuple(parts), tuple(axes))


def looped(call: Callable[..., Any], size: int, dims: Sequence[Any], args: Sequence[Any]) -> Any:
    """Return the stacked results, and their batch axes. An empty batch runs one item of zeros."""
    results = [
        call(*(_item(value, dim, i) for value, dim in zip(args, dims, strict=True)))
        for i in range(max(size, 1))
    ]
    stacked = tuple(
        None if items[0] is None else torch.stack(items)[:size]
        for items in zip(*map(as_tuple, results), strict=True)
    )
    axes = tuple(None if result is None else 0 for result in stacked)
    if isinstance(results[0], tuple):
        return stacked, axes
    return (stacked[0], 0) if stacked else (None, None)


def _item(value: Any, dim: Any, index: int) -> Any:
    if isinstance(dim, list):
        return [_item(*pair, index) for pair in zip(value, dim, strict=True)]
    if not isinstance(dim, int):
        return value
    batch = value.movedim(dim, 0)
    return batch[index] if len(batch) else batch.new_zeros(batch.shape[1:])
