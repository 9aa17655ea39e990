"""Dividing a product among blocks."""

from rune.gpu import ceildiv


@fieldwise_init
struct TileGrid[height: Int, width: Int, band: Int = 8](
    TrivialRegisterPassable
):
    """The tiles of a result, ordered to and fro along bands of `band` tile rows.

    The blocks that run at one time then cover a compact patch, and share their
    operands in the L2 cache.
    """

    var rows: UInt32
    var columns: UInt32

    @always_inline
    def __init__(out self, *, m: Int32, n: Int32):
        self.rows = (UInt32(m) + UInt32(Self.height - 1)) // UInt32(Self.height)
        self.columns = (UInt32(n) + UInt32(Self.width - 1)) // UInt32(
            Self.width
        )

    @always_inline
    def count(self) -> UInt32:
        return self.rows * self.columns

    @always_inline
    def corner(self, index: UInt32) -> Tuple[Int32, Int32]:
        """Returns the first row and column of a tile."""
        var band_tiles = UInt32(Self.band) * self.columns
        var top = index // band_tiles * UInt32(Self.band)
        var band_rows = min(UInt32(Self.band), self.rows - top)
        var place = index % band_tiles
        var row, column = top + place % band_rows, place // band_rows
        if index // band_tiles % 2:
            column = self.columns - 1 - column
        return Int32(row) * Int32(Self.height), Int32(column) * Int32(
            Self.width
        )


def busiest_area[height: Int, width: Int](m: Int, n: Int, workers: Int) -> Int:
    """Returns how many results the busiest worker computes, padding included.
    """
    return (
        ceildiv(ceildiv(m, height) * ceildiv(n, width), workers)
        * height
        * width
    )
