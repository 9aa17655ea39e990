"""Shared memory for a tile that the kernel has computed."""

from rune.gpu import size_of
from rune.gpu._arch.tma import fence_proxy_async
from rune.gpu._failure import fail

from ._block import Block
from ._field import Place, SharedField
from ._lease import Leases
from ._register import Tile
from ._shared import SharedTile, write_strip
from ._swizzle import Panels
from ._target import IS_HOPPER


struct SharedBuffer[dtype: DType, rows: Int, columns: Int, stages: Int = 1](
    ImplicitlyCopyable, SharedField
):
    """A field of a `TileKernel` that turns a `Tile` into a `SharedTile`.

    That is how a computed tile is transposed, or becomes the second operand of `dot`.

    Parameters:
        dtype: The element type.
        rows: The tile's rows, up to 256.
        columns: The tile's columns, which must take a multiple of 32 bytes.
        stages: 1, or 2 for twice the memory and one barrier in place of two.
    """

    comptime _STAGES = 0
    comptime _panels = Panels(Self.rows, Self.columns, size_of[Self.dtype]())

    var _place: Place
    var _leases: Leases
    var _stage_offset: UInt32

    def __init__(out self):
        """Makes the field. `launch_tiles` gives it its memory."""
        comptime assert not Self._panels.error(), Self._panels.error()
        comptime assert Self.rows > 1 and Self.stages in (
            1,
            2,
        ), "a SharedBuffer holds a matrix, in 1 or 2 stages"
        self._place, self._leases, self._stage_offset = {}, {}, 0

    @always_inline
    def share(
        mut self, tile: Tile
    ) -> SharedTile[Self.dtype, Self.rows, Self.columns]:
        """Converts a tile to `dtype`, writes it, and waits for the whole block.

        The launch fails if the buffer's previous tile is still in use.
        """
        comptime assert (
            tile.rows == Self.rows and tile.columns == Self.columns
        ), String(
            t"a {Self.rows} by {Self.columns} SharedBuffer cannot hold a"
            t" {tile._layout.shape()} tile"
        )
        self._place.require_set()
        if self._leases.span():
            fail["a SharedBuffer was written while its tile was in use"]()
        var thread, values = self._place.thread, tile.cast[Self.dtype]()
        # Other warps may still be reading the previous tile. They had finished with the one before
        # it when they reached its barrier.
        comptime if Self.stages == 1:
            Block[tile.warps](thread).sync()
        else:
            self._stage_offset ^= comptime (
                UInt32(Self._panels.aligned_bytes())
            )
        var address = self._place.memory + self._stage_offset
        comptime for strip in range(tile._layout.strips()):
            comptime row = UInt32(tile._layout.row(2 * strip))
            write_strip[Self._panels, strip](
                address, thread.strip() + row, thread, values
            )
        comptime if IS_HOPPER:
            fence_proxy_async()
        Block[tile.warps](thread).sync()
        return {address, self._leases.issue({0, False, False}), 0}

    @staticmethod
    def _shared_bytes() -> Int:
        return Self.stages * Self._panels.aligned_bytes()

    @always_inline
    def _bind(mut self, place: Place):
        self._place, self._leases, self._stage_offset = place, {}, 0
