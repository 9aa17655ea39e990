"""Rune's side of the benchmarks, as a C library over memory that the caller owns.

Each function does its work `repeats` times, waits for the device, and returns 0,
or prints the error and returns 1.
"""

from std.memory import Layout

from rune.gpu import DeviceBuffer, DeviceContext
from rune.gpu.kernels import add, sum

comptime Context = Pointer[DeviceContext, MutUntrackedOrigin]


def view[
    dtype: DType
](ctx: DeviceContext, address: Int, length: Int) -> DeviceBuffer[dtype]:
    var pointer = Pointer[Scalar[dtype], MutUntrackedOrigin](
        unsafe_from_address=address
    )
    return DeviceBuffer[dtype](ctx, pointer, length, owning=False)


def repeat[
    Work: def() raises -> None
](ctx: DeviceContext, repeats: Int, work: Work) -> Int32:
    try:
        for _ in range(repeats):
            work()
        ctx.synchronize()
        return 0
    except error:
        print(error)
        return 1


@export("ours_open")
def ours_open() abi("C") -> Int:
    """Returns the address of a context that lives as long as the process, or 0.
    """
    try:
        var context = alloc(Layout[DeviceContext](count=1)).unsafe_leak()
        context.unsafe_write(DeviceContext())
        return Int(context)
    except error:
        print(error)
        return 0


@export("ours_add")
def ours_add(
    context: Context, dst: Int, a: Int, b: Int, length: Int, repeats: Int
) abi("C") -> Int32:
    var ctx = context[]
    var on_dst = view[.float32](ctx, dst, length)
    var on_a = view[.float32](ctx, a, length)
    var on_b = view[.float32](ctx, b, length)

    def work() raises {imm}:
        add(ctx, on_dst, on_a, on_b)

    return repeat(ctx, repeats, work)


@export("ours_sum")
def ours_sum(
    context: Context, dst: Int, src: Int, length: Int, repeats: Int
) abi("C") -> Int32:
    var ctx = context[]
    var on_dst = view[.float32](ctx, dst, 1)
    var on_src = view[.float32](ctx, src, length)

    def work() raises {imm}:
        sum(ctx, on_dst, on_src)

    return repeat(ctx, repeats, work)
