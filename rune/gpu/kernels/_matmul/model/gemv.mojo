"""Plans for a matrix and a vector. Any plan that keeps enough loads in flight runs at the speed of memory."""

from std.bit import next_power_of_two

from rune.gpu import ceildiv
from rune.gpu.tile._aligned_copy import LINE_BYTES

from ..._core.words import VECTOR_BYTES
from ..gemv.kernel import K_MAJOR_ROWS, THREADS, GemvAccess
from ..plan import GemmKernel, GemmPlan, Problem

# So many blocks on each multiprocessor keep the memory busy.
comptime _BLOCKS_EACH = 3
# A thread has about so many loads in flight.
comptime _LOADS = 8
comptime _ROUND_BYTES = THREADS * _LOADS * VECTOR_BYTES
comptime _LONG_RUN = 4
comptime _ROUNDS = 4
comptime _FEWEST_LANES = 16


@no_inline
def plan_for_vector(problem: Problem, multiprocessors: Int) -> GemmPlan:
    var access = GemvAccess(problem)
    var blocks = _BLOCKS_EACH * multiprocessors
    var lines: Int
    var steps_at_once: Int
    if access.is_k_major:
        # In a round, each lane loads twice from each of its lines.
        var loads = ceildiv(problem.k, 2 * access.width)
        var lanes = min(next_power_of_two(loads), THREADS)
        # A block's start and its sums cost as much as a round, so where there are lines to
        # spare, it takes more of them for more rounds.
        while (
            lanes > _FEWEST_LANES
            and ceildiv(loads, lanes) < _ROUNDS
            and problem.batch * access.rows * lanes
            >= 4 * multiprocessors * K_MAJOR_ROWS * THREADS
        ):
            lanes //= 2
        lines = K_MAJOR_ROWS * THREADS // lanes
        steps_at_once = 2 * lanes * access.width
    else:
        # A group of lanes takes a cache line, or more if K is too short for so many groups.
        var run = LINE_BYTES
        # Memory serves longer runs a little faster, if they still give every block a whole round.
        if access.width > 1 and problem.bytes() >= _ROUND_BYTES * blocks:
            run *= _LONG_RUN
        var lanes = max(
            run // (access.width * problem.element_bytes),
            THREADS // next_power_of_two(ceildiv(problem.k, _LOADS)),
        )
        lanes = min(
            lanes, next_power_of_two(ceildiv(access.rows, access.width))
        )
        lines = max(4, lanes * access.width)
        steps_at_once = _LOADS * THREADS // lanes
    var tiles = problem.batch * ceildiv(access.rows, lines)
    var splits = 1
    # A second kernel costs as much as a few rounds of loads.
    if 10 * tiles < 9 * multiprocessors and problem.k > 4 * steps_at_once:
        splits = min(blocks // tiles, problem.k // steps_at_once)
    if access.is_column:
        return GemmPlan(GemmKernel.GEMV, lines, 1, splits=splits)
    return GemmPlan(GemmKernel.GEMV, 1, lines, splits=splits)
