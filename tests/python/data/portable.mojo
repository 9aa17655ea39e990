"""Calls each part of `rune.gpu` that Rune implements for any vendor's GPU."""

from rune.gpu import (
    Queue,
    block,
    device_to_host,
    erf,
    exp,
    exp_approx,
    host_to_device,
    launch,
    load_vector,
    log,
    measure_kernel,
    open_gpu,
    sin,
    sin_approx,
    sqrt,
    store_vector,
    tanh_approx,
    thread_idx,
)

comptime THREADS = 256


def _add(a: Float32, b: Float32) -> Float32:
    return a + b


def kernel(values: Pointer[Float32, MutAnyOrigin]):
    var x = load_vector[4](values, 4 * thread_idx.x, 4 * THREADS).reduce_add()
    x = exp(x) + log(x) + sin(x) + erf(x) + sqrt(x) + Float32(exp(Float64(x)))
    x = exp_approx(x) + sin_approx(x) + tanh_approx(x)
    x = block.reduce[THREADS](_add, x) + block.scan[THREADS](
        _add, Float32(0), x
    )
    x = block.max[block_size=THREADS](x) + block.min[block_size=THREADS](x)
    x = block.broadcast[block_size=THREADS](x)
    store_vector(values, 4 * thread_idx.x, 4 * THREADS, SIMD[.float32, 4](x))


def call_all() raises:
    var ctx = open_gpu()
    var values = host_to_device(ctx, List[Float32](length=4 * THREADS, fill=1))

    def run(queue: Queue) raises {imm}:
        queue.fill(values, 1)
        launch[kernel](queue, values, grid=1, block=THREADS)

    print(measure_kernel(ctx, run), device_to_host(ctx, values))
