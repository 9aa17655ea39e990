# rune: no-gpu
"""What `matmul` works out on the host: its plans, its tile order, and aliasing."""

from std.testing import TestSuite, assert_equal, assert_false, assert_true

from rune.gpu.kernels._matmul.model import choose_plan, recall_or_choose
from rune.gpu.kernels._matmul.tensor_cores import tile_configs
from rune.gpu.kernels._matmul.tensor_cores.operands import may_stream
from rune.gpu.kernels._matmul.matrix import Matrix
from rune.gpu.kernels._matmul.gemv.kernel import THREADS, GemvAccess
from rune.gpu._overlap import may_overlap, may_self_overlap
from rune.gpu.kernels._matmul.plan import GemmKernel, GemmPlan, Problem
from rune.gpu.kernels._matmul.results import Results
from rune.gpu.kernels._matmul.schedule import Schedule
from tests.support import Random

comptime TILED = [GemmKernel.FMA, GemmKernel.MMA, GemmKernel.WGMMA]


def problem(m: Int, n: Int, k: Int, kernel: GemmKernel) -> Problem:
    var bytes = 4 if kernel == GemmKernel.FMA else 2
    return Problem(
        1, m, n, k, bytes, bytes, False, True, 128, 128, 128, True, 0
    )


def choose(
    it: Problem, kernel: GemmKernel, multiprocessors: Int = 132
) -> GemmPlan:
    if kernel == GemmKernel.FMA:
        return choose_plan[GemmKernel.FMA](it, multiprocessors)
    if kernel == GemmKernel.MMA:
        return choose_plan[GemmKernel.MMA](it, multiprocessors)
    return choose_plan[GemmKernel.WGMMA](it, multiprocessors)


def chosen(
    m: Int, n: Int, k: Int, kernel: GemmKernel, multiprocessors: Int = 132
) -> GemmPlan:
    return choose(problem(m, n, k, kernel), kernel, multiprocessors)


def random_problem(
    mut random: Random, kernel: GemmKernel, bits: Int
) -> Problem:
    def length(bits: Int) {mut random} -> Int:
        return 1 + random.below(1 << random.below(bits + 1))

    var it = problem(length(bits), length(bits), length(bits + 3), kernel)
    it.batch = length(4)
    it.transpose_a, it.transpose_b = random.below(2) == 0, random.below(2) == 0
    it.a_alignment, it.b_alignment = 2 << random.below(7), 2 << random.below(7)
    it.has_dense_vector = random.below(2) == 0
    if kernel != GemmKernel.FMA:
        it.result_bytes = 2 << random.below(2)
        if random.below(4) == 0:
            it.element_bytes, it.transpose_a, it.transpose_b = 1, False, True
        elif random.below(4) == 0:
            it.gated_results = 1 + random.below(3)
    return it


def dense(rows: Int, columns: Int, bytes: Int = 2) -> Matrix:
    return Matrix(0, bytes, 1, rows, columns, 0, columns, 1)


def test_large_products_take_the_largest_tiles() raises:
    var plan = chosen(12288, 12288, 4096, GemmKernel.WGMMA)
    assert_true(
        plan.tile_m * plan.tile_n >= 128 * 256 and plan.cluster_size() == 2
    )
    assert_equal(chosen(8192, 8192, 4096, GemmKernel.FMA).tile_n, 256)
    assert_equal(chosen(8192, 8192, 4096, GemmKernel.MMA, 108).tile_n, 128)


def test_only_a_large_matrix_of_whole_cache_lines_streams() raises:
    assert_true(may_stream(dense(8192, 8192), dense(16, 8192)))
    assert_false(may_stream(dense(2048, 2048), dense(16, 2048)))
    assert_false(may_stream(dense(8192, 8200), dense(16, 8192)))
    # This result is too large beside its operand.
    assert_false(may_stream(dense(131072, 128), dense(131072, 128)))


def test_small_results_are_split_until_they_fill_the_device() raises:
    for kernel in materialize[TILED]():
        for m, n in [(128, 128), (16, 512), (1, 256), (100, 1)]:
            var plan = chosen(m, n, 100_000, kernel)
            var tasks = Schedule(problem(m, n, 100_000, kernel), plan).tasks
            assert_true(tasks >= 60, String(plan))
        assert_equal(chosen(128, 128, 16, kernel).splits, 1)


def test_a_nearly_empty_last_wave_is_split() raises:
    var plan = chosen(19 * 128, 7 * 256, 8192, GemmKernel.FMA)
    assert_equal((plan.tile_n, plan.unsplit_tiles), (256, 132))
    assert_true(plan.splits > 8)


def test_tiles_follow_the_device() raises:
    assert_true(chosen(512, 512, 256, GemmKernel.FMA).tile_n < 256)
    assert_equal(chosen(512, 512, 256, GemmKernel.FMA, 4).tile_n, 256)
    var plan = chosen(1024, 1024, 1024, GemmKernel.WGMMA)
    assert_true(plan.tile_m * plan.tile_n <= 128 * 80)
    plan = chosen(1024, 1024, 1024, GemmKernel.WGMMA, 16)
    assert_true(plan.tile_m * plan.tile_n >= 128 * 256)


def test_a_vector_needs_no_copy_of_its_matrix() raises:
    for kernel in materialize[TILED]():
        var it = problem(1, 4097, 4097, kernel)
        it.b_alignment = 2
        assert_equal(choose(it, kernel, 132).kernel, GemmKernel.GEMV)


def test_a_tall_matrix_gives_each_block_more_rows() raises:
    var short, tall = chosen(600, 1, 2048, GemmKernel.MMA), chosen(
        60_000, 1, 2048, GemmKernel.MMA
    )
    assert_true(tall.tile_m >= 4 * short.tile_m)


def test_a_large_matrix_that_is_mn_major_is_read_in_long_runs() raises:
    var small, large = problem(1, 2048, 256, GemmKernel.FMA), problem(
        1, 8192, 8192, GemmKernel.FMA
    )
    small.transpose_b = large.transpose_b = False
    assert_equal(choose(small, GemmKernel.FMA, 132).tile_n, 32)
    var plan = choose(large, GemmKernel.FMA, 132)
    assert_equal(plan.tile_n, 128)
    assert_true(plan.tiles(large) * plan.splits >= 2 * 132, String(plan))


def test_rows_that_fit_no_height_become_the_width() raises:
    var it = problem(272, 16384, 8192, GemmKernel.WGMMA)
    var plan = choose(it, GemmKernel.WGMMA)
    assert_true(plan.is_swapped and plan.tile_n == 144, String(plan))
    assert_false(chosen(256, 16384, 8192, GemmKernel.WGMMA).is_swapped)
    it.result_bytes = 4
    assert_false(choose(it, GemmKernel.WGMMA).is_swapped)


def test_a_few_rows_take_one_tile_near_the_memory_bound_too() raises:
    """Two rows of tiles would leave a third of the tensor cores' work or more unused.
    """
    for n, k in [(50304, 3584), (128256, 4096), (28672, 8192)]:
        for m in range(129, 171):
            var plan = chosen(m, n, k, GemmKernel.WGMMA)
            var rows = plan.tile_n if plan.is_swapped else plan.tile_m
            assert_true(rows >= m, String(plan))


def test_float32_has_a_tile_for_a_narrow_result() raises:
    assert_equal(chosen(60_000, 32, 1024, GemmKernel.FMA).tile_n, 32)
    assert_equal(chosen(60_000, 16, 1024, GemmKernel.FMA).tile_n, 16)


def test_a_recalled_plan_is_the_one_that_would_be_chosen() raises:
    """The problems differ in one field at a time, and outnumber the cache's entries.
    """
    var random = Random(4)
    var it = problem(272, 4096, 4096, GemmKernel.WGMMA)
    for _ in range(4000):
        var field, coin = random.below(13), random.below(2) == 0
        if field == 0:
            it.batch = 1 if coin else 3
        elif field == 1:
            it.m = [1, 272, 700][random.below(3)]
        elif field == 2:
            it.n = [1, 40, 4096][random.below(3)]
        elif field == 3:
            it.k = 64 if coin else 4096
        elif field == 4:
            it.result_bytes = 2 if coin else 4
        elif field == 5:
            it.transpose_a = coin
        elif field == 6:
            it.transpose_b = coin
        elif field == 7:
            it.a_alignment = 16 if coin else 128
        elif field == 8:
            it.b_alignment = 16 if coin else 128
        elif field == 9:
            it.c_alignment = 2 if coin else 128
        elif field == 10:
            it.has_dense_vector = coin
        elif field == 11:
            it.gated_results = random.below(4) * Int(coin)
        for multiprocessors in [78, 132]:
            comptime for kernel in [GemmKernel.MMA, GemmKernel.WGMMA]:
                assert_equal(
                    String(recall_or_choose[kernel](it, multiprocessors)),
                    String(choose(it, kernel, multiprocessors)),
                )


def test_every_plan_can_be_launched() raises:
    var random = Random(1)
    for turn in range(10_000):
        var kernel = materialize[TILED]()[turn % 3]
        var it = random_problem(random, kernel, 16)
        var multiprocessors = [8, 16, 78, 108, 114, 132][random.below(6)]
        var plan = choose(it, kernel, multiprocessors)
        if plan.is_swapped:
            it = it.swapped()
        var schedule = Schedule(it, plan)
        var partials = Int(schedule.tasks - schedule.unsplit_tiles)
        var scratch = (
            4 * partials * Results(dense(it.m, it.n), schedule).partial_size()
        )
        var fits = (
            scratch <= multiprocessors * 384 * 1024 and schedule.tasks > 0
        )
        if plan.kernel == GemmKernel.GEMV:
            var lines, least = (
                plan.tile_m * plan.tile_n,
                GemvAccess(it).rows_per_thread(),
            )
            fits &= (
                lines.is_power_of_two()
                and max(4, least) <= lines <= THREADS * least
            )
        elif plan.kernel == GemmKernel.WGMMA:
            var config = tile_configs(True, it.element_bytes == 1)[plan.config]
            var width = plan.tile_n * (1 + Int(it.is_gated()))
            fits &= config.suits(it) and config.is_swapped == plan.is_swapped
            fits &= (plan.tile_m | plan.tile_n) % 16 == 0
            fits &= (
                0 < plan.tile_m <= config.tile_m and 0 < width <= config.tile_n
            )
            fits &= (
                Int(schedule.unsplit_tiles | schedule.tasks)
                % plan.cluster_size()
                == 0
            )
            fits &= plan.splits == 1 or not (plan.is_swapped or it.is_gated())
        if not fits:
            raise Error(t"{plan} does not fit {it} on {multiprocessors}")


def test_tasks_cover_every_tile_and_step_once() raises:
    var random = Random(2)
    for _ in range(300):
        var it = random_problem(random, GemmKernel.WGMMA, 13)
        var plan = GemmPlan(
            GemmKernel.WGMMA,
            16 + 16 * random.below(8),
            64,
            splits=1 + random.below(5),
        )
        plan.cluster_m, plan.cluster_n = 1 + random.below(2), 1 + random.below(
            2
        )
        plan.unsplit_tiles = plan.cluster_size() * random.below(50)
        var schedule = Schedule(it, plan)
        var reached = Dict[Tuple[Int, Int, Int], Int]()
        for index in range(schedule.tasks):
            var task = schedule.task(index)
            var tile = (Int(task.batch), Int(task.m_start), Int(task.n_start))
            assert_true(
                tile[0] < it.batch
                and tile[1] < it.m + (plan.cluster_m - 1) * plan.tile_m
                and tile[2] < it.n + (plan.cluster_n - 1) * plan.tile_n
                and task.k_length > 0
            )
            assert_equal(reached.get(tile, 0), Int(task.k_start))
            reached[tile] = Int(task.k_start + task.k_length)
        assert_equal(len(reached), plan.tiles(it))
        for depth in reached.values():
            assert_equal(depth, it.k)


def random_matrix(mut random: Random) -> Matrix:
    def stride(scale: Int) {mut random} -> Int:
        return scale * (random.below(6) - 1)

    var bytes = 2 << random.below(2)
    return Matrix(
        1000 + bytes * random.below(40),
        bytes,
        1 + random.below(2),
        1 + random.below(4),
        1 + random.below(4),
        stride(12),
        stride(4),
        stride(1),
    )


def bytes_touched(matrix: Matrix) -> List[Int]:
    var counts = List[Int](length=2000, fill=0)
    for batch in range(matrix.batch):
        for row in range(matrix.rows):
            for column in range(matrix.columns):
                var start = (
                    matrix.address
                    + matrix.element_bytes * matrix.offset(batch, row, column)
                )
                for byte in range(matrix.element_bytes):
                    counts[start + byte] += 1
    return counts^


def test_no_overlap_is_missed() raises:
    var random = Random(3)
    for _ in range(20_000):
        var x, y = random_matrix(random), random_matrix(random)
        var in_x = bytes_touched(x)
        var in_y = bytes_touched(y)
        var own, common = may_self_overlap(x.view()), may_overlap(
            x.view(), y.view()
        )
        for byte in range(len(in_x)):
            if (in_x[byte] > 1 and not own) or (
                in_x[byte] and in_y[byte] and not common
            ):
                raise Error(t"byte {byte} is touched twice")


def test_blocks_of_one_matrix_do_not_overlap() raises:
    def block(row: Int, column: Int) -> Matrix:
        return Matrix(4 * (100 * row + column), 4, 3, 10, 10, 5000, 100, 1)

    assert_false(
        may_self_overlap(block(0, 0).view())
        or may_self_overlap(block(0, 0).transposed().view())
    )
    for row, column in [(0, 10), (10, 0), (5, 90), (10, 5)]:
        assert_false(
            may_overlap(
                block(0, 0).view(), block(row, column).transposed().view()
            )
        )
    assert_true(may_overlap(block(0, 0).view(), block(9, 9).view()))


def main() raises:
    TestSuite.discover_tests[__functions_in_module()]().run()
    print("PASS rune-gpu-matmul-plans")
