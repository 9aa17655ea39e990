"""The copies of a dynamic pipeline (Hopper), whose tiles' sizes are chosen at run time.

The dynamic pipelines of a kernel share one pool of shared memory, so smaller tiles get more
stages. Their blocks may also form clusters, which take turns to load a tile for all of them.
"""

from std.math import align_down, align_up

from rune.gpu import ceildiv, elect_one_sync, size_of
from rune.gpu._arch.cluster import cluster_ctarank, mapa
from rune.gpu._arch.mbarrier import mbarrier_arrive_expect_tx
from rune.gpu._arch.tma import cp_async_bulk_tensor_4d_load

from ._copies import cache_policy
from ._field import Place, Preparation
from ._lease import Release
from ._ring import Ring
from ._shared import Extents
from ._steps import Walk
from ._swizzle import MAX_ROW_BYTES, Panels
from ._target import TILE_ALIGNMENT
from ._tensor_map import (
    COLUMN,
    ROW,
    Coordinates,
    Matrices,
    TensorMap,
    TensorMaps,
)

comptime MAX_DYNAMIC_STAGES = 16
comptime MAX_CLUSTER = 4


def usable_multiprocessors(count: Int, cluster: Int) -> Int:
    """A cluster lies within one GPC. Pairs always fit, and fours leave up to 12 of an H100's 132 SMs idle.
    """
    var usable = count if cluster <= 2 else count * 10 // 11
    return max(align_down(usable, cluster), cluster)


struct DynamicCopies[panels: Panels](TrivialRegisterPassable):
    var extents: Extents
    var multicast: UInt32
    var _stride: UInt32
    var _evict_first: UInt32
    var _edge_rows: UInt32
    """The rows of a tile that the tensor's end cuts. The second descriptor has a box for those."""
    var _count: UInt32
    """The number of panels that it loads in this task."""
    var bytes: UInt32
    var _tensor_map: Int64
    var _offset: UInt32
    """Where its tile starts in a stage of the pool."""
    var _turn: UInt32
    var _peers: UInt16
    """A bit for each block that gets the same tiles."""
    var _policy: UInt64
    var _to_peer: UInt32
    """How far the block that this lane signals is from this block."""

    def __init__(out self):
        self.extents, self.multicast, self._evict_first = 0, 1, 0
        self._count, self._offset, self.bytes, self._tensor_map = 0, 0, 0, 0
        self._edge_rows, self._stride, self._peers = 0, 1, 0
        self._turn, self._policy, self._to_peer = 0, 0, 0

    @no_inline
    def __init__(
        out self,
        rows: Int,
        columns: Int,
        multicast: Int,
        stride: Int,
        evict_first: Bool,
    ) raises:
        comptime all_rows, all_columns = Self.panels.rows, Self.panels.columns
        comptime min_rows = 1 if Self.panels.count() == 1 else all_rows
        if not (min_rows <= rows <= all_rows and 0 < columns <= all_columns):
            raise Error(
                t"this Pipeline loads {min_rows} to {all_rows} rows and 1 to"
                t" {all_columns} columns, not {rows} by {columns}"
            )
        if not (
            min(multicast, stride) > 0
            and max(multicast, stride) <= MAX_CLUSTER
            and MAX_CLUSTER % (multicast * stride) == 0
        ):
            raise Error(
                t"a Pipeline cannot multicast to {multicast} tasks that are"
                t" {stride} apart: their product must be 1, 2 or 4"
            )
        self = {}
        self._stride = UInt32(stride if multicast > 1 else 1)
        self.extents = {UInt32(rows), UInt32(columns)}
        self.multicast, self._evict_first = UInt32(multicast), UInt32(
            evict_first
        )

    def prepare(
        mut self, mut host: Preparation, source: Matrices, maps: TensorMaps
    ) raises:
        var rows, columns = Int(self.extents[0]), Int(self.extents[1])
        var count = ceildiv(columns, comptime (Self.panels.panel_columns()))
        self._offset = UInt32(host.stage_bytes)
        host.stage_bytes += align_up(
            count * rows * MAX_ROW_BYTES, TILE_ALIGNMENT
        )
        host.cluster = max(host.cluster, Int(self.multicast * self._stride))
        maps[] = source.describe[Self.panels](host.queue, rows)
        comptime if Self.panels.count() == 1:
            self._edge_rows = UInt32(Int(source.extents[ROW]) % rows)
            if self._edge_rows:
                maps[unsafe_offset=1] = source.describe[Self.panels](
                    host.queue, Int(self._edge_rows)
                )

    @always_inline
    def begin_task(mut self, place: Place, source: Matrices, walk: Walk):
        """Zeros take longer than a load, so it leaves out what is past the end of an axis with no steps.
        """
        var rows, columns = self.extents[0], self.extents[1]
        var left = max(source.extents - walk.corner, 0).cast[.uint32]()
        self._tensor_map = place.tensor_map
        if not walk.moves_along(COLUMN):
            columns = min(columns, left[COLUMN])
        if not walk.moves_along(ROW):
            if left[ROW] == 0:
                columns = 0
            elif Self.panels.count() == 1 and left[ROW] == self._edge_rows:
                rows = self._edge_rows
                self._tensor_map += Int64(size_of[TensorMap]())
        comptime panel_columns = UInt32(Self.panels.panel_columns())
        self._count = (columns + panel_columns - 1) // panel_columns
        self.bytes = self._count * rows * MAX_ROW_BYTES

    @always_inline
    def rank_bits(self) -> UInt32:
        """The ranks of the blocks that get the same tiles differ only in these bits.
        """
        return (self.multicast - 1) * self._stride

    @always_inline
    def bind(mut self, place: Place):
        var rank = UInt32(cluster_ctarank())
        var bits = self.rank_bits()
        var first = rank & ~bits
        self._turn = (rank & bits) >> (self._stride - 1)
        var in_row = (1 << self.multicast) - 1
        self._peers = UInt16((in_row if self._stride == 1 else 0b101) << first)
        var peer = first | place.thread.lane * self._stride & bits
        self._to_peer = mapa(place.barriers, peer) - place.barriers
        self._policy = cache_policy(evict_first=Bool(self._evict_first))

    @always_inline
    def address(self, place: Place, stage: UInt32) -> UInt32:
        return place.pool.memory + self._offset + stage * place.pool.stage_bytes

    @always_inline
    def release(self, place: Place, empty: UInt32) -> Release:
        """A lane of each warp tells each block that may refill the stage."""
        return {empty + self._to_peer, place.thread.lane < self.multicast, True}

    @always_inline
    def copy[
        *, is_multicast: Bool
    ](mut self, place: Place, ring: Ring, box: Coordinates):
        """The producer warp calls it, in every block of the cluster."""
        ring.wait_until_empty()
        if elect_one_sync():
            mbarrier_arrive_expect_tx(ring.full(), self.bytes)
            if not is_multicast or self._turn == 0:
                self._load[is_multicast=is_multicast](place, ring, box)
        comptime if is_multicast:
            self._turn = (self._turn - 1) & (self.multicast - 1)

    @always_inline
    def _load[
        *, is_multicast: Bool
    ](self, place: Place, ring: Ring, var box: Coordinates):
        var dst = self.address(place, ring.stage())
        comptime for panel in range(Self.panels.count()):
            if UInt32(panel) < self._count:
                cp_async_bulk_tensor_4d_load[
                    is_hinted=True, is_multicast=is_multicast
                ](
                    dst + comptime (UInt32(panel * Self.panels.panel_bytes())),
                    self._tensor_map,
                    box,
                    ring.full(),
                    self._peers,
                    self._policy,
                )
            box[COLUMN] += comptime (Int32(Self.panels.panel_columns()))
