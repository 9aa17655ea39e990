"""Timing of GPU work."""

from max.gpu.host import DeviceContext

comptime _WARM_UP_LAUNCHES = 10


def bench_kernel[
    Launch: def(DeviceContext) raises -> None
](
    name: StringSpan, ctx: DeviceContext, launch: Launch, iters: Int = 100
) raises -> Int:
    """Times `launch` on the device's clock and prints the time a launch.

    Untimed launches come first, so loading the kernel is not counted.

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
    if iters < 1:
        raise Error(t"bench_kernel: iters must be at least 1, not {iters}")
    for _ in range(_WARM_UP_LAUNCHES):
        launch(ctx)
    ctx.synchronize()
    var total = ctx.execution_time(launch, iters)
    var each = _format_duration(Float64(total) / Float64(iters))
    print(t"{name}: {each} a launch ({iters} launches)")
    return total


def _format_duration(nanoseconds: Float64) -> String:
    if nanoseconds < 1e3:
        return String(t"{round(nanoseconds, 1)} ns")
    if nanoseconds < 1e6:
        return String(t"{round(nanoseconds / 1e3, 2)} us")
    return String(t"{round(nanoseconds / 1e6, 2)} ms")
