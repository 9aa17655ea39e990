"""The inner loop: a warpgroup multiplies the slices that land in the ring, and frees their stages."""

from ..._arrays import opaque
from ..work import Operands
from . import sums
from .layout import GROUP_WARPS, Layout
from .ring import Ring
from .sums import (
    DEPTH,
    LEAST_TALL_WIDTH,
    MOST_TALL_WIDTH,
    MOST_WIDTH,
    SQUARE_BOX_BYTES,
    WIDTH_UNIT,
)
from .tma import BOX_ROW_BYTES, Barrier

# A wider slice takes long enough to hide a few branches, so such widths share their loops.
comptime _WIDE = 64


struct Slices[is_tall: Bool](TrivialRegisterPassable):
    """With a sixteenth of a stage's address added, `a` and `b` describe a warpgroup's operands in it.
    """

    var a: UInt32
    var b: UInt32
    var _lane: UInt32
    var _ring: Ring

    @always_inline
    def __init__(
        out self, ring: Ring, layout: Layout, warp: UInt32, lane: UInt32
    ):
        var start = opaque(ring.start)
        var first = sums.describe(start) - start // 16
        self.a = first + warp // GROUP_WARPS * (SQUARE_BOX_BYTES // 16)
        self.b = first + layout.a_lines * (BOX_ROW_BYTES // 16)
        self._lane, self._ring = lane, ring

    @always_inline
    def multiply[
        operands: Operands,
        least: Int = LEAST_TALL_WIDTH if Self.is_tall else WIDTH_UNIT,
        most: Int = MOST_TALL_WIDTH if Self.is_tall else MOST_WIDTH,
    ](mut self, layout: Layout, depth: Int32, *, adds: UInt32) -> Barrier:
        """Finds the loop for the tile's width by bisection, and runs it.

        If `adds` is 0, the product replaces the sums. The last slice is left in flight,
        and the barrier that frees its stage is returned.
        """
        comptime if least < most and least <= _WIDE and not Self.is_tall:
            comptime middle = sums.middle_width(least, most)
            if layout.width <= UInt32(middle):
                return self.multiply[operands, least, middle](
                    layout, depth, adds=adds
                )
            return self.multiply[operands, middle + WIDTH_UNIT, most](
                layout, depth, adds=adds
            )
        else:
            var previous, left, blocks = self._ring.empty(), depth, UInt32(0)
            while True:
                var now = self._ring
                self._ring.advance(layout)
                now.full().wait(now.lap)
                sums.multiply_slice[operands, Self.is_tall, least, most](
                    layout.width,
                    now.address // 16 + self.a,
                    now.address // 16 + self.b,
                    adds=adds | blocks,
                )
                previous.arrive_in_blocks(blocks, self._lane)
                previous, blocks = now.empty(), layout.cluster()
                left -= DEPTH
                if left <= 0:
                    return previous
