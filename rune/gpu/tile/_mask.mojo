"""Walking along a row of tiles, and skipping those that a mask hides entirely."""

from std.bit import count_trailing_zeros

from rune.gpu import lane_id, vote
from rune.gpu._arch.control import no_unroll, opaque
from rune.gpu._failure import fail

from ._block import Block
from ._interval import Interval, TriBool
from ._register import Tile
from ._steps import Steps


trait Mask(Deinitable, ImplicitlyCopyable):
    """Says which elements count, in a stack of matrices that has two leading axes.
    """

    def keeps(
        self, batch: Int, head: Int, row: Interval, column: Interval, /
    ) -> TriBool:
        """Is called for whole tiles and for single elements, some of them past the matrix's edges.
        """
        ...


struct MaskedSteps[M: Mask, columns: Int](Steps):
    """The `Steps` of the tiles in a band of rows in which a mask may keep something.

    The lanes of a warp judge 32 tiles at once, so it needs no table.

    Parameters:
        M: The mask's type.
        columns: The width of a tile.
    """

    var batch: Int
    """The first index of the mask's matrix."""
    var head: Int
    """Its second."""
    var _mask: Self.M
    var _rows: Interval
    var _start: Int32
    var _length: Int32
    var _scanned: Int32
    """The number of columns that have been judged."""
    var _kept: UInt32
    """A bit for each of the last 32 tiles that is still to come."""

    @always_inline
    def __init__(
        out self,
        mask: Self.M,
        batch: Int,
        head: Int,
        rows: Interval,
        start: Int,
        end: Int,
    ):
        """Finds the first tile. A whole warp must call it.

        Args:
            mask: The mask.
            batch: What the mask is given first.
            head: What it is given second.
            rows: The band's rows, as the mask numbers them, which must fit an Int32. If there are none, there are no steps.
            start: The index at which the first tile starts. The mask calls it column 0.
            end: The index to stop before.
        """
        self.batch, self.head, self._mask = batch, head, mask
        # This drops the rows' own check for overflow, which would make attention's gradient spill.
        self._rows = {rows.low, rows.high}
        self._start, self._length = Int32(start), Int32(end - start)
        if rows.low > rows.high:
            self._length = 0
        # What fits for the whole band fits for each of its tiles and elements.
        var band = mask.keeps(
            batch, head, self._rows, Interval(0, self._length - 1)
        )
        if (self._length > 0) & ~band._is_valid:
            fail[
                "a mask's values must fit an Int32, and its divisors be"
                " positive"
            ]()
        self._scanned, self._kept = 0, 0
        self._scan()

    @always_inline
    def _keeps(self, row: Interval, column: Interval) -> TriBool:
        return self._mask.keeps(self.batch, self.head, row, column)

    @always_inline
    def _judge(self, column: Int32) -> TriBool:
        var last = min(column + Int32(Self.columns), self._length) - 1
        return self._keeps(self._rows, Interval(column, last))

    @always_inline
    def _scan(mut self):
        while self._kept == 0 and self._scanned < self._length:
            no_unroll()
            var column = self._scanned + Int32(lane_id() * Self.columns)
            var is_kept = (
                column < self._length and self._judge(column).sometimes
            )
            self._kept = vote[.uint32](is_kept)
            self._scanned += Int32(32 * Self.columns)

    @doc_hidden
    @always_inline
    def __bool__(self) -> Bool:
        return self._kept != 0

    @doc_hidden
    @always_inline
    def next(mut self) -> Int:
        var tile = Int32(count_trailing_zeros(self._kept)) - 32
        var index = self._start + self._scanned + tile * Int32(Self.columns)
        self._kept &= self._kept - 1
        self._scan()
        return Int(index)

    @always_inline
    def map[
        dtype: DType, //, F: def(Scalar[dtype], Int, Int) -> Scalar[dtype]
    ](
        self, block: Block, function: F, tile: Tile[dtype, ...], step: Int
    ) -> type_of(tile):
        """Is `block.map` on the band's tile at `step`, with the mask's rows and columns.
        """
        # Otherwise the compiler would keep a part of each element's work in a register.
        var row = Int(opaque(self._rows.low))
        return block.map(function, tile, row, Int(Int32(step) - self._start))

    @always_inline
    def apply(
        self, block: Block, var tile: Tile, step: Int, *, other: tile._Number
    ) -> type_of(tile):
        """Replaces the elements that the mask hides, or that are past the end, by `other`.

        It does no work for a tile that has none.

        Args:
            block: The block.
            tile: The band's tile at `step`.
            step: One of these steps, as `SharedTile.step` gives it.
            other: The value for hidden elements.

        Returns:
            The masked tile.
        """
        comptime assert tile.columns == Self.columns, String(
            t"steps of {Self.columns} columns cannot mask a"
            t" {tile._layout.shape()} tile"
        )
        var first = Int32(step) - self._start
        if not self._judge(first).always:

            @always_inline
            def masked(
                value: tile._Number, row: Int, column: Int
            ) {imm self, imm other} -> tile._Number:
                return value if self._keeps(row, column).always else other

            tile = self.map(block, masked, tile, step)
        if self._length - first < Int32(Self.columns):
            var past_end = block.column_indices[tile.columns](
                Int(opaque(first - self._length))
            )
            tile = (past_end < 0).select(tile, other)
        return tile
