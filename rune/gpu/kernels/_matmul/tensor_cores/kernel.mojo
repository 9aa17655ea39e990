"""The tensor cores' kernel, and its launch.

The tensor cores bound a large product, and at full rate so does the card's power limit, so a tile
should load as few bytes as it can. Memory bounds a skinny product, whose stages hold only the rows
that exist. On Hopper a tile's size is an argument, so that a plan can fit it to the card.
"""

from std.sys.intrinsics import unlikely

from rune.gpu import InField, Out, Queue, Shape, size_of
from rune.gpu._arch.control import no_unroll, opaque
from rune.gpu._view import View
from rune.gpu.tile import IS_HOPPER, Block, Tile, TileKernel, TileWriter
from rune.gpu.tile import mainloop, launch_tiles

from ..epilogues import Epilogue
from ..params import GemmParams, OperandSpec
from ..plan import GemmPlan
from ..schedule import Schedule, Task
from .configs import TileConfig, tile_configs
from .operands import (
    LeftOperand,
    RightOperand,
    left_operand,
    load_operand,
    right_operand,
)
from .results import PART_COLUMNS, Region, writer


@fieldwise_init
struct _Gemm[
    E: Epilogue, result: DType, operands: OperandSpec, config: TileConfig
](TileKernel):
    comptime Task = Task
    comptime has_static_schedule = True
    comptime unsafe_trust_load = True
    comptime _NAME = String(
        t"rune_matmul_mma_{Self.config.tile_m}x{Self.config.tile_n}_{Self.operands.layout()}{'_swapped' if Self.config.is_swapped else ''}"
    )

    var a: LeftOperand[Self.operands, Self.config]
    var b: RightOperand[Self.operands, Self.config, Self.config.tile_n]
    var c: TileWriter[Self.result, is_column_major=Self.config.is_swapped]
    var partials: TileWriter[.float32]
    var schedule: Schedule
    var m: Int32
    var n: Int32
    var epilogue: Self.E

    def load(mut self, task: Int) -> Task:
        var it = self.schedule.task(UInt32(task))
        load_operand[not Self.operands.transpose_a](self.a, it, it.m_start)
        load_operand[Self.operands.transpose_b](self.b, it, it.n_start)
        return it

    def compute(mut self, mut block: Block, task: Task):
        var region = Region(task, self.schedule, self.m, self.n)

        var c = self.c
        # A small tile's last product is too short to hide that arithmetic.
        comptime is_early = Self.config.blocks_per_sm > 1

        def find_region() {imm c, imm region}:
            comptime if Self.E.HAS_FUNCTION:
                region.find_now()
            else:
                region.find_now(c, Self.config.tile_n)

        def meanwhile() {imm find_region}:
            comptime if not is_early:
                find_region()

        comptime if is_early:
            find_region()
        # These loads overlap the products.
        var of_rows, of_all = block.zeros[Self.config.tile_m, 1](), Float32(1)
        comptime if Self.E.HAS_SCALES:
            var down, top = self._scales[0](region)
            of_rows = block.load[Self.config.tile_m, 1](down, top)
            of_all = self._scales[1](region)[0].get(0, default=0)
        var total = mainloop[
            transpose_a=Self.operands.transpose_a,
            transpose_b=Self.operands.transpose_b,
        ](block, self.a, self.b, meanwhile)
        comptime if not Self.config.is_swapped:
            if unlikely(task.partial >= 0):
                # With a plain 0, ptxas would keep this store's arithmetic in registers throughout.
                var zero = Int(opaque(task.partial) >> 31)
                return self.partials.store(total, Int(task.partial), zero, zero)
        comptime if Self.E.HAS_SCALES:
            var across, left = self._scales[1](region)
            if across.stride(0):
                total *= of_rows * block.load[1, total.columns](across, left)
            else:
                total *= of_rows * of_all
        comptime if Self.E.HAS_FUNCTION:
            self._finish(block, total, region)
        else:
            region.store(self.c, total, region.top, region.left)

    def _scales[
        axis: Int
    ](self, region: Region) -> Tuple[InField[.float32], Int]:
        """Returns the scales along an axis of the tile, and the index of its first.
        """
        comptime own = axis ^ Int(Self.config.is_swapped)
        var first = region.left if axis else region.top
        return self.epilogue.scales(own), first + (
            0 if own else self._first_row(region)
        )

    def _first_row(self, region: Region) -> Int:
        """The caller's rows count on through a batch."""
        return region.batch * Int(self.n if Self.config.is_swapped else self.m)

    def _finish(
        mut self, block: Block, total: Tile[.float32, ...], region: Region
    ):
        """The loops compile the epilogue for one part, and not for the whole tile.
        """
        var epilogue, first = self.epilogue, self._first_row(region)

        def finished(
            value: Float32, i: Int, j: Int
        ) {imm epilogue, imm first} -> Scalar[Self.result]:
            comptime if Self.config.is_swapped:
                return epilogue.function(first + j, i, value).cast[
                    Self.result
                ]()
            return epilogue.function(first + i, j, value).cast[Self.result]()

        # Warps start at different parts, so they wait for their parts' biases at the same time,
        # and then find each other's in the L1 cache.
        comptime parts = UInt32(total.columns // PART_COLUMNS)
        for row in range(region.top, region.bottom, 16 * block.warps):
            no_unroll()
            for turn in range(parts):
                no_unroll()
                var across = Int(
                    (block._thread.warp + turn) % parts * PART_COLUMNS
                )
                var column = region.left + across
                if column >= region.right:
                    continue
                var part = total.part[PART_COLUMNS](row - region.top, across)
                var results = block.map(
                    finished,
                    part,
                    row,
                    column,
                    end=region.bottom,
                    column_end=region.right,
                )
                region.store(self.c, results, row, column)


def tensor_core_matmul[
    E: Epilogue, //, result: DType, operands: OperandSpec
](queue: Queue, params: GemmParams, plan: GemmPlan, epilogue: E) raises:
    comptime configs = tile_configs(IS_HOPPER, operands.dtype.is_float8())
    comptime for index in range(len(configs)):
        comptime config = configs[index]
        comptime if config.may_store(size_of[result]()):
            if plan.config == index:
                _launch[result, operands.swapped(config.is_swapped), config](
                    queue, params, plan, epilogue
                )


def _launch[
    E: Epilogue, //, result: DType, operands: OperandSpec, config: TileConfig
](queue: Queue, params: GemmParams, plan: GemmPlan, epilogue: E) raises:
    var results, schedule = params.results, params.schedule
    var c = results.c
    var partials = Shape(
        Int(schedule.tasks - schedule.unsplit_tiles),
        Int(results.partial_rows),
        Int(results.partial_columns),
    )
    var kernel = _Gemm[E, result, operands, config](
        left_operand[operands, config](params.a, c, plan),
        right_operand[operands, config, config.tile_n](params.b, c, plan),
        writer[result, config.is_swapped](c),
        Out[.float32](_view=View(results.partials, 4, partials)),
        schedule,
        Int32(c.rows),
        Int32(c.columns),
        epilogue,
    )
    launch_tiles[config.warps, config.blocks_per_sm](
        queue, kernel, tasks=Int(schedule.tasks), shares_sm=plan.shares_sm
    )
