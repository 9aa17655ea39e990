"""Timing of GPU work."""

from max.gpu.host import DeviceAttribute, DeviceContext
from std.time import perf_counter_ns

from ._measurement import Measurement, format_duration
from ._vendor import IS_OTHER_VENDOR
from .queue import Queue

# Long enough for an idle GPU to raise its clocks.
comptime _WARM_UP_NS = 25_000_000
# Starting and stopping the timer costs microseconds, which a sample this long hides.
comptime _SAMPLE_NS = 1e6
comptime _MIN_SAMPLES = 10
# A minimum, so that a chance run of equal samples does not end a measurement.
comptime _MIN_DURATION_NS = 50_000_000
# CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE. MAX passes the number on, but has no name for it.
comptime _L2_CACHE_SIZE = DeviceAttribute(38)


def bench_kernel[
    Launch: def(Queue) raises -> None
](
    name: StringSpan,
    ctx: Queue,
    ref[ImmutAnyOrigin] launch: Launch,
    iters: Int = 100,
) raises -> Int:
    """Times `launch` on the device's clock, and prints the time per launch.

    Warm-up launches come first, so the time includes neither loading the kernel nor an idle
    GPU's low clocks.

    Parameters:
        Launch: The type of `launch`.

    Args:
        name: The label of the printed line.
        ctx: The queue passed to `launch`.
        launch: Enqueues the work once.
        iters: How many launches to time, back to back.

    Returns:
        The total nanoseconds of the `iters` launches.

    Raises:
        If `iters` is not positive, or `launch` raises.
    """
    if iters < 1:
        raise Error(t"bench_kernel: iters must be at least 1, not {iters}")
    _ = _warm_up(ctx, launch)
    var total = _time(ctx, launch, iters)
    var each = format_duration(Float64(total) / Float64(iters))
    print(t"{name}: {each} a launch ({iters} launches)")
    return total


def measure_kernel[
    Launch: def(Queue) raises -> None
](
    ctx: Queue,
    ref[ImmutAnyOrigin] launch: Launch,
    *,
    bytes: Int = 0,
    flops: Int = 0,
    cold_l2: Bool = False,
    max_noise: Float64 = 0.002,
    max_seconds: Float64 = 2,
) raises -> Measurement:
    """Warms up, then times `launch` on the device's clock until the median is steady.

    Parameters:
        Launch: The type of `launch`.

    Args:
        ctx: The queue passed to `launch`.
        launch: Enqueues the work once.
        bytes: The bytes that one launch reads and writes, for GB/s.
        flops: The floating-point operations of one launch, for TFLOP/s.
        cold_l2: Whether to flush the L2 cache before each launch. Launches are then
            timed singly, which adds the timer's few microseconds. Otherwise they
            run back to back, for about a millisecond per sample.
        max_noise: Stop when the result's `noise` is at most this.
        max_seconds: Stop after this long, however noisy, once there are three samples.

    Returns:
        The timings and their statistics. Print it for a summary.

    Raises:
        If an argument is negative, or `launch` raises.
    """
    if bytes < 0 or flops < 0 or not max_noise >= 0 or not max_seconds >= 0:
        raise Error(
            "measure_kernel: bytes, flops, max_noise and max_seconds cannot be"
            " negative"
        )
    comptime if IS_OTHER_VENDOR:
        if cold_l2:
            raise Error("measure_kernel: cold_l2 needs an NVIDIA GPU")
    var flushed = (
        2 * ctx.context.get_attribute(_L2_CACHE_SIZE) if cold_l2 else 0
    )
    var flusher = ctx.context.enqueue_create_buffer[.uint8](flushed)
    var estimate = _warm_up(ctx, launch)
    var batch = 1 if cold_l2 else max(1, Int(_SAMPLE_NS / max(estimate, 100)))
    var samples = List[Float64]()
    var start = perf_counter_ns()
    var next_check = _MIN_SAMPLES
    while True:
        # Work queued ahead of the timer hides the delay of the first timed launch.
        if cold_l2:
            ctx.context.enqueue_memset(flusher, 0)
        elif batch > 1:
            launch(ctx)
        samples.append(Float64(_time(ctx, launch, batch)) / Float64(batch))
        var elapsed = perf_counter_ns() - start
        if Float64(elapsed) > max_seconds * 1e9 and len(samples) >= 3:
            break
        if len(samples) >= next_check and elapsed > _MIN_DURATION_NS:
            if Measurement(samples.copy()).noise <= max_noise:
                break
            next_check = len(samples) * 5 // 4
    return Measurement(samples^, bytes=bytes, flops=flops)


def bench_kernel[
    Launch: def(DeviceContext) raises -> None
](
    name: StringSpan,
    ctx: DeviceContext,
    ref[ImmutAnyOrigin] launch: Launch,
    iters: Int = 100,
) raises -> Int:
    """Times and prints like the `Queue` overload, for a `launch` that takes a `DeviceContext`.

    Parameters:
        Launch: The type of `launch`.

    Args:
        name: The label of the printed line.
        ctx: The context passed to `launch`.
        launch: Enqueues the work once.
        iters: How many launches to time, back to back.

    Returns:
        The total nanoseconds of the `iters` launches.

    Raises:
        If `iters` is not positive, or `launch` raises.
    """

    def on_queue(queue: Queue) raises {imm}:
        launch(queue.context)

    return bench_kernel(name, Queue(ctx), on_queue, iters)


def measure_kernel[
    Launch: def(DeviceContext) raises -> None
](
    ctx: DeviceContext,
    ref[ImmutAnyOrigin] launch: Launch,
    *,
    bytes: Int = 0,
    flops: Int = 0,
    cold_l2: Bool = False,
    max_noise: Float64 = 0.002,
    max_seconds: Float64 = 2,
) raises -> Measurement:
    """Measures like the `Queue` overload, for a `launch` that takes a `DeviceContext`.

    Parameters:
        Launch: The type of `launch`.

    Args:
        ctx: The context passed to `launch`.
        launch: Enqueues the work once.
        bytes: The bytes that one launch reads and writes.
        flops: The floating-point operations of one launch.
        cold_l2: Whether to flush the L2 cache before each launch.
        max_noise: Stop when the result's `noise` is at most this.
        max_seconds: Stop after this long, however noisy.

    Returns:
        The timings and their statistics.

    Raises:
        If an argument is negative, or `launch` raises.
    """

    def on_queue(queue: Queue) raises {imm}:
        launch(queue.context)

    return measure_kernel(
        Queue(ctx),
        on_queue,
        bytes=bytes,
        flops=flops,
        cold_l2=cold_l2,
        max_noise=max_noise,
        max_seconds=max_seconds,
    )


def _time[
    Launch: def(Queue) raises -> None
](queue: Queue, launch: Launch, count: Int) raises -> Int:
    """Returns the nanoseconds of `count` launches.

    MAX's timer runs on the context's stream, which must wait for an external one.
    """

    def batch(context: DeviceContext) raises {imm}:
        for _ in range(count):
            launch(queue)
        queue._make_context_wait()

    return queue.context.execution_time(batch, 1)


def _warm_up[
    Launch: def(Queue) raises -> None
](ctx: Queue, launch: Launch) raises -> Float64:
    """Loads the kernel, lets the clocks rise, and returns the estimated nanoseconds per launch.
    """
    launch(ctx)
    ctx.synchronize()
    var start = perf_counter_ns()
    var batch = 1
    while True:
        var took = _time(ctx, launch, batch)
        if perf_counter_ns() - start >= _WARM_UP_NS or batch >= 1 << 16:
            return Float64(took) / Float64(batch)
        batch *= 2
