"""The tile scheduler: it maps a task's index to a tile of C and a range of K."""

from std.bit import log2_floor
from std.math import align_up

from rune.gpu import ceildiv
from rune.gpu._divisor import Divisor
from rune.gpu.tile import TileGrid

from .plan import GemmKernel, GemmPlan, Problem

# Tiles are rasterized in groups of about this many rows of C. The blocks of one wave then cover
# a rough square, and share operands in the L2 cache.
comptime RASTER_GROUP_ROWS = 2048


def split_alignment(element_bytes: Int) -> Int:
    """Returns the granularity of a split of K, which is a multiple of every kernel's K tile.
    """
    return 16 if element_bytes == 4 else 128 // element_bytes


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


struct Schedule(TrivialRegisterPassable):
    """The order of the tasks: the unsplit tiles, then split 0 of all the others, split 1, and
    so on. A cluster's tiles are consecutive.
    """

    var tile_m: UInt32
    var tile_n: UInt32
    var tasks: UInt32
    var unsplit_tiles: UInt32
    var split_tiles: UInt32
    var splits: UInt32
    var _grid: TileGrid
    var _cluster_m_bits: UInt32
    var _cluster_n_bits: UInt32
    var _tiles_per_split: Divisor
    var _k: UInt32
    var _split_length: UInt32

    @no_inline
    def __init__(out self, problem: Problem, plan: GemmPlan) raises:
        var k_length = split_length(
            problem.k, plan.splits, problem.element_bytes
        )
        var splits = max(
            ceildiv(problem.k, k_length), Int(plan.kernel != GemmKernel.NONE)
        )
        var tiles = plan.tiles(problem)
        var unsplit_tiles = tiles if splits == 1 else min(
            plan.unsplit_tiles, tiles
        )
        var tasks = unsplit_tiles + (tiles - unsplit_tiles) * splits
        if max(tasks, tiles) > Int(Int32.MAX):
            raise Error("matmul: the batch is too large for one launch")
        self.tile_m, self.tile_n = UInt32(plan.tile_m), UInt32(plan.tile_n)
        self.tasks, self.unsplit_tiles = UInt32(tasks), UInt32(unsplit_tiles)
        self.split_tiles = UInt32(tiles - unsplit_tiles)
        self.splits = UInt32(splits)
        var height = plan.tile_m * plan.cluster_m
        var rows = ceildiv(problem.m, height)
        var groups = max(
            (problem.m + RASTER_GROUP_ROWS // 2) // RASTER_GROUP_ROWS, 1
        )
        self._grid = TileGrid(
            rows,
            ceildiv(problem.n, plan.tile_n * plan.cluster_n),
            batch=problem.batch,
            group=ceildiv(rows, groups),
        )
        self._cluster_m_bits = UInt32(log2_floor(plan.cluster_m))
        self._cluster_n_bits = UInt32(log2_floor(plan.cluster_n))
        self._tiles_per_split = Divisor(tiles - unsplit_tiles)
        self._k, self._split_length = UInt32(problem.k), UInt32(k_length)

    @always_inline
    def task(self, index: UInt32) -> Task:
        var tile, k_start, k_length = index, UInt32(0), self._k
        if index >= self.unsplit_tiles:
            var split, split_tile = self._tiles_per_split.divmod(
                index - self.unsplit_tiles
            )
            tile = self.unsplit_tiles + split_tile
            k_start = split * self._split_length
            k_length = min(self._split_length, self._k - k_start)
        var m_bits, n_bits = self._cluster_m_bits, self._cluster_n_bits
        var batch, row, column = self._grid[Int(tile >> m_bits + n_bits)]
        return Task(
            Int32(batch),
            Int32(_in_cluster(row, tile, m_bits) * self.tile_m),
            Int32(_in_cluster(column, tile >> m_bits, n_bits) * self.tile_n),
            Int32(k_start),
            Int32(k_length),
            Int32(index) - Int32(self.unsplit_tiles),
        )


@always_inline
def _in_cluster(cluster: Int, tile: UInt32, bits: UInt32) -> UInt32:
    return UInt32(cluster) << bits | tile & ((1 << bits) - 1)
