"""The kernel of a gated product: one A, two Bs, and an epilogue of both products.

Its configurations are the plain kernel's, with half of the columns for each B.
"""

from rune.gpu import Queue
from rune.gpu.tile import (
    IS_HOPPER,
    AnyTile,
    Block,
    Tile,
    TileKernel,
    TileWriter,
    launch_tiles,
)
from rune.gpu.tile._mainloop import viewed
from rune.gpu.tile._map import map_inside

from ..epilogues import GatedEpilogue
from ..matrix import Matrix
from ..params import OperandSpec
from ..plan import GemmPlan
from ..product import Product
from ..schedule import Schedule, Task
from .configs import TileConfig
from .operands import (
    LeftOperand,
    RightOperand,
    left_operand,
    load_operand,
    right_operand,
)
from .results import PART_COLUMNS, Region, writer


@fieldwise_init
struct _Gated[
    E: GatedEpilogue, result: DType, operands: OperandSpec, config: TileConfig
](TileKernel):
    comptime Task = Task
    comptime has_static_schedule = True
    comptime unsafe_trust_load = True
    comptime _NAME = String(
        t"rune_matmul_gated_{Self.config.tile_m}x{Self.config.tile_n}_{Self.operands.layout()}"
    )
    comptime _WIDTH = Self.config.tile_n // 2

    var a: LeftOperand[Self.operands, Self.config]
    var gate: RightOperand[Self.operands, Self.config, Self._WIDTH]
    var up: RightOperand[Self.operands, Self.config, Self._WIDTH]
    var first: TileWriter[Self.result]
    var second: TileWriter[Self.result]
    var third: TileWriter[Self.result]
    var schedule: Schedule
    var m: Int32
    var n: Int32
    var epilogue: Self.E

    def load(mut self, task: Int) -> Task:
        var it = self.schedule.task(UInt32(task))
        load_operand[not Self.operands.transpose_a](self.a, it, it.m_start)
        load_operand[Self.operands.transpose_b](self.gate, it, it.n_start)
        load_operand[Self.operands.transpose_b](self.up, it, it.n_start)
        return it

    def compute(mut self, mut block: Block, task: Task):
        var gates = block.zeros[Self.config.tile_m, Self._WIDTH]()
        var ups = gates
        while self.a:
            var a = viewed[Self.operands.transpose_a](self.a.next())
            comptime if IS_HOPPER and block.warps == 4:
                self._step(block, a, gates, ups)
            else:
                # Shared memory is too slow for both of a large tile's products to read A.
                self._step(block, block.load(a), gates, ups)
        self._finish(
            block, gates, ups, Region(task, self.schedule, self.m, self.n)
        )

    def _step(
        mut self,
        mut block: Block,
        a: Some[AnyTile],
        mut gates: Tile[.float32, ...],
        mut ups: type_of(gates),
    ):
        var gate = viewed[Self.operands.transpose_b](self.gate.next())
        var up = viewed[Self.operands.transpose_b](self.up.next())
        # Both have one width, and the loop has few registers to spare.
        up._loaded = gate._loaded
        var first = block.dot_async(a, gate, gates)
        ups = block.dot(a, up, ups)
        gates = block.wait(first^)

    def _finish(
        mut self,
        block: Block,
        gates: Tile[.float32, ...],
        ups: type_of(gates),
        region: Region,
    ):
        var epilogue, first = self.epilogue, region.batch * Int(self.m)

        def finished(
            gate: Float32, up: Float32, i: Int, j: Int
        ) {imm epilogue, imm first} -> SIMD[Self.result, 4]:
            return epilogue.apply(first + i, j, gate, up).cast[Self.result]()

        comptime width = min(PART_COLUMNS, gates.columns)
        comptime for down in range(0, gates.rows, 16 * block.warps):
            comptime for across in range(0, gates.columns, width):
                var row, column = region.top + down, region.left + across
                var results = map_inside[Self.E.RESULTS](
                    block._thread,
                    finished,
                    gates.part[width](down, across),
                    ups.part[width](down, across),
                    (row, column),
                    (region.bottom, region.right),
                )
                region.store(self.first, results[0], row, column)
                comptime if Self.E.RESULTS > 1:
                    region.store(self.second, results[1], row, column)
                comptime if Self.E.RESULTS > 2:
                    region.store(self.third, results[2], row, column)


def launch_gated[
    E: GatedEpilogue,
    //,
    result: DType,
    operands: OperandSpec,
    config: TileConfig,
](
    queue: Queue,
    gated: Product,
    up: Matrix,
    more: Array[Matrix, 2],
    plan: GemmPlan,
    epilogue: E,
) raises:
    """The plan's tile is that of one product. The results that the epilogue lacks are empty.
    """
    comptime width = config.tile_n // 2
    var c, schedule = gated.c, Schedule(gated.problem(operands), plan)
    var a, gate = gated.stored(operands)
    var kernel = _Gated[E, result, operands, config](
        left_operand[operands, config](a, c, plan),
        right_operand[operands, config, width](gate, c, plan),
        right_operand[operands, config, width](
            up.transposed(operands.transpose_b), c, plan
        ),
        writer[result](c),
        writer[result](more[0]),
        writer[result](more[1]),
        schedule,
        Int32(c.rows),
        Int32(c.columns),
        epilogue,
    )
    launch_tiles[config.warps, config.blocks_per_sm](
        queue, kernel, tasks=Int(schedule.tasks), shares_sm=plan.shares_sm
    )
