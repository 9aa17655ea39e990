"""Warp operations: a softmax with one warp for each row.

The 32 threads of a warp exchange registers directly, so the row's maximum and sum
need no shared memory and no barrier.
"""

from std.math import exp
from std.testing import assert_almost_equal

from rune.gpu import (
    WARP_SIZE,
    TileTensor,
    device_to_host,
    global_idx,
    host_to_device,
    lane_id,
    launch,
    open_gpu,
    row_major,
    warp,
)

comptime ROWS = 50
comptime COLUMNS = 1000
comptime layout = row_major[ROWS, COLUMNS]()


def softmax(values: TileTensor[.float32, type_of(layout), MutAnyOrigin]):
    var row = global_idx.x // WARP_SIZE
    # A whole warp leaves together, so none of the exchanges below lacks a thread.
    if row >= ROWS:
        return
    var mine = range(lane_id(), COLUMNS, WARP_SIZE)
    var highest = Float32.MIN
    for column in mine:
        highest = max(highest, values[row, column])
    highest = warp.max(highest)
    var total = Float32(0)
    for column in mine:
        total += exp(values[row, column] - highest)
    total = warp.sum(total)
    for column in mine:
        values[row, column] = exp(values[row, column] - highest) / total


def main() raises:
    # exp(100) overflows a Float32, which is why the kernel subtracts the maximum.
    var logits = [
        100 + Float32(i * 37 % 101) / 20 for i in range(ROWS * COLUMNS)
    ]
    var ctx = open_gpu()
    var buffer = host_to_device(ctx, logits)
    launch[softmax](ctx, TileTensor(buffer, layout), count=ROWS * WARP_SIZE)

    var got = device_to_host(ctx, buffer)
    for start in range(0, len(got), COLUMNS):
        var total = Float64(0)
        for i in range(start, start + COLUMNS):
            total += exp(Float64(logits[i]))
        for i in range(start, start + COLUMNS):
            assert_almost_equal(
                Float64(got[i]), exp(Float64(logits[i])) / total, rtol=1e-4
            )
    print("PASS softmax")
