"""`matmul` as an op that is told its plan."""

from rune.gpu import In, Out, Queue
from rune.gpu.kernels._matmul.arguments import in_view
from rune.gpu.kernels._matmul.epilogues import NoEpilogue
from rune.gpu.kernels._matmul.multiply import multiply, tiled_kernel
from rune.gpu.kernels._matmul.params import OperandSpec
from rune.gpu.kernels._matmul.plan import GemmPlan
from rune.gpu.kernels._matmul.product import Product


def multiply_by[
    result: DType, dtype: DType, transpose_a: Bool, transpose_b: Bool
](
    queue: Queue,
    c: Out[result],
    a: In[dtype],
    b: In[dtype],
    config: Int,
    tile_m: Int,
    tile_n: Int,
    cluster_m: Int,
    cluster_n: Int,
    unsplit_tiles: Int,
    splits: Int,
    shares_sm: Int,
    is_swapped: Int,
) raises:
    var plan = GemmPlan(
        tiled_kernel(dtype), tile_m, tile_n, config=config, splits=splits
    )
    plan.cluster_m, plan.cluster_n = cluster_m, cluster_n
    plan.unsplit_tiles = unsplit_tiles
    plan.shares_sm, plan.is_swapped = Bool(shares_sm), Bool(is_swapped)
    var product = Product(
        in_view(c._rune_view()),
        in_view(a._rune_view()),
        in_view(b._rune_view()),
    )
    multiply[result, OperandSpec(dtype, transpose_a, transpose_b)](
        queue, product, plan, NoEpilogue()
    )
