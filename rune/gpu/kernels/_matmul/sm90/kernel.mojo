"""The kernel, and its launch.

The tensor cores bound a large product, and at full rate so does the card's power limit, so
the design keeps them fed while moving as few bytes as it can:

- A block stays on its multiprocessor and takes tile after tile.
- Two threads only produce: they start bulk copies into a ring of stages, and run on
  into the next tile while the others still store this one.
- One or two warpgroups only consume. Each multiplies a strip of 64 rows straight from
  shared memory, and one stores its results while the other multiplies.
- In a tall tile each has two strips, and takes the producers' registers for them. At 256
  by 192 that loads a sixth less than 128 by 256 does, and at the power limit, less is faster.
- Up to four blocks may form a cluster. Those in one row of it load their slice of A once
  for all, and those in one column their slice of B, which spares the L2 cache.

The sizes of the tile and of the cluster are arguments, so a plan can fit them to the card.
Memory bounds a skinny product, whose stages hold only the rows of A that exist.
"""

from std.collections import OptionalReg

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    Dim,
    FuncAttribute,
    Queue,
    StaticTuple,
    elect_one_sync,
    size_of,
    thread_idx,
    warp,
    warpgroup_reg_dealloc,
)
from rune.gpu._arch.shared_memory import note_dynamic_shared
from rune.gpu._arch.tma import prefetch_tensormap
from rune.gpu._launching.names import symbol_of
from rune.gpu._launching.pdl import pdl_attributes

from ..._core.closures import Captured, restore
from ..params import GemmParams, OperandSpec, kernel_name
from ..plan import GemmPlan
from ..results import Epilogue
from . import slices, sums
from .arguments import OF_A, OF_B, OF_C, AsWords, Descriptors
from .consumer import consume
from .layout import (
    MOST_SHARED_BYTES,
    MOST_THREADS,
    PRODUCERS,
    PRODUCER_REGISTERS,
    Layout,
)
from .producer import produce
from .ring import Ring, await_barriers

comptime _Job[F: AnyType] = Tuple[GemmParams, Layout, Captured[F]]


def _words[F: AnyType]() -> Int:
    return size_of[_Job[F]]() // 4


def wgmma_matmul[
    F: Epilogue, //, result: DType, operands: OperandSpec
](
    queue: Queue,
    params: GemmParams,
    plan: GemmPlan,
    captured: Captured[F],
    epilogue: F,
) raises:
    """Multiplies operands whose rows are aligned."""
    comptime body = _multiply[F, result, operands]
    comptime name = kernel_name[
        String(
            t"rune_matmul_wgmma_{operands.dtype}_{operands.layout()}_{result}"
        )
    ]
    var computed = operands.swapped(plan.is_swapped)
    var layout = Layout(params, computed, plan)
    var job: _Job[F] = (params, layout, captured)
    var cluster = OptionalReg(Dim(plan.cluster_m, plan.cluster_n))
    queue.enqueue_function[_kernel[type_of(body), body, _words[F](), name]](
        Descriptors(queue, params, computed, plan, layout),
        AsWords[_words[F]()](Pointer(to=job).unsafe_bitcast[UInt32]().as_imm()),
        grid_dim=Dim(
            plan.cluster_m,
            plan.cluster_n,
            min(Int(params.schedule.tasks), plan.max_clusters),
        ),
        block_dim=layout.threads(),
        cluster_dim=cluster if plan.cluster_size() > 1 else None,
        shared_mem_bytes=Int(layout.shared_bytes),
        attributes=pdl_attributes(),
        func_attribute=FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(
            MOST_SHARED_BYTES
        ),
    )


# The body's type is opaque for the same reason as in `launch_body`. The job is plain words,
# because a program's symbol table spells out these parameters several times.
@__name(t"{symbol_of(name)}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](Int32(MOST_THREADS)),
    `nvvm.minctasm`=SIMDLength(1),
)
@__llvm_arg_metadata(descriptors, `nvvm.grid_constant`)
def _kernel[
    Body: TrivialRegisterPassable, body: Body, count: Int, name: String
](descriptors: Descriptors, words: StaticTuple[UInt32, count]):
    comptime run = rebind[
        def(Int64, Pointer[UInt32, ImmutAnyOrigin]) thin capturing -> None
    ](body)
    var copy = words
    run(
        Int64(Int(Pointer(to=descriptors))),
        Pointer(to=copy)
        .unsafe_bitcast[UInt32]()
        .as_imm()
        .as_unsafe_any_origin(),
    )


@always_inline
def _multiply[
    F: Epilogue, result: DType, operands: OperandSpec
](descriptors: Int64, words: Pointer[UInt32, ImmutAnyOrigin]):
    sums.declare()
    slices.declare()
    note_dynamic_shared[MOST_SHARED_BYTES]()
    ref job = words.unsafe_bitcast[_Job[F]]()[]
    var params, layout = job[0], job[1]
    # Each producer has a way of loading. In NN and TT the two differ, so a swap trades their operands.
    comptime first_along_k = not operands.transpose_a
    comptime second_along_k = operands.transpose_b
    var trade = first_along_k != second_along_k and params.results.is_swapped
    var first = descriptors + (OF_B if trade else OF_A)
    var second = descriptors + (OF_A if trade else OF_B)
    # The shuffle tells the compiler that the whole warp takes one branch.
    var role = warp.broadcast(UInt32(thread_idx.x) // 32)
    var ring = Ring()
    if role < layout.consumer_warps():
        # The consumers have nothing to multiply yet, so they prepare while the producers find their task.
        if elect_one_sync():
            if role == 0:
                prefetch_tensormap(first)
                prefetch_tensormap(second)
            ring.set_up_barriers(layout, role)
        await_barriers(layout)
        if thread_idx.x == 0 and layout.stores_in_bulk:
            prefetch_tensormap(descriptors + OF_C)
        consume[result, operands](
            descriptors + OF_C, params, layout, ring, restore[F](job[2]), role
        )
        return
    if comptime (result != .float32) and layout.is_tall():
        warpgroup_reg_dealloc[PRODUCER_REGISTERS]()
    if role >= layout.consumer_warps() + PRODUCERS:
        # racecheck hangs if a warp leaves without coming to the barriers.
        await_barriers(layout)
    elif elect_one_sync():
        if role == layout.consumer_warps():
            produce[first_along_k](first, params, layout, ring, is_b=trade)
        else:
            produce[second_along_k](
                second, params, layout, ring, is_b=not trade
            )
