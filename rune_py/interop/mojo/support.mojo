"""What every kernel called from Python needs: a context, copies, streams and timing."""

from rune.gpu import (
    DeviceBuffer,
    DeviceContext,
    device_to_host,
    host_to_device,
    measure_kernel,
    open_gpu,
)
from rune_interop.arguments import Words
from rune_interop.calls import Context, Handle, Text, guarded, to_heap
from rune_interop.streams import order_after, stream_of

comptime Launch = def(Int, Int, Words, Text) thin abi("C") -> Int32
comptime Receive = def(Float64) thin abi("C") -> None


@export("rune_context")
def context(device: Int, result: Handle[Int], message: Text) abi("C") -> Int32:
    def work() raises {imm}:
        result[] = to_heap(open_gpu(device))

    return guarded(message, work)


@export("rune_allocate")
def allocate(
    ctx: Context,
    size: Int,
    handle: Handle[Int],
    address: Handle[Int],
    message: Text,
) abi("C") -> Int32:
    def work() raises {imm}:
        var buffer = ctx[].enqueue_create_buffer[.uint8](size)
        address[] = Int(buffer.unsafe_ptr())
        handle[] = to_heap(buffer^)

    return guarded(message, work)


@export("rune_free")
def free(buffer: Handle[DeviceBuffer[.uint8]]) abi("C"):
    _ = buffer.unsafe_take_pointee()
    buffer.unsafe_free()


@export("rune_copy")
def copy(
    ctx: Context,
    to_device: Int,
    device: Text,
    host: Text,
    size: Int,
    message: Text,
) abi("C") -> Int32:
    def work() raises {imm}:
        var on_device = DeviceBuffer[.uint8](ctx[], device, size, owning=False)
        var on_host = Span(unsafe_ptr=host, length=size)
        if to_device:
            host_to_device(ctx[], on_device, on_host)
        else:
            device_to_host(ctx[], on_host, on_device)

    return guarded(message, work)


@export("rune_order_after")
def order(
    ctx: Context, later: Int, earlier: Int, message: Text
) abi("C") -> Int32:
    def work() raises {imm}:
        order_after(ctx[], later, earlier)

    return guarded(message, work)


@export("rune_synchronize")
def synchronize(ctx: Context, stream: Int, message: Text) abi("C") -> Int32:
    def work() raises {imm}:
        stream_of(ctx[], stream).synchronize()

    return guarded(message, work)


@export("rune_measure")
def measure(
    ctx: Context,
    launch: Launch,
    opened: Int,
    words: Words,
    bytes: Int,
    flops: Int,
    cold_l2: Int,
    max_noise: Float64,
    max_seconds: Float64,
    receive: Receive,
    message: Text,
) abi("C") -> Int32:
    """Passes `receive` the seven statistics of a `Measurement`, and then its samples.
    """

    def launch_once(ctx: DeviceContext) raises {imm}:
        if launch(opened, 0, words, message) != 0:
            raise Error(String(unsafe_from_utf8_ptr=message))

    def work() raises {imm}:
        var got = measure_kernel(
            ctx[],
            launch_once,
            bytes=bytes,
            flops=flops,
            cold_l2=cold_l2 != 0,
            max_noise=max_noise,
            max_seconds=max_seconds,
        )
        for value in [
            got.median_ns,
            got.min_ns,
            got.max_ns,
            got.spread,
            got.noise,
            got.gb_per_s,
            got.tflop_per_s,
        ]:
            receive(value)
        for value in got.samples:
            receive(value)

    return guarded(message, work)
