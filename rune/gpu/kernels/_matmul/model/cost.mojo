"""The time that a plan takes: waves of blocks, each bound by arithmetic, bandwidth or latency."""

from std.math import sqrt

from rune.gpu import ceildiv
from rune.gpu.tile._aligned_copy import LINE_BYTES
from rune.gpu.tile._dynamic import usable_multiprocessors

from ..plan import GemmPlan, Problem
from ..schedule import RASTER_GROUP_ROWS
from .blocks import BlockShape

comptime _SCHEDULERS = 4
# A number for A, and one for B.
comptime _Both = SIMD[.float32, 2]


@fieldwise_init
struct Costs(TrivialRegisterPassable):
    """One kernel's constants. All but four ratios are nanoseconds, on one SM of a busy card.
    """

    var multiply: Float32
    """A multiply-add."""
    var load: Float32
    """The instructions that read a byte of shared memory, and that write one."""
    var staging: Float32
    var shared: Float32
    """A byte through shared memory."""
    var stall: Float32
    """The time that a scheduler with one warp waits, over the time that it works."""
    var crowding: Float32
    """How much slower a lone wave runs if its blocks may share SMs."""
    var l2: Float32
    """A byte from the L2 cache."""
    var straddling: Float32
    """How much more that costs if its row straddles two cache lines."""
    var merging: Float32
    """How well the L2 cache merges the requests of blocks that share a tile."""
    var contention: Float32
    """What each cluster adds to a step if all ask for one tile whose rows straddle."""
    var dram: Float32
    """A byte to or from device memory."""
    var latency: Float32
    """A load. The pipeline's other stages must last so long."""
    var step: Float32
    """The main loop's own instructions."""
    var task: Float32
    var store: Float32
    """A result."""
    var slow_store: Float32
    """What a result adds if it is transposed, or its tile ends within a cache line."""
    var launch: Float32
    var late_start: Float32
    """A kernel that cannot start beside the previous one."""
    var cluster: Float32
    var reduction: Float32
    """The second kernel of a split."""
    var partial: Float32
    """A partial result, written and read back."""


def predict(
    problem: Problem, plan: GemmPlan, block: BlockShape, costs: Costs, sms: Int
) -> Float32:
    """Returns nanoseconds. The problem is the one that the kernel computes, after any swap.
    """
    var tiles = plan.tiles(problem)
    var whole = plan.unsplit_tiles if plan.splits > 1 else tiles
    var partials = (tiles - whole) * plan.splits
    var places = usable_multiprocessors(sms, plan.cluster_size())
    var waves = ceildiv(whole, places) + ceildiv(partials, places)
    var busy = Float32(whole + partials) / Float32(waves * sms)

    # One block's step along K.
    var work = (
        costs.multiply * Float32(block.multiplies)
        + costs.load * Float32(block.read_bytes)
        + costs.staging * Float32(block.written_bytes)
    )
    if plan.shares_sm and waves < block.resident:
        work *= 1 + costs.crowding
    var shared = costs.shared * Float32(block.read_bytes + block.written_bytes)
    var l2 = _l2_time(problem, plan, block, costs, sms, busy)
    var latency = costs.latency / Float32(block.stages - 1)

    # The busiest SM decides, and there the scheduler with the most warps.
    var results = Float32(block.results)
    var store = costs.store + costs.slow_store * Float32(
        Int(block.has_slow_stores)
    )
    var steps = ceildiv(problem.k, block.depth)
    var dram = costs.dram * Float32(problem.bytes()) / Float32(sms)
    var last = whole % (places * block.resident)
    var time = costs.launch
    for tasks, splits in [
        (whole - last, 1),
        (last, 1),
        (partials, plan.splits),
    ]:
        if tasks == 0:
            continue
        var blocks = ceildiv(tasks, places)
        var each, rounds = Float32(blocks), Float32(
            ceildiv(blocks, block.resident)
        )
        var warps = Float32(ceildiv(blocks * block.warps, _SCHEDULERS))
        var issue = (
            (warps + costs.stall * rounds) * _SCHEDULERS / Float32(block.warps)
        )
        var step = _slowest(
            {
                _slowest({issue * work, each * shared, 0, 0}),
                each * l2,
                each * costs.step * Float32(problem.b_operands()),
                rounds * latency,
            }
        )
        var on_sms = Float32(ceildiv(steps, splits)) * step
        on_sms += rounds * costs.task + each * store * results
        var share = Float32(tasks) / Float32(splits * tiles)
        time += _slowest({on_sms, share * dram, 0, 0})

    # Nothing hides the first loads.
    time += costs.l2 * Float32(block.a_bytes + block.b_bytes)
    if not (plan.shares_sm and block.resident > 1):
        time += costs.late_start
    if plan.cluster_size() > 1:
        time += costs.cluster
    if partials:
        time += costs.reduction + costs.partial * results * Float32(
            partials
        ) / Float32(sms)
    return time


@always_inline
def _l2_time(
    problem: Problem,
    plan: GemmPlan,
    block: BlockShape,
    costs: Costs,
    sms: Int,
    busy: Float32,
) -> Float32:
    """The clusters in flight form a patch, whose rows share A and whose columns share B.
    """
    var height, clusters = (
        plan.tile_m * plan.cluster_m,
        sms // plan.cluster_size(),
    )
    var columns = ceildiv(problem.n, plan.tile_n * plan.cluster_n)
    var rows = max(ceildiv(RASTER_GROUP_ROWS, height), clusters // columns)
    rows = min(rows, ceildiv(problem.m, height))
    columns = max(1, min(columns, clusters // rows))
    var sharers = _Both(Float32(columns), Float32(rows))
    var multicast = _Both(Float32(plan.cluster_n), Float32(plan.cluster_m))
    var straddles = 1 - block.alignments.cast[.float32]() / LINE_BYTES
    var bytes = (
        _Both(Float32(block.a_bytes), Float32(block.b_bytes)) / multicast
    )
    bytes *= (1 + costs.straddling * straddles) / (
        1 + costs.merging * sqrt(sharers - 1)
    )
    return max(
        costs.l2 * busy * bytes.reduce_add(),
        costs.contention * (sharers * straddles * straddles).reduce_max(),
    )


@always_inline
def _slowest(times: SIMD[.float32, 4]) -> Float32:
    """Returns a little more than the largest, since work that overlaps never does so fully.
    """
    var largest = times.reduce_max()
    var squares = (times / largest) * (times / largest)
    var fourths = squares * squares
    return largest * sqrt(sqrt(sqrt((fourths * fourths).reduce_add())))
