"""The tile scheduler: it maps a task's index to a tile of C and a range of K."""

from std.math import align_up

from rune.gpu import ceildiv
from rune.gpu._divisor import Divisor

from .plan import GemmPlan, Problem

# Tiles are rasterized in groups of about this many rows of C. The blocks of one wave then cover
# a rough square, and share operands in the L2 cache.
comptime RASTER_GROUP_ROWS = 2048


def split_alignment(element_bytes: Int) -> Int:
    """Returns the granularity of a split of K, which is a multiple of every kernel's K tile.
    """
    return 64 if element_bytes == 2 else 16


def split_length(k: Int, splits: Int, element_bytes: Int) -> Int:
    """Returns the length along K of every split but the last."""
    return align_up(ceildiv(max(k, 1), splits), split_alignment(element_bytes))


@fieldwise_init
struct Task(TrivialRegisterPassable):
    """One tile of one product of the batch, over `k_length` elements of K from `k_start`.
    """

    var batch: Int32
    var m_start: Int32
    var n_start: Int32
    var k_start: Int32
    var k_length: Int32
    var partial: Int32
    """The index of its partial in scratch memory, or a negative number if it covers all of K."""

    @always_inline
    def transposed(self) -> Self:
        var other = self
        other.m_start, other.n_start = self.n_start, self.m_start
        return other


struct Schedule(TrivialRegisterPassable):
    """The order of the tasks: the unsplit tiles, then split 0 of all the others, split 1, and
    so on.

    Within a product, tiles follow a serpentine path through groups of tile rows. `tile_m` and
    `tile_n` are the size of a whole cluster's tile.
    """

    var tile_m: UInt32
    var tile_n: UInt32
    var tasks: UInt32
    var unsplit_tiles: UInt32
    var split_tiles: UInt32
    var splits: UInt32
    var _columns: UInt32
    var _full_groups: UInt32
    var _tiles_per_split: Divisor
    var _tiles_per_product: Divisor
    var _tiles_per_group: Divisor
    var _group_rows: Divisor
    var _last_group_rows: Divisor
    var _k: UInt32
    var _split_length: UInt32

    @no_inline
    def __init__(out self, problem: Problem, plan: GemmPlan) raises:
        var tile_m = plan.tile_m * plan.cluster_m
        var tile_n = plan.tile_n * plan.cluster_n
        var k_length = split_length(
            problem.k, plan.splits, problem.element_bytes
        )
        var splits = ceildiv(problem.k, k_length)
        var tiles = plan.tiles(problem)
        var unsplit_tiles = tiles if splits == 1 else min(
            plan.unsplit_tiles, tiles
        )
        var tasks = unsplit_tiles + (tiles - unsplit_tiles) * splits
        if max(tasks, tiles) > Int(Int32.MAX):
            raise Error("matmul: the batch is too large for one launch")
        self.tile_m, self.tile_n = UInt32(tile_m), UInt32(tile_n)
        self.tasks, self.unsplit_tiles = UInt32(tasks), UInt32(unsplit_tiles)
        self.split_tiles = UInt32(tiles - unsplit_tiles)
        self.splits = UInt32(splits)
        var rows = ceildiv(problem.m, tile_m)
        var columns = ceildiv(problem.n, tile_n)
        var groups = max(
            (problem.m + RASTER_GROUP_ROWS // 2) // RASTER_GROUP_ROWS, 1
        )
        var group_rows = ceildiv(rows, groups)
        self._columns = UInt32(columns)
        self._full_groups = UInt32(rows // group_rows)
        self._tiles_per_split = Divisor(tiles - unsplit_tiles)
        self._tiles_per_product = Divisor(rows * columns)
        self._tiles_per_group = Divisor(group_rows * columns)
        self._group_rows = Divisor(group_rows)
        self._last_group_rows = Divisor(rows % group_rows)
        self._k, self._split_length = UInt32(problem.k), UInt32(k_length)

    @always_inline
    def k_length(self, index: UInt32) -> Int32:
        """Returns `task(index).k_length`, with less work."""
        if index < self.unsplit_tiles:
            return Int32(self._k)
        var k_start = (
            self._tiles_per_split.divmod(index - self.unsplit_tiles)[0]
            * self._split_length
        )
        return Int32(min(self._split_length, self._k - k_start))

    @always_inline
    def task(self, index: UInt32) -> Task:
        var tile, k_start = index, UInt32(0)
        if index >= self.unsplit_tiles:
            var split, split_tile = self._tiles_per_split.divmod(
                index - self.unsplit_tiles
            )
            tile = self.unsplit_tiles + split_tile
            k_start = split * self._split_length
        var batch, in_batch = self._tiles_per_product.divmod(tile)
        var group, in_group = self._tiles_per_group.divmod(in_batch)
        var is_full = group < self._full_groups
        var rows = self._group_rows if is_full else self._last_group_rows
        var column, row = rows.divmod(in_group)
        row += group * self._group_rows.value
        if group % 2:
            column = self._columns - 1 - column
        return Task(
            Int32(batch),
            Int32(row * self.tile_m),
            Int32(column * self.tile_n),
            Int32(k_start),
            self.k_length(index),
            Int32(index) - Int32(self.unsplit_tiles),
        )
