"""Launching a plan: the GEMM kernel, and any split-K reduction."""

from rune.gpu import DeviceBuffer, Queue
from rune.gpu._launching.device import COMPUTE_CAPABILITY, multiprocessors
from rune.gpu.tile import IS_HOPPER

from .._core.partition import GUARANTEED_CLUSTER_SIZE, partition_of
from .epilogues import Epilogue
from .fp32 import fma_matmul
from .gemv.kernel import GemvAccess, gemv_matmul
from .model import recall_or_choose
from .params import GemmParams, OperandSpec
from .plan import GemmKernel, GemmPlan, Problem
from .product import Product
from .results import Results
from .schedule import Schedule
from .split_k import reduce_split_k
from .tensor_cores import tensor_core_matmul


def tiled_kernel(dtype: DType) -> GemmKernel:
    """Returns the target architecture's kernel for a product of two matrices of `dtype`.
    """
    if dtype == .float32:
        return GemmKernel.FMA
    return GemmKernel.WGMMA if IS_HOPPER else GemmKernel.MMA


def choose_and_multiply[
    E: Epilogue, //, result: DType, operands: OperandSpec
](queue: Queue, product: Product, epilogue: E) raises:
    if product.c.is_empty():
        return
    var stacked = product.stacked(operands)
    var plan = choose_plan_for[tiled_kernel(operands.dtype)](
        queue, stacked.problem(operands)
    )
    multiply[result, operands](queue, stacked, plan, epilogue)


def choose_plan_for[
    tiled: GemmKernel
](queue: Queue, problem: Problem) raises -> GemmPlan:
    var plan = recall_or_choose[tiled](problem, multiprocessors(queue))
    comptime if tiled == GemmKernel.WGMMA:
        if (
            plan.cluster_size() > GUARANTEED_CLUSTER_SIZE
            and plan.cluster_size() > partition_of(queue).max_cluster_size
        ):
            plan.cluster_m, plan.cluster_n = 1, 1
    return plan


def multiply[
    E: Epilogue, //, result: DType, operands: OperandSpec
](queue: Queue, product: Product, plan: GemmPlan, epilogue: E) raises:
    """Enqueues a product whose C is not empty."""
    comptime tiled = tiled_kernel(operands.dtype)
    var computed = product.swapped(plan.is_swapped)
    var problem = computed.problem(operands.swapped(plan.is_swapped))
    var schedule = Schedule(problem, plan)
    var a, b = computed.stored(operands.swapped(plan.is_swapped))
    var params = GemmParams(a, b, Results(computed.c, schedule), schedule)
    var scratch = _allocate_partials(queue, params)
    if plan.kernel == GemmKernel.GEMV:
        comptime if not operands.dtype.is_float8():
            gemv_matmul[result, operands.dtype](
                queue, params, product, GemvAccess(problem), epilogue
            )
    elif plan.kernel == tiled:
        comptime if tiled == GemmKernel.FMA:
            fma_matmul[operands](queue, params, problem, plan, epilogue)
        else:
            tensor_core_matmul[result, operands](queue, params, plan, epilogue)
    if schedule.split_tiles > 0:
        reduce_split_k[result](queue, params, epilogue)
    _ = scratch^


@no_inline
def _allocate_partials(
    queue: Queue, mut params: GemmParams
) raises -> Optional[DeviceBuffer[.uint8]]:
    var partials = Int(params.schedule.tasks - params.schedule.unsplit_tiles)
    if partials == 0:
        return None
    var scratch = queue.scratch[.uint8](
        4 * partials * params.results.partial_size()
    )
    params.results.partials = Int(scratch.unsafe_ptr())
    return scratch^
