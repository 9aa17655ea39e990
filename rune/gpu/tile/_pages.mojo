"""Finding the rows of a paged tensor through its table."""

from std.math import gcd

from rune.gpu import In
from rune.gpu._divisor import Divisor
from rune.gpu._failure import fail

from ._global import Global
from ._tensor_map import MAX_EXTENT, RANK, ROW, Coordinates, Matrices


struct PageTable(TrivialRegisterPassable):
    """Maps a sequence, head, position and channel to a page, head, row and channel.
    """

    var _address: Int
    var _strides: SIMD[.int64, 2]
    var _sequences: Int32
    var _pages: Int32
    var _page_rows: Divisor
    var _capacity: Int32
    var box_rows: Int32
    """So many rows of a tile always share a page."""

    @no_inline
    def __init__(
        out self, table: In[.int32], pages: Matrices, tile_rows: Int
    ) raises:
        if pages.rank != RANK or table.shape.rank != 2:
            raise Error(
                t"a paged Pipeline takes pages of {RANK} axes and a table of 2,"
                t" not {pages.rank} and {table.shape.rank}"
            )
        var page_rows = Int(pages.extents[ROW])
        var width = table.shape[1]
        if max(table.shape[0], width) > MAX_EXTENT // max(1, page_rows):
            raise Error(
                t"a paged Pipeline takes extents below 2^30, not {table.shape}"
                t" pages of {page_rows} rows"
            )
        self._address = Int(table.unsafe_ptr())
        self._strides = {Int64(table.stride(0)), Int64(table.stride(1))}
        self._sequences, self._pages = Int32(table.shape[0]), pages.extents[0]
        self._page_rows = Divisor(page_rows)
        self._capacity = Int32(width * page_rows)
        self.box_rows = Int32(gcd(page_rows, tile_rows))

    @always_inline
    def checked_end(self, end: Int) -> Int32:
        """Returns the position to stop before."""
        if end == Int.MAX:
            return self._capacity
        if UInt(end) > UInt(self._capacity):
            fail["a sequence's length is outside its page table"]()
        return Int32(end)

    @always_inline
    def locate(self, var at: Coordinates, end: Int32) -> Coordinates:
        """A position from `end` on has no page, and gets a row that is out of bounds.
        """
        var index, row = self._page_rows.divmod(UInt32(at[ROW]))
        var page = Int32(0)
        var exists = UInt32(at[ROW]) < UInt32(end) and UInt32(at[0]) < UInt32(
            self._sequences
        )
        if exists:
            var entry = Int64(at[0]) * self._strides[0]
            entry += Int64(index) * self._strides[1]
            page = Global[.int32](unsafe_from_address=self._address)[
                unsafe_offset=Int(entry)
            ]
            if UInt32(page) >= UInt32(self._pages):
                fail["a page table names a page that does not exist"]()
        at[0], at[ROW] = page, Int32(row) if exists else MAX_EXTENT
        return at
