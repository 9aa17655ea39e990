"""Where a shared tile keeps each element.

A tile is cut into panels of columns, whose rows take 128, 64 or 32 bytes. Within a panel, each
16-byte vector's place in its row is XORed with bits of the row's number, so that eight rows of one
column lie in different banks. TMA, `wgmma` and `ldmatrix` all use this one layout. A tile of one
row is a single panel, in its natural order.
"""

from std.bit import next_power_of_two
from std.math import align_up, gcd

from ._target import TILE_ALIGNMENT

comptime MAX_ROW_BYTES = 128
comptime _MIN_ROW_BYTES = 32
comptime _SWIZZLE_ROWS = 8
# The limit of a TMA box.
comptime _MAX_EXTENT = 256


@fieldwise_init
struct Panels(TrivialRegisterPassable):
    var rows: Int
    var columns: Int
    var element_bytes: Int

    def row_bytes(self) -> Int:
        if self.rows == 1:
            return self.columns * self.element_bytes
        return gcd(self.columns * self.element_bytes, MAX_ROW_BYTES)

    def panel_columns(self) -> Int:
        return self.row_bytes() // self.element_bytes

    def panel_bytes(self) -> Int:
        return self.rows * self.row_bytes()

    def count(self) -> Int:
        return self.columns // self.panel_columns()

    def bytes(self) -> Int:
        return self.count() * self.panel_bytes()

    def aligned_bytes(self) -> Int:
        if self.rows == 1:
            return max(MAX_ROW_BYTES, next_power_of_two(self.bytes()))
        return align_up(self.bytes(), TILE_ALIGNMENT)

    def error(self) -> String:
        var unit = _MIN_ROW_BYTES // self.element_bytes
        var extent = self.columns if self.rows == 1 else self.rows
        if (
            0 < extent <= _MAX_EXTENT
            and extent % _SWIZZLE_ROWS == 0
            and self.columns > 0
            and self.columns % unit == 0
        ):
            return ""
        return String(
            t"a shared tile cannot be {self.rows} by {self.columns}: its rows"
            t" must be a multiple of {_SWIZZLE_ROWS} up to {_MAX_EXTENT}, and"
            t" its columns a multiple of {unit}. One row may have up to"
            t" {_MAX_EXTENT} columns"
        )


@always_inline
def offset_of[panels: Panels](row: UInt32, column: UInt32) -> UInt32:
    """Returns an element's distance in bytes from the start of its tile."""
    comptime row_bytes = UInt32(panels.row_bytes())
    comptime panel_columns = UInt32(panels.panel_columns())
    comptime element_bytes = UInt32(panels.element_bytes)
    var swizzle = row * row_bytes // MAX_ROW_BYTES * 16 % row_bytes
    var byte = (column % panel_columns * element_bytes) ^ swizzle
    var panel = (
        column // panel_columns * comptime (UInt32(panels.panel_bytes()))
    )
    return panel + row * row_bytes + byte


@always_inline
def moved[panels: Panels, rows: Int, columns: Int](address: UInt32) -> UInt32:
    """Moves an element's address by constants, which most instructions take for free.

    `rows` is a multiple of 8, and adding `columns` to the element's column must not carry.
    """
    comptime panel, column = divmod(columns, panels.panel_columns())
    comptime whole = panel * panels.panel_bytes() + rows * panels.row_bytes()
    return (address ^ UInt32(column * panels.element_bytes)) + UInt32(whole)
