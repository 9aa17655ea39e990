# rune: no-gpu
"""The copy and timing helpers on MAX's CPU device, and the choices made before a launch."""

from std.memory import bitcast
from std.testing import (
    assert_almost_equal,
    assert_equal,
    assert_raises,
    assert_true,
)
from std.time import sleep

from rune.gpu import (
    DeviceContext,
    ceildiv,
    Dim,
    Measurement,
    bench_kernel,
    launch,
    measure_kernel,
)
from rune.gpu._convert import convert
from rune.gpu.kernels._rows.config import (
    EDGES,
    LONG,
    RAGGED,
    TeamLimits,
    RowConfig,
    signal_multiprocessors,
    threads_with_edges,
)
from rune.gpu.kernels._rows.fragment import VectorBounds
from tests.support.copies import check_copies


def check_bench_kernel(ctx: DeviceContext) raises:
    var calls = 0

    def nap(ctx: DeviceContext) raises {mut calls}:
        calls += 1
        sleep(0.001)

    var total = bench_kernel("nap", ctx, nap, iters=20)
    assert_true(total >= 20_000_000, "the total covers every launch")
    assert_true(calls > 20, "untimed launches come first")
    assert_true(bench_kernel("default", ctx, nap) >= 100_000_000)

    var measured = measure_kernel(ctx, nap, bytes=1000, max_noise=1)
    assert_true(len(measured.samples) >= 10 and measured.min_ns >= 1e6)
    assert_almost_equal(measured.gb_per_s, 1000 / measured.median_ns)
    var hurried = measure_kernel(ctx, nap, max_noise=0, max_seconds=0)
    assert_equal(len(hurried.samples), 3)
    with assert_raises(contains="cannot be negative"):
        _ = measure_kernel(ctx, nap, bytes=-1)

    with assert_raises(contains="iters must be at least 1, not 0"):
        _ = bench_kernel("none", ctx, nap, iters=0)


def check_statistics() raises:
    var odd = Measurement(
        [5000, 1000, 4000, 2000, 3000], bytes=6_000_000, flops=9_000_000
    )
    assert_equal(odd.samples[0], 5000)
    assert_equal(odd.min_ns, 1000)
    assert_equal(odd.max_ns, 5000)
    assert_equal(
        String(odd),
        "3.0 us (spread 66.7%, 5 samples), 2000.0 GB/s, 3.0 TFLOP/s",
    )

    var even = Measurement([10, 20, 30, 40])
    assert_equal(even.median_ns, 25)
    assert_almost_equal(even.spread, (32.5 - 17.5) / 25)
    assert_equal(String(even), "25.0 ns (spread 60.0%, 4 samples)")

    var with_outlier = Measurement([7, 7, 7, 7, 7, 7, 7, 1e9])
    assert_equal(with_outlier.median_ns, 7)
    assert_equal(with_outlier.noise, 0)

    var few: List[Float64] = [9, 9, 10, 11, 11]
    assert_almost_equal(
        Measurement(few * 4).noise, Measurement(few.copy()).noise / 2
    )
    assert_equal(Measurement([0], bytes=1).gb_per_s, 0)
    with assert_raises(contains="at least one sample"):
        _ = Measurement([])


def do_nothing():
    pass


def check_impossible_launches(ctx: DeviceContext) raises:
    comptime wraps = 2**32 + 1
    for size in [Dim(wraps), Dim(1, wraps), Dim(1, 1, wraps), Dim(2 - wraps)]:
        with assert_raises(contains="no GPU takes the grid"):
            launch[do_nothing](ctx, grid=size)
        with assert_raises(contains="no GPU takes the grid"):
            launch[do_nothing](ctx, grid=1, block=size)
    with assert_raises(contains="4294967297 bytes of shared memory"):
        launch[do_nothing](ctx, grid=1, shared_mem_bytes=wraps)
    with assert_raises(contains="no GPU takes the grid"):
        launch[do_nothing](ctx, count=1, block=wraps)


def check_widening() raises:
    """The kernels widen each of an 8-bit float's 256 values as Mojo's cast does.
    """
    comptime for dtype in [DType.float8_e5m2, DType.float8_e4m3fn]:
        for bits in range(256):
            var value = bitcast[dtype, 1](UInt8(bits))
            assert_equal(
                String(convert[.float32](value)),
                String(value.cast[DType.float32]()),
            )


def check_plans_of_rows() raises:
    for max_threads in [256, 512, 1024]:
        for cluster_blocks in [1, 8]:
            for multiprocessors in [0, 20, 132]:
                var limits = TeamLimits(
                    max_threads,
                    cluster_blocks,
                    signal_multiprocessors(multiprocessors),
                )
                for needed in range(10_000):
                    check_config(needed, limits, multiprocessors)


def check_config(needed: Int, limits: TeamLimits, multiprocessors: Int) raises:
    var config = RowConfig(needed=needed, limits=limits)
    var what = String(t"{needed}: {config}")
    var room = config.threads * config.blocks * config.chunks
    assert_true(needed <= room, what)
    assert_true(needed < 8 or 2 * room <= 3 * needed, what)
    var blocks = max(limits.cluster_blocks, limits.signal_multiprocessors)
    assert_true(config.chunks == 1 or needed > 256 * blocks, what)
    assert_true(config.chunks > 1 or needed <= limits.threads * blocks, what)
    assert_true(config.cluster() <= limits.cluster_blocks, what)
    assert_true(config.blocks == 1 or config.teams_in_block == 1, what)
    var threads = config.block_threads()
    assert_true(threads % 32 == 0 and threads <= limits.threads, what)
    if config.threads > config.lanes:
        assert_true(config.threads <= config.lanes**2, what)
        assert_true(threads <= 32 * config.lanes, what)
    if config.uses_signals:
        # One warp reads the signals, and a team that did not fit would wait for ever.
        assert_true(config.blocks <= 32 and config.chunks == 1, what)
        var taken = ceildiv(config.blocks, limits.threads // threads)
        assert_true(taken <= multiprocessors // 8, what)


def check_shares_of_ragged_rows() raises:
    for width, vectors in [(1, 2), (2, 1), (4, 4), (8, 4), (16, 2)]:
        for columns in range(200):
            for head in range(width):
                for chunks in [1, 3]:
                    check_shares(columns, head, width, vectors, chunks)


def check_shares(
    columns: Int, head: Int, width: Int, vectors: Int, chunks: Int
) raises:
    """Each column has one holder in the smallest team, and nothing else has any.
    """
    var size = max(
        EDGES, ceildiv(threads_with_edges(columns, width, vectors), chunks)
    )
    var holders = List[Int](length=columns, fill=0)
    for chunk in range(chunks):
        for member in range(size):
            var bounds = VectorBounds(
                first=head + (chunk * size * vectors + member) * width,
                columns=columns,
                team_size=Int32(size),
                followers=Int32(
                    size - 1 - member if chunk == chunks - 1 else EDGES
                ),
                width=width,
                vectors=vectors,
                variant=RAGGED if chunks == 1 else LONG,
            )
            for item in range(width * vectors):
                var vector, lane = divmod(item, width)
                var is_held = bounds.has_any(vector)
                if bounds.is_masked(vector):
                    is_held = bounds._last_lanes >> UInt32(lane) & 1 == 1
                if is_held:
                    var column = bounds.first + bounds.offset(vector) + lane
                    assert_true(0 <= column < columns)
                    holders[column] += 1
    assert_equal(holders.count(1), columns)


def main() raises:
    var ctx = DeviceContext(api="cpu")
    check_copies(ctx)
    check_bench_kernel(ctx)
    check_statistics()
    check_impossible_launches(ctx)
    check_widening()
    check_plans_of_rows()
    check_shares_of_ragged_rows()
    print("PASS rune-gpu-host-helpers")
