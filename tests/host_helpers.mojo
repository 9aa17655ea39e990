# rune: no-gpu
"""The copy and timing helpers, on MAX's CPU device."""

from std.testing import assert_equal, assert_raises, assert_true
from std.time import sleep

from rune.gpu import DeviceContext, bench_kernel
from support.copies import check_copies


def check_bench_kernel(ctx: DeviceContext) raises:
    var calls = 0

    def nap(ctx: DeviceContext) raises {mut calls}:
        calls += 1
        sleep(0.001)

    var total = bench_kernel("nap", ctx, nap, iters=20)
    assert_true(total >= 20_000_000, "the total covers every launch")
    var warm_up = calls - 20
    assert_true(warm_up > 0, "untimed launches come first")

    calls = 0
    _ = bench_kernel("default", ctx, nap)
    assert_equal(calls, warm_up + 100)

    with assert_raises(contains="iters must be at least 1, not 0"):
        _ = bench_kernel("none", ctx, nap, iters=0)


def main() raises:
    var ctx = DeviceContext(api="cpu")
    check_copies(ctx)
    check_bench_kernel(ctx)
    print("PASS rune-gpu-host-helpers")
