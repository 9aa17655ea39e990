"""Rune's side of the benchmarks, as a C library over memory that the caller owns.

Each function does its work `repeats` times, waits for the device, and returns 0,
or prints the error and returns 1.
"""

from std.memory import Layout

from rune.gpu import (
    DeviceBuffer,
    DeviceContext,
    Tensor,
    device_to_host,
    host_to_device,
    launch,
)
from rune.gpu.kernels import SumType, add, matmul, sum

from conjugate_gradients import solve
from particles import deposit
from small_add import small_add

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


def add_views[
    dtype: DType
](
    ctx: DeviceContext, dst: Int, a: Int, b: Int, length: Int, repeats: Int
) -> Int32:
    var on_dst = view[dtype](ctx, dst, length)
    var on_a = view[dtype](ctx, a, length)
    var on_b = view[dtype](ctx, b, length)

    def work() raises {imm}:
        add(ctx, on_dst, on_a, on_b)

    return repeat(ctx, repeats, work)


@export("ours_add")
def ours_add(
    context: Context,
    is_bf16: Int,
    dst: Int,
    a: Int,
    b: Int,
    length: Int,
    repeats: Int,
) abi("C") -> Int32:
    if is_bf16:
        return add_views[.bfloat16](context[], dst, a, b, length, repeats)
    return add_views[.float32](context[], dst, a, b, length, repeats)


def sum_view[
    dtype: DType
](ctx: DeviceContext, dst: Int, src: Int, length: Int, repeats: Int) -> Int32:
    var on_dst = view[SumType[dtype]](ctx, dst, 1)
    var on_src = view[dtype](ctx, src, length)

    def work() raises {imm}:
        sum(ctx, on_dst, on_src)

    return repeat(ctx, repeats, work)


@export("ours_sum")
def ours_sum(
    context: Context,
    is_int8: Int,
    dst: Int,
    src: Int,
    length: Int,
    repeats: Int,
) abi("C") -> Int32:
    if is_int8:
        return sum_view[.int8](context[], dst, src, length, repeats)
    return sum_view[.float32](context[], dst, src, length, repeats)


@export("ours_matmul")
def ours_matmul(
    context: Context,
    c: Int,
    a: Int,
    b: Int,
    m: Int,
    n: Int,
    k: Int,
    repeats: Int,
) abi("C") -> Int32:
    ref ctx = context[]
    var on_c = view[.bfloat16](ctx, c, m * n)
    var on_a = view[.bfloat16](ctx, a, m * k)
    var on_b = view[.bfloat16](ctx, b, k * n)

    def work() raises {imm}:
        matmul(ctx, on_c, on_a, on_b, m=m, n=n, k=k)

    return repeat(ctx, repeats, work)


@export("ours_copy")
def ours_copy(
    context: Context,
    to_device: Int,
    device: Int,
    host: Pointer[UInt8, MutUntrackedOrigin],
    length: Int,
    repeats: Int,
) abi("C") -> Int32:
    var ctx = context[]
    var on_device = view[.uint8](ctx, device, length)
    var on_host = Span(unsafe_ptr=host, length=length)

    def work() raises {imm}:
        if to_device:
            host_to_device(ctx, on_device, on_host)
        else:
            device_to_host(ctx, on_host, on_device)

    return repeat(ctx, repeats, work)


@export("ours_launch")
def ours_launch(
    context: Context,
    way: Int,
    c: Int,
    a: Int,
    b: Int,
    length: Int,
    repeats: Int,
) abi("C") -> Int32:
    var ctx = context[]
    var on_c = view[.float32](ctx, c, length)
    var on_a = view[.float32](ctx, a, length)
    var on_b = view[.float32](ctx, b, length)

    def by_name() raises {imm}:
        ctx.enqueue_function[small_add](
            on_c,
            on_a,
            on_b,
            Int32(length),
            grid_dim=length // 256,
            block_dim=256,
        )

    def checked() raises {imm}:
        launch[small_add](ctx, on_c, on_a, on_b, Int32(length), count=length)

    def precompiled() raises {imm}:
        var kernel = ctx.compile_function[small_add]()
        for _ in range(repeats):
            ctx.enqueue_function(
                kernel,
                on_c,
                on_a,
                on_b,
                Int32(length),
                grid_dim=length // 256,
                block_dim=256,
            )

    if way == 0:
        return repeat(ctx, repeats, by_name)
    return repeat(ctx, repeats, checked) if way == 1 else repeat(
        ctx, 1, precompiled
    )


@export("ours_solve")
def ours_solve(
    context: Context, x: Int, b: Int, n: Int, iterations: Int, repeats: Int
) abi("C") -> Int32:
    var ctx = context[]

    def work() raises {imm}:
        var on_x = Tensor(view[.float64](ctx, x, n**3)).reshape(n, n, n)
        var on_b = Tensor(view[.float64](ctx, b, n**3)).reshape(n, n, n)
        _ = solve(ctx, on_x, on_b, tolerance=0, max_iterations=iterations)

    return repeat(ctx, repeats, work)


@export("ours_deposit")
def ours_deposit(
    context: Context,
    totals: Int,
    masses: Int,
    cells: Int,
    count: Int,
    particles: Int,
    repeats: Int,
) abi("C") -> Int32:
    var ctx = context[]
    var on_totals = view[.float64](ctx, totals, count)
    var on_masses = view[.float64](ctx, masses, particles)
    var on_cells = view[.int32](ctx, cells, particles)

    def work() raises {imm}:
        deposit(ctx, on_totals, on_masses, on_cells)

    return repeat(ctx, repeats, work)
