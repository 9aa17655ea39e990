"""Tensors in awkward layouts, surrounded by memory that shows any stray access."""

from typing import Any

import torch

LAYOUTS = ("contiguous", "misaligned", "strided", "transposed")
# In every float dtype this is a NaN, so a stray read or an unwritten element spoils a result.
_POISON = 0xFF
_GUARD_ELEMENTS = 4096


class RedZoneTensor:
    """`tensor` is no view, so that autograd treats it as any new tensor."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, layout: str, device: Any) -> None:
        order = range(len(shape)) if layout == "transposed" else reversed(range(len(shape)))
        strides, span = [0] * len(shape), 2 if layout == "strided" else 1
        for axis in order:
            strides[axis] = span
            span *= max(1, shape[axis]) + (layout == "strided")
        offset = _GUARD_ELEMENTS + (layout == "misaligned")
        size = (offset + span + _GUARD_ELEMENTS, dtype.itemsize)
        self._bytes = torch.full(size, _POISON, dtype=torch.uint8, device=device)
        self._place = (shape, strides, offset)
        storage = self._bytes.untyped_storage()
        self.tensor = torch.empty(0, dtype=dtype, device=device).set_(
            storage, offset, shape, strides
        )

    def stray_write(self) -> int | None:
        """Return the first changed element outside the tensor, counted from its first element."""
        changed = self._bytes.ne(_POISON).any(1)
        changed.as_strided(*self._place).fill_(False)
        return int(changed.nonzero()[0]) - self._place[2] if changed.any() else None
