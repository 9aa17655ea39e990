from rune.gpu import device_to_host, host_to_device, launch, open_gpu

from kernels import saxpy


def main() raises:
    var ctx = open_gpu()
    var x = host_to_device[.float32](ctx, [1, 2, 3])
    var y = host_to_device[.float32](ctx, [10, 20, 30])
    launch[saxpy](ctx, y, x, Float32(2), Int32(3), count=3)
    print(device_to_host(ctx, y))
