"""What a plan asks of one block: its warps, and the bytes and arithmetic of a step along K."""

from std.math import align_up

from rune.gpu import WARP_SIZE
from rune.gpu.tile._aligned_copy import LINE_BYTES, copied_row_bytes
from rune.gpu.tile._dynamic import MAX_DYNAMIC_STAGES
from rune.gpu.tile._field import BOX_BYTES

from ..fp32 import FmaConfig
from ..plan import GemmKernel, GemmPlan, Problem
from ..tensor_cores import TileConfig

comptime _HOPPER_SHARED_BYTES = 226 * 1024
comptime _WARPGROUP_ROWS = 64


struct BlockShape(TrivialRegisterPassable):
    var warps: Int
    var resident: Int
    """So many blocks share an SM."""
    var stages: Int
    var depth: Int
    var multiplies: Int
    var a_bytes: Int
    var b_bytes: Int
    var alignments: SIMD[.int32, 2]
    """Those of the rows that it loads of A and of B."""
    var read_bytes: Int
    var written_bytes: Int
    var results: Int
    var has_slow_stores: Bool

    @always_inline
    def __init__(out self, problem: Problem, plan: GemmPlan, *, depth: Int):
        self.warps, self.resident, self.stages = 0, 0, 0
        self.depth, self.multiplies = depth, plan.tile_m * plan.tile_n * depth
        self.a_bytes = (
            min(plan.tile_m, problem.m) * depth * problem.element_bytes
        )
        self.b_bytes = (
            min(plan.tile_n, problem.n) * depth * problem.element_bytes
        )
        var a_row = problem.m if problem.transpose_a else problem.k
        var b_row = problem.k if problem.transpose_b else problem.n
        self.alignments = {
            _alignment(problem.a_alignment, a_row * problem.element_bytes),
            _alignment(problem.b_alignment, b_row * problem.element_bytes),
        }
        self.read_bytes, self.written_bytes = 0, 0
        self.results = min(plan.tile_m, problem.m) * plan.tile_n
        self.has_slow_stores = False

    @always_inline
    def __init__(out self, problem: Problem, plan: GemmPlan, config: FmaConfig):
        self = {problem, plan, depth = config.tile_k}
        self.warps = config.threads() // WARP_SIZE
        self.resident, self.stages = config.min_blocks_per_sm, config.stages
        var per_thread = 4 * (config.thread_m + config.thread_n) * self.depth
        self.read_bytes = config.threads() * per_thread
        # Only the copies that transpose take many instructions.
        var lines = 0 if problem.transpose_a else plan.tile_m
        lines += plan.tile_n if problem.transpose_b else 0
        self.written_bytes = 4 * lines * self.depth

    @always_inline
    def __init__(
        out self, problem: Problem, plan: GemmPlan, config: TileConfig
    ):
        var bytes, products = problem.element_bytes, problem.b_operands()
        var width = products * plan.tile_n
        self = {problem, plan, depth = config.k_bytes // bytes}
        self.warps, self.stages = config.warps, config.stages
        self.resident = config.blocks_per_sm
        self.multiplies = config.tile_m * width * self.depth
        var readers = config.warps
        if plan.kernel == GemmKernel.WGMMA:
            readers = config.tile_m // _WARPGROUP_ROWS
            self._stage_dynamically(problem, plan)
        self.b_bytes *= products
        self.results *= 1 + problem.gated_results
        self.read_bytes = (config.tile_m + readers * width) * config.k_bytes
        self.written_bytes = self.a_bytes + self.b_bytes
        if plan.kernel == GemmKernel.WGMMA:
            var pool = (
                _HOPPER_SHARED_BYTES // self.resident
                - 2 * self.warps * BOX_BYTES
            )
            self.stages = max(
                2, min(pool // self.written_bytes, MAX_DYNAMIC_STAGES)
            )

    @always_inline
    def _stage_dynamically(mut self, problem: Problem, plan: GemmPlan):
        """An operand that is not K-major comes in panels, which may start within a cache line.
        """
        var panel = LINE_BYTES * self.depth
        if problem.transpose_a:
            self.a_bytes = align_up(self.a_bytes, panel)
        if not problem.transpose_b:
            self.b_bytes = align_up(self.b_bytes, panel)
            if plan.tile_n < problem.n:
                var bits = self.alignments[1] | Int32(
                    plan.tile_n * problem.element_bytes
                )
                self.alignments[1] = bits & -bits
        self.resident = self.resident if plan.shares_sm else 1
        self.has_slow_stores = plan.is_swapped or (
            plan.tile_n * problem.result_bytes % LINE_BYTES != 0
        )


@always_inline
def _alignment(given: Int, row_bytes: Int) -> Int32:
    """Unaligned rows are read from a copy."""
    var bits = copied_row_bytes(row_bytes) | LINE_BYTES
    return Int32(given if given >= 16 else bits & -bits)
