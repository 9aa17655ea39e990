"""A block's shared memory: a ring of stages, each consumer warp's outbox, and the barriers."""

from std.math import align_up

from rune.gpu import (
    block_idx,
    ceildiv,
    fence_mbarrier_init,
    grid_dim,
    inlined_assembly,
)

from ..plan import Plan
from ..schedule import Task
from ..shared import dynamic_shared
from ..work import Operands, Work
from .sums import DEPTH, SWIZZLE_BYTES
from .tma import BOX_COLUMNS, BOX_ROW_BYTES, Barrier

comptime PRODUCERS = 2
comptime WARP_ROWS = 16
comptime GROUP_WARPS = 4
comptime OUT_BOX_BYTES = WARP_ROWS * BOX_ROW_BYTES
comptime MOST_SHARED_BYTES = 227 * 1024
comptime LIGHT_SHARED_BYTES = 113 * 1024
comptime _MOST_STAGES = 32
# Room to align the ring, and for its barriers.
comptime SPARE_BYTES = SWIZZLE_BYTES + 16 * _MOST_STAGES


def box_lines(lines: Int, extent: Int, *, along_k: Bool) -> Int:
    """Returns how many of a tile's `lines` a stage holds, in an operand that has `extent`.

    `wgmma` reads whatever follows in place of the others, and their results are not stored.
    """
    return align_up(min(lines, extent), 8 if along_k else BOX_COLUMNS)


struct Layout(TrivialRegisterPassable):
    """The sizes that a plan gives to a block."""

    var height: UInt32
    var width: UInt32
    var down: UInt32
    var across: UInt32
    var a_lines: UInt32
    var b_lines: UInt32
    var stages: UInt32
    var out_boxes: UInt32
    var has_aligned_results: Bool
    var stores_in_bulk: Bool
    var first_outbox: UInt32
    """How far past the first stage it is. A block with one task has its outboxes in the ring."""
    var shared_bytes: UInt32

    @no_inline
    def __init__(out self, work: Work, operands: Operands, plan: Plan):
        var c = work.results.c
        self.height, self.width = UInt32(plan.height), UInt32(plan.width)
        self.down, self.across = UInt32(plan.down), UInt32(plan.across)
        self.a_lines = UInt32(
            box_lines(plan.height, c.rows, along_k=not operands.transpose_a)
        )
        self.b_lines = UInt32(
            box_lines(plan.width, plan.width, along_k=operands.transpose_b)
        )
        self.has_aligned_results = c.has_aligned_rows()
        var has_boxes = (
            self.has_aligned_results
            and min(plan.width, c.columns) >= BOX_COLUMNS
        )
        if plan.is_swapped:
            has_boxes = plan.swaps_whole_boxes(c.rows)
        self.stores_in_bulk = (
            has_boxes and c.element_bytes == 2 and work.schedule.whole > 0
        )
        var turns = ceildiv(Int(work.schedule.tasks), plan.clusters)
        var slices = turns * ceildiv(Int(work.schedule.depth(0)), DEPTH)
        var in_ring = turns == 1
        var warps = 4 if plan.height <= 64 else 8
        var stage = Int(self.a_lines + self.b_lines) * BOX_ROW_BYTES
        self.out_boxes = UInt32(4 if in_ring else 2)
        var outboxes = warps * Int(self.out_boxes) * OUT_BOX_BYTES
        var overreach = max(0, warps * WARP_ROWS * BOX_ROW_BYTES - stage)
        var after = overreach if in_ring else outboxes
        var room = LIGHT_SHARED_BYTES if plan.is_light else MOST_SHARED_BYTES
        var stages = min(
            (room - SPARE_BYTES - after) // stage, max(slices, 2), _MOST_STAGES
        )
        self.stages = UInt32(stages)
        self.first_outbox = UInt32(0 if in_ring else stages * stage)
        self.shared_bytes = UInt32(
            SPARE_BYTES + max(stages * stage + after, outboxes)
        )

    @always_inline
    def cluster(self) -> UInt32:
        return self.down * self.across

    @always_inline
    def consumer_warps(self) -> UInt32:
        return UInt32(4 if self.height <= 64 else 8)

    @always_inline
    def stage_bytes(self) -> UInt32:
        return (self.a_lines + self.b_lines) * BOX_ROW_BYTES

    @always_inline
    def outbox(self, warp: UInt32) -> UInt32:
        """Returns how far past the first stage a warp's outbox is."""
        return self.first_outbox + warp * self.out_boxes * OUT_BOX_BYTES


struct Place(TrivialRegisterPassable):
    """Where a block is in its cluster, and the cluster's next task."""

    var row: UInt32
    var column: UInt32
    var task: UInt32

    @always_inline
    def __init__(out self):
        """The grid has a cluster's shape in x and y, and the clusters along z.
        """
        self.row, self.column = UInt32(block_idx.x), UInt32(block_idx.y)
        self.task = UInt32(block_idx.z)

    @always_inline
    def advance(mut self):
        self.task += UInt32(grid_dim.z)

    @always_inline
    def corner(self, task: Task, layout: Layout) -> Tuple[Int32, Int32]:
        """Returns the block's first row and column."""
        return (
            task.top + Int32(self.row * layout.height),
            task.left + Int32(self.column * layout.width),
        )


struct Ring(TrivialRegisterPassable):
    """A stage of the ring, which holds a slice of A and then one of B."""

    var address: UInt32
    var lap: UInt32
    var start: UInt32
    """The first stage's address. The barriers lie just before it."""
    var _barriers: UInt32

    @always_inline
    def __init__(out self):
        """A kernel makes one and copies it, since each call names the shared memory anew.
        """
        self.start = (dynamic_shared() + SPARE_BYTES - 1) & ~UInt32(
            SWIZZLE_BYTES - 1
        )
        self.address, self.lap = self.start, 0
        self._barriers = self.start - 16

    @always_inline
    def set_up_barriers(self, layout: Layout, warp: UInt32):
        """One thread of each consumer warp calls it. More lanes would be no quicker, since ptxas runs them in turn.
        """
        var stage, own = warp, self
        while stage < layout.stages:
            own._barriers = self.start - 16 * (stage + 1)
            own.full().reset(PRODUCERS)
            own.empty().reset(layout.consumer_warps() * layout.cluster())
            stage += layout.consumer_warps()
        fence_mbarrier_init()

    @always_inline
    def full(self) -> Barrier:
        return Barrier(self._barriers)

    @always_inline
    def empty(self) -> Barrier:
        return Barrier(self._barriers + 8)

    @always_inline
    def advance(mut self, layout: Layout):
        var is_last = self._barriers == self.start - 16 * layout.stages
        self.address = (
            self.start if is_last else self.address + layout.stage_bytes()
        )
        # Mojo 1.2 miscompiles a choice between two bare fields here, so each side subtracts.
        self._barriers = self.start - 16 if is_last else self._barriers - 16
        self.lap ^= UInt32(is_last)


@always_inline
def await_barriers(layout: Layout):
    """Waits until every block of the cluster has set up its barriers.

    Each thread that has not left calls it once. They may do so in different branches.
    """
    inlined_assembly["barrier.sync 0;", NoneType, constraints="~{memory}"]()
    if layout.cluster() > 1:
        inlined_assembly[
            "barrier.cluster.arrive.relaxed; barrier.cluster.wait;",
            NoneType,
            constraints="~{memory}",
        ]()
