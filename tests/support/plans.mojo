"""Plans that `matmul`'s kernels must handle, and that its model would seldom choose."""

from rune.gpu.kernels._matmul.fp32 import FMA_CONFIGS
from rune.gpu.kernels._matmul.plan import GemmKernel, GemmPlan, Problem
from rune.gpu.kernels._matmul.tensor_cores import tile_configs

from .data import Random


def split_at_random(mut plan: GemmPlan, mut random: Random):
    plan.unsplit_tiles = plan.cluster_size() * random.below(4)
    plan.splits = [1, 1, 1, 2, 3, 40][random.below(6)]


def random_plan[
    kernel: GemmKernel
](problem: Problem, turn: Int, mut random: Random) -> GemmPlan:
    """Successive turns take each configuration, and on Hopper each width."""
    var plan: GemmPlan
    comptime if kernel == GemmKernel.FMA:
        var index = turn % comptime (len(FMA_CONFIGS))
        var config = materialize[FMA_CONFIGS]()[index]
        plan = {kernel, config.tile_m, config.tile_n, config = index}
    else:
        var configs = tile_configs(
            kernel == GemmKernel.WGMMA, problem.element_bytes == 1
        )
        var usable = [
            i for i in range(len(configs)) if configs[i].suits(problem)
        ]
        var index = usable[turn % len(usable)]
        var config = configs[index]
        var width = config.tile_n // (1 + Int(problem.is_gated()))
        plan = {kernel, config.tile_m, width, config = index}
        plan.is_swapped = config.is_swapped
        comptime if kernel == GemmKernel.WGMMA:
            var computed = problem.swapped() if plan.is_swapped else problem
            var unit = 64 if computed.transpose_a else 16
            plan.tile_m -= (
                unit * random.below(config.tile_m // unit) * random.below(2)
            )
            plan.tile_n -= 16 * (
                (turn // len(usable) + random.below(2) * 8) % (width // 16)
            )
            var clusters = [(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4)]
            plan.cluster_m, plan.cluster_n = clusters[random.below(6)]
    plan.shares_sm = random.below(2) == 0
    if not (plan.is_swapped or problem.is_gated()):
        split_at_random(plan, random)
    return plan
