from std.testing import assert_equal

from rune.gpu import device_to_host, host_to_device, launch, open_gpu

from kernels import saxpy


def main() raises:
    # Not a multiple of the block, so that the last block has idle threads.
    var length = 1000
    var ctx = open_gpu()
    var x = host_to_device(ctx, [Float32(i) for i in range(length)])
    var y = host_to_device(ctx, List[Float32](length=length, fill=1))
    launch[saxpy](ctx, y, x, Float32(2), Int32(length), count=length)
    var got = device_to_host(ctx, y)
    for i in range(length):
        assert_equal(got[i], Float32(2 * i + 1))
    # A test that ends without this line has failed.
    print("PASS saxpy")
