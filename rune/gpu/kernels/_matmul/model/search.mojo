"""Listing a problem's plans, and taking the one that the model expects to be quickest."""

from std.math import align_up

from rune.gpu import ceildiv
from rune.gpu.tile._dynamic import usable_multiprocessors

from ..fp32 import FMA_CONFIGS
from ..plan import GemmKernel, GemmPlan, Problem
from ..schedule import split_length
from ..tensor_cores import TileConfig, tile_config, tile_configs
from . import constants
from .blocks import BlockShape
from .cost import Costs, predict
from .gemv import plan_for_vector

comptime _STEP = 16
# Narrower tiles and larger clusters only help a product of fewer waves.
comptime _FEW_WAVES = 4


@no_inline
def choose_plan[tiled: GemmKernel](problem: Problem, sms: Int) -> GemmPlan:
    """`tiled` is the build's kernel for two matrices. C may not be empty."""
    if problem.k == 0 and not problem.is_gated():
        # No tile is whole and none has a part, so only the sum of the parts runs.
        return GemmPlan(GemmKernel.NONE, 64, 64)
    var copies_a, copies_b = problem.needs_copies()
    # TMA streams a row's matrix at least as fast, if it needs no copy.
    var streams = tiled == GemmKernel.WGMMA and not (copies_a or copies_b)
    var is_vector = problem.n == 1 or (problem.m == 1 and not streams)
    if is_vector and problem.element_bytes > 1 and not problem.is_gated():
        return plan_for_vector(problem, sms)
    var costs = costs_of(tiled, is_fp8=problem.element_bytes == 1)
    var plans = candidates[tiled](problem, sms)
    var best, least = plans[0], Float32.MAX
    for plan in plans:
        var time = time_of[tiled](problem, plan, costs, sms)
        if time < least:
            best, least = plan, time
    return best


@always_inline
def costs_of(tiled: GemmKernel, *, is_fp8: Bool) -> Costs:
    if tiled == GemmKernel.WGMMA:
        return constants.WGMMA_FP8 if is_fp8 else constants.WGMMA
    return constants.FMA if tiled == GemmKernel.FMA else constants.MMA


@always_inline
def time_of[
    tiled: GemmKernel
](given: Problem, plan: GemmPlan, costs: Costs, sms: Int) -> Float32:
    var problem = given.swapped() if plan.is_swapped else given
    var block: BlockShape
    comptime if tiled == GemmKernel.FMA:
        block = {problem, plan, materialize[FMA_CONFIGS]()[plan.config]}
    else:
        var is_fp8 = problem.element_bytes == 1
        var config = tile_config(plan.config, tiled == GemmKernel.WGMMA, is_fp8)
        block = {problem, plan, config}
    return predict(problem, plan, block, costs, sms)


@no_inline
def candidates[tiled: GemmKernel](problem: Problem, sms: Int) -> List[GemmPlan]:
    var plans = List[GemmPlan](capacity=512)
    comptime if tiled == GemmKernel.FMA:
        for index, config in enumerate(materialize[FMA_CONFIGS]()):
            var plan = GemmPlan(
                tiled, config.tile_m, config.tile_n, config=index
            )
            _add_splits(plans, problem, plan, config.min_blocks_per_sm, sms)
    else:
        for index, config in enumerate(
            tile_configs(tiled == GemmKernel.WGMMA, problem.element_bytes == 1)
        ):
            var width = config.tile_n // problem.b_operands()
            var plan = GemmPlan(tiled, config.tile_m, width, config=index)
            plan.is_swapped = config.is_swapped
            if not config.suits(problem):
                continue
            comptime if tiled == GemmKernel.WGMMA:
                var computed = (
                    problem.swapped() if config.is_swapped else problem
                )
                _add_tiles(plans, computed, plan, config, sms)
            else:
                _add_splits(plans, problem, plan, config.blocks_per_sm, sms)
    return plans^


@no_inline
def _add_tiles(
    mut plans: List[GemmPlan],
    problem: Problem,
    largest: GemmPlan,
    config: TileConfig,
    sms: Int,
):
    """Tiles are as even as they can be. Only the smallest configuration may idle a warpgroup.
    """
    var plan, tried = largest, 0
    var is_smallest = largest.tile_m == 64
    for limit in range(
        largest.tile_m,
        largest.tile_m - 64,
        -_STEP if is_smallest else -2 * _STEP,
    ):
        var even = ceildiv(problem.m, ceildiv(problem.m, limit))
        # An A that is not K-major comes in panels of 64 rows.
        plan.tile_m = align_up(even, 64 if problem.transpose_a else _STEP)
        if plan.tile_m == tried or plan.tile_m <= largest.tile_m - 64:
            continue
        tried = plan.tile_m
        plan.tile_n = min(largest.tile_n, align_up(problem.n, _STEP))
        var widest = plan.tile_n
        if limit < largest.tile_m and plan.tiles(problem) > _FEW_WAVES * sms:
            break
        while plan.tile_n > 0:
            var has_few = plan.tiles(problem) <= _FEW_WAVES * sms
            if not has_few and 2 * plan.tile_n < widest:
                break
            var clustered = plan
            for down, across in [
                (1, 1),
                (2, 1),
                (1, 2),
                (4, 1),
                (1, 4),
                (2, 2),
            ]:
                var fits = (down - 1) * plan.tile_m < problem.m and (
                    across - 1
                ) * plan.tile_n < problem.n
                if fits and (has_few or down * across <= 2):
                    clustered.cluster_m, clustered.cluster_n = down, across
                    _add_splits(
                        plans, problem, clustered, config.blocks_per_sm, sms
                    )
            plan.tile_n -= _STEP


@no_inline
def _add_splits(
    mut plans: List[GemmPlan],
    problem: Problem,
    var plan: GemmPlan,
    resident: Int,
    sms: Int,
):
    """Adds a tile whole, and with its last wave split so as to fill the card once or more.
    """
    var places = usable_multiprocessors(sms, plan.cluster_size())
    var tiles = plan.tiles(problem)
    var rest = tiles % (places * resident)
    # This bounds the scratch memory. Persistent blocks gain nothing from more tasks.
    var max_blocks = resident * (1 if plan.kernel == GemmKernel.WGMMA else 3)
    if plan.is_swapped or problem.is_gated() or rest == 0:
        max_blocks = 0
    var tried = 0
    for blocks in [0, 1, 2, 3, 4, 6, 8, 12, 18]:
        if blocks > max_blocks:
            return
        var wanted = max(1, blocks * places // max(rest, 1))
        var length = split_length(problem.k, wanted, problem.element_bytes)
        plan.splits = max(1, ceildiv(problem.k, length))
        if plan.splits != tried:
            tried = plan.splits
            plan.unsplit_tiles = tiles - rest if tried > 1 else 0
            for shares_sm in [True, False]:
                plan.shares_sm = shares_sm
                if shares_sm or (
                    resident > 1 and plan.kernel != GemmKernel.MMA
                ):
                    plans.append(plan)
