"""The copy helpers and `bench_kernel`, on a GPU."""

from std.testing import assert_true

from rune.gpu import DeviceContext, bench_kernel, ceildiv, global_idx
from support import Guarded, Random, assert_close
from support.copies import check_copies

comptime LENGTH = 4_000_037
comptime THREADS = 256


def scaled_copy(
    dst: Pointer[Float32, MutAnyOrigin],
    src: Pointer[Float32, ImmutAnyOrigin],
    scale: Float32,
):
    var i = global_idx.x
    if i < LENGTH:
        dst[unsafe_offset=i] = src[unsafe_offset=i] * scale


def main() raises:
    var ctx = DeviceContext()
    check_copies(ctx)

    var random = Random(4)
    var values = random.values[.float32](LENGTH)
    var src = Guarded(ctx, values)
    var dst = Guarded[.float32](ctx, LENGTH)

    def launch(ctx: DeviceContext) raises {imm}:
        ctx.enqueue_function[scaled_copy](
            dst.buffer,
            src.buffer,
            Float32(0.5),
            grid_dim=ceildiv(LENGTH, THREADS),
            block_dim=THREADS,
        )

    assert_true(bench_kernel("scaled copy", ctx, launch) > 0)
    var got = dst.read(ctx)
    for i in range(LENGTH):
        assert_close("scaled copy", i, got[i], Float64(values[i]) * 0.5, 0)
    print("PASS rune-gpu-copy-bench")
