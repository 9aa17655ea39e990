"""What a package must be able to build before it is published."""

from rune.gpu import DeviceContext, global_idx, host_to_device
from rune.gpu.kernels import sum


def double(values: Pointer[Float32, MutAnyOrigin]):
    values[unsafe_offset=global_idx.x] *= 2


def main() raises:
    var ctx = DeviceContext()
    var values = host_to_device[.float32](ctx, [1, 2, 3])
    ctx.enqueue_function[double](values, grid_dim=1, block_dim=3)
    print(sum(ctx, values))
