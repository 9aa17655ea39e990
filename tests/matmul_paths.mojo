"""Each of `matmul`'s kernels and tile shapes, forced, whichever it would choose."""

from rune.gpu import DeviceContext
from rune.gpu.kernels._card import multiprocessors
from rune.gpu.kernels._matmul.matrix import Matrix
from rune.gpu.kernels._matmul.paths import Path, candidates, multiply
from support.products import Product


def check_path[
    path: Path, result: DType, dtype: DType
](ctx: DeviceContext) raises:
    # With 2 or 6 workers, a block that stays takes many tiles, and blocks take unequal numbers.
    # The longest K laps every ring of stages, and 3,300 rows span several bands of tiles.
    var cases = [
        (1, 1, 1, 0, 2),
        (129, 65, 33, 1, 2),
        (700, 776, 200, 0, 2),
        (700, 776, 200, 0, multiprocessors(ctx)),
        (1031, 523, 71, 1, 6),
        (3300, 520, 40, 0, 6),
        (300, 520, 1100, 0, 2),
    ]
    for m, n, k, offset, workers in cases:
        var it = Product[result, dtype](ctx, m, n, k, offset)
        multiply[path](
            ctx,
            Matrix(it.c.buffer, m, n, n),
            Matrix(it.a.buffer, m, k, k),
            Matrix(it.b.buffer, k, n, n),
            workers,
        )
        it.check(ctx, String(t"{path} on {workers} workers"))


def check_paths[result: DType, dtype: DType](ctx: DeviceContext) raises:
    comptime for path in candidates(dtype, on_hopper=False):
        check_path[path, result, dtype](ctx)
    comptime if ctx.default_device_info.compute == 9.0 and dtype != .float32:
        comptime for path in candidates(dtype, on_hopper=True):
            check_path[path, result, dtype](ctx)


def main() raises:
    var ctx = DeviceContext()
    check_paths[.float32, .float32](ctx)
    comptime for dtype in [DType.bfloat16, DType.float16]:
        check_paths[dtype, dtype](ctx)
        check_paths[.float32, dtype](ctx)
    print("PASS rune-gpu-matmul-paths")
