"""Tiles in shared memory, and moving them to and from registers."""

from rune.gpu import bitcast, ld_matrix, size_of, st_matrix
from rune.gpu._arch.shared_memory import shared

from ._any_tile import AnyTile
from ._layout import Thread
from ._lease import Lease
from ._register import Tile
from ._swizzle import Panels, moved, offset_of
from ._target import IS_HOPPER

# A lane's share of 16 rows of 32 bytes.
comptime Fragment = SIMD[.uint32, 4]
# Rows and columns, as they are stored.
comptime Extents = SIMD[.uint32, 2]


struct SharedTile[
    dtype: DType,
    rows: Int,
    columns: Int,
    is_transposed: Bool = False,
    is_dynamic: Bool = False,
](AnyTile):
    """A read-only matrix in shared memory, from a `Pipeline` or a `SharedBuffer`.

    Its memory is released after the last use of it, of its copies, and of the products that read
    it. A copy or a transpose moves no data.

    Parameters:
        dtype: The element type.
        rows: The number of rows.
        columns: The number of columns.
        is_transposed: Whether it views the transpose of what was loaded.
        is_dynamic: Whether it comes from a dynamic pipeline, which may have loaded only part of it.
    """

    comptime _DTYPE = Self.dtype
    comptime _ROWS = Self.rows
    comptime _COLUMNS = Self.columns
    comptime _IS_SHARED = True
    comptime _IS_TRANSPOSED = Self.is_transposed
    comptime _IS_DYNAMIC = Self.is_dynamic
    comptime _panels = Panels(
        Self.columns if Self.is_transposed else Self.rows,
        Self.rows if Self.is_transposed else Self.columns,
        size_of[Self.dtype](),
    )

    var step: Int
    """The value that its pipeline's steps had for this tile, such as its first row, or else 0."""
    var _address: UInt32
    var _lease: Lease
    var _loaded: Extents

    @doc_hidden
    @always_inline
    def __init__(
        out self,
        address: UInt32,
        var lease: Lease,
        step: Int,
        loaded: Extents = 0,
    ):
        self.step, self._address, self._lease = step, address, lease^
        self._loaded = loaded

    @always_inline
    def transposed(
        self,
    ) -> SharedTile[
        Self.dtype,
        Self.columns,
        Self.rows,
        not Self.is_transposed,
        Self.is_dynamic,
    ]:
        """Views the transpose."""
        return {self._address, self._lease, self.step, self._loaded}

    @always_inline
    def _loaded_columns(self) -> UInt32:
        return self._loaded[Int(not Self.is_transposed)]

    @always_inline
    def _lane_address[
        *, across_first: Bool = False
    ](self, row: UInt32, lane: UInt32) -> UInt32:
        """Returns what a lane gives `ldmatrix` for the fragment at `row`.

        Its four 8 by 8 matrices go down first, as `mma` takes A, or else `across_first`.
        """
        var first, second = lane & 8, lane >> 1 & 8
        var down = row + (second if across_first else first)
        var across = first if across_first else second
        across *= UInt32(2 // size_of[Self.dtype]())
        comptime if Self.is_transposed:
            down, across = across, down
        return self._address + offset_of[Self._panels](down + lane % 8, across)

    @always_inline
    @staticmethod
    def _fragment[row: Int, column: Int](address: UInt32) -> Fragment:
        """Loads the fragment that lies so far from that of `_lane_address`."""
        comptime down = column if Self.is_transposed else row
        comptime across = row if Self.is_transposed else column
        var matrices = ld_matrix[8, transpose=Self.is_transposed](
            shared[.bfloat16](moved[Self._panels, down, across](address))
        )
        return bitcast[.uint32, 4](matrices)

    @always_inline
    def _read[
        warps: Int
    ](self, thread: Thread) -> Tile[Self.dtype, Self.rows, Self.columns, warps]:
        var tile = Tile[Self.dtype, Self.rows, Self.columns, warps](0)
        comptime layout = tile._layout
        comptime if size_of[Self.dtype]() == 2 and Self._panels.rows > 1:
            comptime assert (
                Self.columns % 16 == 0
            ), "a shared tile must have a multiple of 16 columns to be loaded"
            var first = self._lane_address(thread.strip(), thread.lane)
            comptime for r in range(0, layout.row_slots(), 2):
                comptime for c in range(0, layout.column_slots(), 4):
                    tile._insert[r, c](
                        bitcast[Self.dtype, 8](
                            Self._fragment[layout.row(r), layout.column(c)](
                                first
                            )
                        )
                    )
        else:
            comptime assert (
                not Self.is_transposed
            ), "only a 16-bit shared matrix can be loaded transposed"
            var first = self._address + offset_of[Self._panels](
                thread.row() if Self.rows > 1 else 0, thread.column()
            )
            comptime for r in range(layout.row_slots()):
                comptime for c in range(0, layout.column_slots(), 2):
                    var pair = moved[
                        Self._panels, layout.row(r), layout.column(c)
                    ](first)
                    tile._insert[r, c](
                        shared[Self.dtype](pair).unsafe_load[
                            width=2, alignment=2 * size_of[Self.dtype]()
                        ]()
                    )
        return tile


@always_inline
def write_strip[
    panels: Panels, strip: Int, *, is_transposed: Bool = False
](address: UInt32, row: UInt32, thread: Thread, tile: Tile):
    """Writes one of a warp's strips to the shared tile's rows from `row`.

    If it `is_transposed`, which needs Hopper and 16 bits, the shared tile has only those 16 columns.
    """
    comptime if is_transposed:
        var first = address + offset_of[panels](
            thread.lane // 16 * 8 + thread.lane % 8, thread.lane & 8
        )
        comptime for c in range(0, panels.rows // 4, 4):
            st_matrix[4, transpose=True](
                shared[.bfloat16](moved[panels, 4 * c, 0](first)),
                bitcast[.float32, 4](tile._slice[2 * strip, c, 8]()),
            )
    elif IS_HOPPER and size_of[tile.dtype]() == 2:
        var first = address + offset_of[panels](
            row + thread.lane % 16, thread.lane // 16 * 8
        )
        comptime for c in range(0, panels.columns // 4, 4):
            st_matrix[4](
                shared[.bfloat16](moved[panels, 0, 4 * c](first)),
                bitcast[.float32, 4](tile._slice[2 * strip, c, 8]()),
            )
    else:
        var first = address + offset_of[panels](
            row + thread.lane // 4, thread.column()
        )
        comptime for r in range(2):
            comptime for c in range(0, panels.columns // 4, 2):
                var pair = moved[panels, 8 * r, 4 * c](first)
                shared[tile.dtype](pair).unsafe_store[
                    alignment=2 * size_of[tile.dtype]()
                ](tile._slice[2 * strip + r, c, 2]())
