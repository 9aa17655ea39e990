"""The tile layer's arithmetic that needs no GPU: intervals, grids, layouts and swizzles."""
# rune: no-gpu

from std.testing import assert_equal, assert_raises, assert_true

from rune.gpu.tile import Interval, TileGrid, TriBool
from rune.gpu.tile._layout import Layout, Thread
from rune.gpu.tile._swizzle import Panels, moved, offset_of
from tests.support import Random


def comparisons(a: Interval, b: Interval, n: Int) -> List[TriBool]:
    return [
        a < b,
        a <= b + n,
        a - b > n,
        -a >= b * n,
        a * -n == b,
        a // n != b // n,
        a % n < b % 3,
        abs(a - b) < n,
        (a < n) | ~(b > a) & (b < 0),
    ]


def truths(a: Int, b: Int, n: Int) -> List[Bool]:
    return [
        a < b,
        a <= b + n,
        a - b > n,
        -a >= b * n,
        a * -n == b,
        a // n != b // n,
        a % n < b % 3,
        abs(a - b) < n,
        a < n or not b > a and b < 0,
    ]


def check_intervals(mut random: Random) raises:
    """A comparison is exact for points, and never wrong for intervals."""
    var a, b, n = (
        random.below(41) - 20,
        random.below(41) - 20,
        1 + random.below(9),
    )
    var a_end, b_end = a + 1 + random.below(6), b + 1 + random.below(6)
    var whole = comparisons(
        {start = a, end = a_end}, {start = b, end = b_end}, n
    )
    for i in range(a, a_end):
        for j in range(b, b_end):
            var points = comparisons(i, j, n)
            for k, holds in enumerate(truths(i, j, n)):
                assert_true(points[k].sometimes == holds == points[k].always)
                assert_true(
                    whole[k].sometimes if holds else not whole[k].always
                )


def check_overflows() raises:
    comptime limit = Int(Int32.MAX)
    var x = Interval(start=0, end=4)
    for fits in [
        x + (limit - 3),
        -x - (limit - 2),
        x * (limit // 3),
        x % limit,
    ]:
        assert_true((fits < x)._is_valid)
    for wraps in [
        x + (limit - 2),
        -x - limit,
        x - 2**32,
        x * (limit // 3 + 1),
        x * Int.MIN,
        -Interval(-limit - 1),
        abs(Interval(-limit - 1)),
        x // 0,
        x % -1,
        x % (2**32 + 1),
        (x * 2**30) % 7 // 2 + 1,
        Interval(start=0, end=limit + 2),
    ]:
        assert_true(not ((x < 2) | ~(wraps == x) & True)._is_valid)


def check_grid(mut random: Random) raises:
    var batch, rows, columns = (
        random.below(4),
        random.below(40),
        random.below(9),
    )
    var group = random.below(50) - 2
    var grid = TileGrid(rows, columns, batch=batch, group=group)
    assert_equal(len(grid), batch * rows * columns)
    var first_task = List(length=batch * rows, fill=0)
    var columns_done = first_task.copy()
    for task in range(len(grid)):
        var b, row, column = grid[task]
        assert_true(b < batch and row < rows and column < columns)
        assert_equal(columns_done[b * rows + row], column)
        columns_done[b * rows + row] += 1
        if column == 0:
            first_task[b * rows + row] = task
        assert_true(task - first_task[b * rows + row] <= column * max(1, group))


def check_layout(layout: Layout) raises:
    var holders = List(length=layout.rows * layout.columns, fill=0)
    var slots = List(length=layout.count(), fill=0)
    for id in range(UInt32(32 * layout.warps)):
        var thread = Thread(id // 32, id % 32, 0)
        for r in range(layout.row_slots()):
            for c in range(layout.column_slots()):
                var row = Int(thread.row()) + layout.row(r)
                holders[
                    row * layout.columns
                    + Int(thread.column())
                    + layout.column(c)
                ] += 1
                slots[layout.index(r, c)] += 1
    assert_equal(holders.count(1), len(holders))
    assert_equal(slots.count(32 * layout.warps), len(slots))


def check_swizzle[panels: Panels]() raises:
    """Each element has its own place, and eight rows of a vector lie in different banks.
    """
    var uses = List(length=panels.bytes(), fill=0)
    for column in range(UInt32(panels.columns)):
        var banks = 0
        for row in range(UInt32(panels.rows)):
            var offset = Int(offset_of[panels](row, column))
            uses[offset] += 1
            banks |= (1 << (offset // 16 % 8)) if row < 8 else 0
        assert_equal(banks, 255)
    assert_equal(uses.count(1), panels.rows * panels.columns)
    assert_equal(
        moved[panels, 8, 16](offset_of[panels](5, 6)), offset_of[panels](13, 22)
    )


def main() raises:
    var random = Random(5)
    for _ in range(2000):
        check_intervals(random)
        check_grid(random)
    check_overflows()
    with assert_raises(contains="cannot have 1 by 65536 by 65536 tasks"):
        _ = TileGrid(2**16, 2**16)
    check_layout(Layout(128, 24, 4))
    check_layout(Layout(192, 128, 12))
    check_swizzle[Panels(16, 128, 2)]()
    check_swizzle[Panels(24, 96, 2)]()
    check_swizzle[Panels(16, 48, 2)]()
    check_swizzle[Panels(16, 64, 4)]()
    print("PASS rune-gpu-tile-planning")
