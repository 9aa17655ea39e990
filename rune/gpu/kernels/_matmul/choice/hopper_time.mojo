"""The time that Hopper's kernel takes. It is worked out for all sixteen widths at once, as lanes of a vector."""

from std.math import ceil, floor, iota, sqrt

from rune.gpu import ceildiv

from ..hopper.ring import (
    LIGHT_SHARED_BYTES,
    MOST_SHARED_BYTES,
    OUT_BOX_BYTES,
    SPARE_BYTES,
    box_lines,
)
from ..hopper.sums import DEPTH, MOST_WIDTH, WIDTH_UNIT
from ..hopper.tma import BOX_COLUMNS, BOX_ROW_BYTES
from ..plan import Plan, Problem
from ..schedule import BAND_ROWS
from .common import PART_BYTE, eighth_power, eighth_root, memory_time, slowest
from .rows import STRADDLING, Rows

comptime Each = SIMD[.float32, MOST_WIDTH // WIDTH_UNIT]
comptime _WIDTHS = iota[.float32, MOST_WIDTH // WIDTH_UNIT](1) * WIDTH_UNIT

# A slice takes as long as the slowest of these. Each is a time for one line of the operands.
comptime _TENSOR = 1.24  # A warpgroup multiplies by a column of B.
comptime _LAND = 1.0  # It enters shared memory.
comptime _REQUEST = 0.42  # This block asks for it.
# With every multiprocessor at work, these two add up, since both cost power.
comptime _READ = 0.2  # A warpgroup reads it from shared memory.
comptime _CACHE = 1.9  # It comes from the L2 cache.

comptime _MERGING = 0.12  # The hardware merges some requests of blocks that are not a cluster.
comptime _RAGGED_BOX = 64  # A box that reaches past the end of its rows.
comptime _LEAST_SLICE = 101  # The loop's own instructions.
comptime _LATENCY = 900  # Of a load. The other stages must last so long.

# These are paid once for each task, or once in all.
comptime _TASK = 155
comptime _BOX_STORE = 68
comptime _LAST_BOX_STORE = 52
comptime _UNALIGNED_BOX_STORE = 690
comptime _SWAPPED_BOX_STORE = 425
comptime _LAST_STORES = 0.025  # For each result of the last tile, which nothing hides.
comptime _LAST_SWAPPED_STORES = 0.06
comptime _CLUSTER_START = 160
comptime _LATE_START = 170  # A block that is not light cannot wait beside the kernel before it.
comptime SECOND_KERNEL = 1900

# A block is light if half of the shared memory holds so many stages, or all of K.
comptime _LIGHT_STAGES = 8


def least_time(problem: Problem, multiprocessors: Int) -> Float32:
    """No plan is quicker, since the memory or the tensor cores take so long."""
    var groups = problem.batch * ceildiv(problem.m, 64)
    var lines = Float32(groups * problem.n) * Float32(ceildiv(problem.k, DEPTH))
    return max(
        memory_time(problem, multiprocessors),
        _TENSOR * lines / Float32(multiprocessors),
    )


struct Tiling:
    """What the widths imply before K is split."""

    var columns: Each
    var tiles: Each
    var a_lines: Float32
    var b_lines: Each

    @always_inline
    def __init__(out self, problem: Problem, plan: Plan):
        var rows = ceildiv(problem.m, plan.height * plan.down)
        self.columns = ceil(
            Float32(problem.n) / (_WIDTHS * Float32(plan.across))
        )
        self.tiles = Float32(problem.batch * rows) * self.columns
        self.a_lines = Float32(
            box_lines(plan.height, problem.m, along_k=not problem.transpose_a)
        )
        self.b_lines = (
            _WIDTHS if problem.transpose_b else BOX_COLUMNS * _boxes()
        )

    @no_inline
    def time(
        self,
        problem: Problem,
        plan: Plan,
        rest: Each,
        splits: Each,
        multiprocessors: Int,
    ) -> Tuple[Each, SIMD[.bool, Each.length]]:
        """Returns each width's time, and whether its blocks are light."""
        var places = Float32(plan.clusters)
        var groups = Float32(ceildiv(plan.height, 64))
        var is_split = splits.gt(1)
        var parts = is_split.select(rest * splits, 0)
        var whole = is_split.select(self.tiles - rest, self.tiles)
        var whole_turns, part_turns = ceil(whole / places), ceil(parts / places)
        var slices = Float32(ceildiv(problem.k, DEPTH))
        var turns = whole_turns + part_turns

        var stage_bytes = (self.a_lines + self.b_lines) * BOX_ROW_BYTES
        var outboxes = Each(groups * 4 * 2 * OUT_BOX_BYTES)
        var reserved = turns.gt(1).select(outboxes, 0) + SPARE_BYTES
        var light_stages = floor((LIGHT_SHARED_BYTES - reserved) / stage_bytes)
        var may_be_light = Each(groups).eq(1)
        var is_light = may_be_light & light_stages.ge(
            min(slices, _LIGHT_STAGES)
        )
        var stages = is_light.select(
            light_stages, floor((MOST_SHARED_BYTES - reserved) / stage_bytes)
        )
        var sharing = (is_light & turns.gt(1)).select(Each(2), 1)
        var busy = min(whole + parts, places) * Float32(plan.cluster())
        var slice = self._slice_time(
            problem,
            plan,
            busy,
            busy / Float32(multiprocessors),
            whole.gt(0).select(Each(1), splits),
            wait=max(_LATENCY / max(stages - 1, 1), _LEAST_SLICE) / sharing,
        )

        var box = Float32(
            _BOX_STORE if problem.c_alignment >= 16 else _UNALIGNED_BOX_STORE
        )
        var last_box = (
            (BOX_COLUMNS * _boxes())
            .gt(_WIDTHS)
            .select(Each(_LAST_BOX_STORE), 0)
        )
        var stores = groups * box * _boxes() + last_box
        var part_stores, last_stores = Each(0), Float32(_LAST_STORES)
        if plan.is_swapped:
            stores = groups * _SWAPPED_BOX_STORE * _WIDTHS / BOX_COLUMNS
            part_stores, last_stores = stores, _LAST_SWAPPED_STORES
        var work = (
            whole_turns * (slices * slice + stores)
            + part_turns * (ceil(slices / splits) * slice + part_stores)
            + turns * _TASK
        )
        var area = Float32(min(plan.height, problem.m)) * _WIDTHS
        var time = (
            slowest(work, Each(memory_time(problem, multiprocessors)))
            + last_stores * area
            + is_split.select(
                SECOND_KERNEL
                + PART_BYTE * 4 * parts * Float32(plan.cluster()) * area,
                0,
            )
            + is_light.select(Each(0), _LATE_START)
            + Float32(_CLUSTER_START if plan.cluster() > 1 else 0)
        )
        # No tile is wider than it need be, and no block of a cluster is always idle.
        var n = Float32(problem.n)
        var is_useful = (_WIDTHS - WIDTH_UNIT).lt(n) & (
            _WIDTHS * Float32(plan.across - 1)
        ).lt(n)
        return is_useful.select(time, Float32.MAX), is_light

    @always_inline
    def _slice_time(
        self,
        problem: Problem,
        plan: Plan,
        busy: Each,
        load: Each,
        depths: Each,
        *,
        wait: Each,
    ) -> Each:
        """So many blocks are `busy`, which is a share `load` of the card, at so many `depths` of K.
        """
        var groups = Float32(ceildiv(plan.height, 64))
        var down, across = Float32(plan.down), Float32(plan.across)
        var a, b = Rows.of_a(problem), Rows.of_b(problem)
        var a_requests = self.a_lines / across * a.request_cost()
        var b_requests = self.b_lines / down * b.request_cost()
        var ragged = Float32(0)
        if problem.transpose_a and problem.m % BOX_COLUMNS:
            ragged += _RAGGED_BOX / across
        if not problem.transpose_b:
            b_requests = max(
                b_requests,
                (self.b_lines.gt(_WIDTHS)).select(
                    self.b_lines / down * STRADDLING, 0
                ),
            )
            ragged += _RAGGED_BOX / down if problem.n % BOX_COLUMNS else 0

        # The tiles in flight form a patch. Its rows share A, and its columns B.
        var rows = Float32(ceildiv(problem.m, plan.height * plan.down))
        var band = Float32(ceildiv(BAND_ROWS, plan.height * plan.down))
        var in_flight = busy / (down * across * depths)
        var patch_rows = min(max(in_flight / self.columns, band), rows)
        var patch_columns = max(min(in_flight / patch_rows, self.columns), 1)
        var from_cache = a_requests / _merging(patch_columns, across)
        from_cache += b_requests / _merging(patch_rows, down)
        var hot = max(
            patch_rows * b.heat(self.b_lines),
            patch_columns * a.heat(Each(self.a_lines)),
        )
        var power = load * (
            _READ * groups * (64 + _WIDTHS) + _CACHE * from_cache
        )
        # This is `slowest`, of six.
        return eighth_root(
            eighth_power(_TENSOR * groups * _WIDTHS)
            + eighth_power(_LAND * (self.a_lines + self.b_lines))
            + eighth_power(_REQUEST * (a_requests + b_requests) + ragged)
            + eighth_power(hot)
            + eighth_power(power)
            + eighth_power(wait)
        )


@always_inline
def _boxes() -> Each:
    comptime boxes = ceil(_WIDTHS / BOX_COLUMNS)
    return boxes


@always_inline
def _merging(sharers: Each, multicast: Float32) -> Each:
    return 1 if multicast > 1 else 1 + _MERGING * sqrt(sharers - 1)
