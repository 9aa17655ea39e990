"""Lending NumPy arrays to the GPU for one call."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from rune_py.interop.native import Support, call


@dataclass(frozen=True, order=True)
class Range:
    """Bytes of host memory."""

    start: int
    end: int


def merge_overlaps(ranges: Sequence[Range]) -> list[Range]:
    merged: list[Range] = []
    for piece in sorted(piece for piece in ranges if piece.end > piece.start):
        if merged and piece.start < merged[-1].end:
            merged[-1] = Range(merged[-1].start, max(merged[-1].end, piece.end))
        else:
            merged.append(piece)
    return merged


class DeviceCopies:
    """Device copies of host ranges. Views of one array share a copy, as they share their memory."""

    def __init__(self, support: Support, context: int) -> None:
        self._support, self._context = support, context
        self._shifts: dict[Range, int] = {}

    def address(self, piece: Range) -> int:
        holders = (whole for whole in self._shifts if whole.start <= piece.start < whole.end)
        return next((piece.start + self._shifts[whole] for whole in holders), 0)

    @contextmanager
    def holding(self, ranges: Sequence[Range]) -> Iterator[None]:
        library = self._support.library
        with ExitStack() as buffers:
            for whole in merge_overlaps(ranges):
                handle, address = ctypes.c_int64(), ctypes.c_int64()
                # Keep the host's offset from a 16-byte boundary, and with it each view's alignment.
                lead = whole.start % 16
                size = lead + whole.end - whole.start
                call(
                    library.rune_allocate,
                    self._context,
                    size,
                    *map(ctypes.byref, (handle, address)),
                )
                buffers.callback(library.rune_free, handle)
                self._shifts[whole] = address.value + lead - whole.start
                self._copy(whole, to_device=True)
            yield

    def copy_back(self, ranges: Sequence[Range]) -> None:
        for piece in merge_overlaps(ranges):
            self._copy(piece, to_device=False)

    def _copy(self, piece: Range, *, to_device: bool) -> None:
        places = (self.address(piece), piece.start, piece.end - piece.start)
        call(self._support.library.rune_copy, self._context, int(to_device), *places)
