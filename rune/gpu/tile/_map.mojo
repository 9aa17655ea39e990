"""Calling a function on the elements of tiles that lie inside a matrix, and on no others."""

from ._layout import STRIP_ROWS, Thread
from ._register import Tile


@always_inline
def map_inside[
    dtype: DType,
    to: DType,
    F: def(Scalar[dtype], Scalar[dtype], Int, Int) -> SIMD[to, 4],
    //,
    outputs: Int,
](
    thread: Thread,
    function: F,
    a: Tile[dtype, ...],
    b: type_of(a),
    corner: Tuple[Int, Int],
    end: Tuple[Int, Int],
) -> Array[a._Of[to], outputs]:
    """Returns a tile for each of the first `outputs` of a function of two tiles.

    Calls are fastest with no branch between them, since their loads then overlap. So a thread replaces each of its rows and columns that is outside with its first, values and
    all. The function then sees a repeat of a real call.
    """
    comptime layout, rows, columns = a._layout, a.rows, a.columns
    comptime assert min(rows, columns) > 1, "a map with ends takes a matrix"
    comptime last_strip = layout.row(layout.row_slots() - 2)
    var row = corner[0] + Int(thread.row())
    var column = corner[1] + Int(thread.column())
    var height = Int32(max(0, min(end[0] - row, rows)))
    var width = Int32(max(0, min(end[1] - column, columns)))
    var warp_end = corner[0] + Int(thread.strip()) + last_strip + STRIP_ROWS
    var is_whole = warp_end <= end[0] and corner[1] + columns <= end[1]
    var results = Array[a._Of[to], outputs](fill={Scalar[to]()})
    comptime for is_edge in [False, True]:
        if is_edge != is_whole and (not is_edge or min(height, width) > 0):
            comptime for c in range(layout.column_slots()):
                comptime across = layout.column(c)
                var has_column = not is_edge or Int32(across) < width
                var j = column + (across if has_column else 0)
                comptime for r in range(layout.row_slots()):
                    comptime down = layout.row(r)
                    var has_row = not is_edge or not r or Int32(down) < height
                    var got = function(
                        _nearest[r, c](a, has_row, has_column),
                        _nearest[r, c](b, has_row, has_column),
                        row + (down if has_row else 0),
                        j,
                    )
                    comptime for t in range(outputs):
                        results[t]._set[r, c](got[t])
    return results^


@always_inline
def _nearest[
    r: Int, c: Int
](tile: Tile, has_row: Bool, has_column: Bool) -> Scalar[tile.dtype]:
    var own = tile._get[r, c]() if has_column else tile._get[r, 0]()
    var first = tile._get[0, c]() if has_column else tile._get[0, 0]()
    return own if has_row else first
