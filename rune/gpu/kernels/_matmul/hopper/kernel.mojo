"""The kernel, and its launch.

The tensor cores bound a large product, and at full rate so does the card's power limit, so
the design keeps them fed while moving as few bytes as it can:

- A block stays on its multiprocessor and takes tile after tile.
- Two threads only produce: they start bulk copies into a ring of stages, and run on
  into the next tile while the others still store this one.
- One or two warpgroups only consume. Each multiplies 64 rows of the tile straight from
  shared memory, and 64 by 256 is the most that its registers hold.
- Up to four blocks may form a cluster. Those in one row of it load their slice of A once
  for all, and those in one column their slice of B, which spares the L2 cache.

The sizes of the tile and of the cluster are arguments, so a plan can fit them to the card.
Memory bounds a skinny product, whose stages hold only the rows of A that exist.
"""

from std.collections import OptionalReg

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    WARP_SIZE,
    Dim,
    FuncAttribute,
    Queue,
    StaticTuple,
    TMADescriptor,
    barrier,
    block_dim,
    cluster_sync_relaxed,
    elect_one_sync,
    fence_mbarrier_init,
    size_of,
    thread_idx,
    warp,
)

from ..._functions import Captured, restore
from ..._overlap import overlapped
from ..matrix import Matrix
from ..plan import Plan
from ..results import Epilogue
from ..shared import note_dynamic_shared
from ..work import Operands, Work, kernel_name
from . import sums, tma
from .consumer import consume
from .producer import produce
from .ring import MOST_SHARED_BYTES, WARP_ROWS, Layout, Ring
from .sums import DEPTH

comptime _PRODUCERS = 2
comptime _MOST_THREADS = WARP_SIZE * (128 // WARP_ROWS + _PRODUCERS)
comptime _Job[F: AnyType] = Tuple[Work, Layout, Captured[F]]
comptime _Words[Job: AnyType] = StaticTuple[UInt32, size_of[Job]() // 4]


@fieldwise_init
struct _Descriptors(TrivialRegisterPassable):
    """Their addresses, among the kernel's arguments."""

    var a: Int64
    var a_edge: Int64
    var b: Int64
    var b_edge: Int64
    var c: Int64


def wgmma_matmul[
    F: Epilogue, //, result: DType, operands: Operands
](
    queue: Queue, work: Work, plan: Plan, captured: Captured[F], epilogue: F
) raises:
    """Multiplies operands whose rows are aligned."""
    comptime body = _multiply[F, result, operands]
    comptime name = kernel_name[
        String(
            t"rune_matmul_wgmma_{operands.dtype}_{operands.layout()}_{result}"
        )
    ]
    var layout = Layout(work, operands, plan)
    var job: _Job[F] = (work, layout, captured)
    var a, a_edge = _describe(
        queue, work.a, plan.height, not operands.transpose_a
    )
    var b, b_edge = _describe(queue, work.b, plan.width, operands.transpose_b)
    var c_boxes = TMADescriptor()
    if layout.stores_in_bulk:
        c_boxes = tma.describe(queue, work.results.c, WARP_ROWS)
    var cluster = OptionalReg(Dim(plan.down, plan.across))
    queue.enqueue_function[_kernel[type_of(body), body, _Job[F], name]](
        a,
        a_edge,
        b,
        b_edge,
        c_boxes,
        Pointer(to=job).unsafe_bitcast[_Words[_Job[F]]]()[],
        grid_dim=Dim(
            plan.down,
            plan.across,
            min(Int(work.schedule.tasks), plan.clusters),
        ),
        block_dim=WARP_SIZE * (Int(layout.consumer_warps()) + _PRODUCERS),
        cluster_dim=cluster if plan.cluster() > 1 else None,
        shared_mem_bytes=Int(layout.shared_bytes),
        attributes=overlapped(),
        func_attribute=FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(
            MOST_SHARED_BYTES
        ),
    )


@no_inline
def _describe(
    queue: Queue, operand: Matrix, lines: Int, along_k: Bool
) raises -> Tuple[TMADescriptor, TMADescriptor]:
    """Returns descriptors for an operand's whole tiles, and for its ragged last one.
    """
    var rows = min(lines, operand.rows) if along_k else DEPTH
    var whole = tma.describe(queue, operand, rows)
    if not along_k or operand.rows % rows == 0:
        return whole, whole
    return whole, tma.describe(queue, operand, operand.rows % rows)


# The body's type is opaque for the same reason as in `launch_body`.
@__name(t"{name}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](Int32(_MOST_THREADS))
)
@__llvm_arg_metadata(a, `nvvm.grid_constant`)
@__llvm_arg_metadata(a_edge, `nvvm.grid_constant`)
@__llvm_arg_metadata(b, `nvvm.grid_constant`)
@__llvm_arg_metadata(b_edge, `nvvm.grid_constant`)
@__llvm_arg_metadata(c, `nvvm.grid_constant`)
def _kernel[
    Body: TrivialRegisterPassable, body: Body, Job: AnyType, name: String
](
    a: TMADescriptor,
    a_edge: TMADescriptor,
    b: TMADescriptor,
    b_edge: TMADescriptor,
    c: TMADescriptor,
    words: _Words[Job],
):
    comptime run = rebind[def(_Descriptors, Job) thin capturing -> None](body)
    var copy = words
    run(
        _Descriptors(
            Int64(Int(Pointer(to=a))),
            Int64(Int(Pointer(to=a_edge))),
            Int64(Int(Pointer(to=b))),
            Int64(Int(Pointer(to=b_edge))),
            Int64(Int(Pointer(to=c))),
        ),
        Pointer(to=copy).unsafe_bitcast[Job]()[],
    )


@always_inline
def _multiply[
    F: Epilogue, result: DType, operands: Operands
](of: _Descriptors, job: _Job[F]):
    sums.declare()
    note_dynamic_shared[MOST_SHARED_BYTES]()
    var work, layout = job[0], job[1]
    # The shuffle tells the compiler that the whole warp takes one branch.
    var role = warp.broadcast(UInt32(thread_idx.x) // 32)
    if thread_idx.x == 0:
        tma.prefetch(of.a)
        tma.prefetch(of.b)
        comptime if not operands.transpose_a:
            tma.prefetch(of.a_edge)
        comptime if operands.transpose_b:
            tma.prefetch(of.b_edge)
        if layout.stores_in_bulk:
            tma.prefetch(of.c)
    var ring = Ring()
    _set_up_barriers(ring, layout)
    if role < layout.consumer_warps():
        consume[result, operands](
            of.c, work, layout, ring, restore[F](job[2]), role
        )
    elif elect_one_sync():
        if role == layout.consumer_warps():
            produce[operands, is_b=False](of.a, of.a_edge, work, layout, ring)
        else:
            produce[operands, is_b=True](of.b, of.b_edge, work, layout, ring)


@always_inline
def _set_up_barriers(ring: Ring, layout: Layout):
    # ptxas turns a plain `if` into predicates, and racecheck then counts idle threads as writers.
    var stage = UInt32(thread_idx.x)
    while stage < layout.stages:
        var own = ring.barriers_of(stage)
        own.full().reset(_PRODUCERS)
        own.empty().reset(layout.consumer_warps() * layout.cluster())
        fence_mbarrier_init()
        stage += UInt32(block_dim.x)
    # No thread may use a barrier, of either block, before its owner has set it up.
    barrier()
    if layout.cluster() > 1:
        cluster_sync_relaxed()
