"""Numbering a grid of tasks, so that those that run together share data in the L2 cache."""

from rune.gpu import ceildiv
from rune.gpu._divisor import Divisor

from ._launch import MAX_TASKS


struct TileGrid(Sized, TrivialRegisterPassable):
    """Maps a task's number to a batch, a row and a column. Its `len` is the number of tasks.

    It takes all the batches' rows in groups, and each group a column at a time. A group's rows therefore stay in
    the L2 cache until it ends, and each column is read once for each group.
    """

    var _tasks: Int
    var _full_groups: UInt32
    var _rows: Divisor
    var _per_group: Divisor
    var _group_rows: Divisor
    var _last_group_rows: Divisor

    @no_inline
    def __init__(
        out self, rows: Int, columns: Int, *, batch: Int = 1, group: Int = 16
    ) raises:
        """Makes the grid, on the host.

        Args:
            rows: The number of rows of tasks.
            columns: The number of columns.
            batch: The number of such grids.
            group: The maximum number of rows in a group. Less than 1 counts as 1.

        Raises:
            If a number is negative, or there would be over 2^31 - 1 tasks.
        """
        var tasks = Float64(batch) * Float64(rows) * Float64(columns)
        if (batch | rows | columns) < 0 or tasks > MAX_TASKS:
            raise Error(
                t"a TileGrid cannot have {batch} by {rows} by {columns} tasks"
            )
        var all_rows = batch * rows if tasks else 0
        var groups = max(1, ceildiv(all_rows, max(1, min(group, all_rows))))
        var group_rows = max(1, ceildiv(all_rows, groups))
        self._tasks, self._rows = Int(tasks), Divisor(rows)
        self._full_groups = UInt32(all_rows // group_rows)
        self._per_group = Divisor(group_rows * columns)
        self._group_rows = Divisor(group_rows)
        self._last_group_rows = Divisor(all_rows % group_rows)

    @doc_hidden
    @always_inline
    def __len__(self) -> Int:
        return self._tasks

    @always_inline
    def __getitem__(self, task: Int) -> Tuple[Int, Int, Int]:
        """Returns a task's batch, row and column."""
        var group, in_group = self._per_group.divmod(UInt32(task))
        var is_full = group < self._full_groups
        var rows = self._group_rows if is_full else self._last_group_rows
        var column, place = rows.divmod(in_group)
        var batch, row = self._rows.divmod(
            place + group * self._group_rows.value
        )
        return Int(batch), Int(row), Int(column)
