"""Launching a plan: any padded copies, the GEMM kernel, and any split-K reduction."""

from rune.gpu import DeviceBuffer, Queue, size_of
from rune.gpu._launching.device import COMPUTE_CAPABILITY, multiprocessors

from .._core.closures import capture
from .._core.partition import GUARANTEED_CLUSTER_SIZE, partition_of
from .._core.words import unsigned
from .fp32 import fma_matmul
from .gemv.kernel import GemvAccess, gemv_matmul
from .heuristics import recall_or_choose
from .padding import Padding, pad_operands
from .params import GemmParams, OperandSpec
from .plan import GemmKernel, GemmPlan
from .product import Product
from .results import Epilogue, Results
from .schedule import Schedule
from .sm80.kernel import mma_matmul
from .sm90 import wgmma_matmul
from .split_k import reduce_split_k


def tiled_kernel(dtype: DType) -> GemmKernel:
    """Returns the target architecture's kernel for a product of two matrices of `dtype`.
    """
    if dtype == .float32:
        return GemmKernel.FMA
    return GemmKernel.WGMMA if COMPUTE_CAPABILITY == 9.0 else GemmKernel.MMA


def choose_and_multiply[
    F: Epilogue, //, result: DType, operands: OperandSpec
](queue: Queue, product: Product, epilogue: F) raises:
    comptime dtype = operands.dtype
    comptime assert (
        dtype == .float32 or dtype == .bfloat16 or dtype == .float16
    ), "matmul takes float32, bfloat16 or float16 operands"
    comptime assert (
        result == dtype or result == .float32
    ), "matmul's result has the type of its operands, or float32"
    comptime assert (
        COMPUTE_CAPABILITY >= 8.0
    ), "matmul needs Ampere or later: build for sm_80 or above"
    if product.c.is_empty():
        return
    comptime tiled = tiled_kernel(dtype)
    var stacked = product.stacked(operands)
    var plan = recall_or_choose[tiled](
        stacked.problem(operands), multiprocessors(queue)
    )
    comptime if tiled == GemmKernel.WGMMA:
        if (
            plan.cluster_size() > GUARANTEED_CLUSTER_SIZE
            and plan.cluster_size() > partition_of(queue).max_cluster_size
        ):
            plan = plan.without_clusters()
    multiply[result, operands](queue, stacked, plan, epilogue)


def multiply[
    F: Epilogue, //, result: DType, operands: OperandSpec
](queue: Queue, product: Product, plan: GemmPlan, epilogue: F) raises:
    """Enqueues a product whose C is not empty."""
    comptime tiled = tiled_kernel(operands.dtype)
    var computed = product.swapped(plan.is_swapped)
    var problem = computed.problem(operands.swapped(plan.is_swapped))
    var schedule = Schedule(problem, plan)
    var a, b = computed.stored(operands.swapped(plan.is_swapped))
    var params = GemmParams(a, b, Results(computed.c, schedule, plan), schedule)
    var scratch = _prepare[unsigned[size_of[operands.dtype]()]](
        queue,
        params,
        problem.needs_padding() if plan.kernel == tiled else (False, False),
    )
    var captured = capture(epilogue)
    if plan.kernel == GemmKernel.GEMV:
        gemv_matmul[result, operands.dtype](
            queue, params, product, GemvAccess(problem), captured, epilogue
        )
    elif plan.kernel == tiled:
        comptime if tiled == GemmKernel.FMA:
            fma_matmul[operands](queue, params, plan, captured, epilogue)
        elif tiled == GemmKernel.MMA:
            mma_matmul[result, operands](
                queue, params, plan, captured, epilogue
            )
        else:
            wgmma_matmul[result, operands](
                queue, params, plan, captured, epilogue
            )
    if schedule.split_tiles > 0:
        reduce_split_k[result](queue, params, captured, epilogue)
    _ = scratch^


@no_inline
def _prepare[
    bits: DType
](
    queue: Queue, mut params: GemmParams, needs_padding: Tuple[Bool, Bool]
) raises -> Optional[DeviceBuffer[.uint8]]:
    """Allocates scratch memory for the padded copies and the partials, and enqueues the copies.
    """
    var a = Padding(params.a, is_needed=needs_padding[0])
    var b = Padding(params.b, is_needed=needs_padding[1])
    var copy_bytes = a.scratch_bytes() + b.scratch_bytes()
    var partials = Int(params.schedule.tasks - params.schedule.unsplit_tiles)
    var bytes = copy_bytes + 4 * partials * params.results.partial_size()
    if bytes == 0:
        return None
    var scratch = queue.scratch[.uint8](bytes)
    var start = Int(scratch.unsafe_ptr())
    if a.bytes:
        a.padded.address = start
    if b.bytes:
        b.padded.address = start + a.scratch_bytes()
    if copy_bytes:
        pad_operands[bits](queue, a, b)
    params.a = a.padded
    params.b = b.padded
    params.results.partials = start + copy_bytes
    return scratch^
