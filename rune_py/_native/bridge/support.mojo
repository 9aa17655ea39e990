"""What all code called from Python shares: contexts, launches, copies, streams and timing.

Each export but `rune_enqueue` returns 0, or else 1 with a message in its last
argument. Their stream 0 is MAX's own.
"""

from rune.gpu import (
    Attribute,
    DeviceAttribute,
    DeviceBuffer,
    DeviceContext,
    Dim,
    FuncAttribute,
    device_to_host,
    host_to_device,
    measure_kernel,
)
from rune.gpu.bench import _L2_CACHE_SIZE
from rune.gpu._caller import Launch as Configuration
from rune.gpu._driver import call, stream_handle
from rune.gpu._streams import stream_wait
from rune_interop.convention import *
from rune_interop import launching
from rune_interop.devices import Device, device
from rune_interop.foreign import Handle, Text, at, to_heap

comptime Bytes = Handle[UInt8]
comptime Gpu = Handle[Device]
comptime Launch = def(Int, Int, Int, Bytes) thin abi("C") -> Int32
comptime Receive = def(Float64) thin abi("C") -> None


@fieldwise_init
struct Loaded(Movable):
    var gpu: Gpu
    var function: launching.Function


@always_inline
def guarded[Work: def() raises -> None](message: Bytes, work: Work) -> Int32:
    try:
        work()
        return 0
    except error:
        var text = Text(Int(message), RUNE_MESSAGE_BYTES)
        text.add(String(error))
        return 1


def handle_of(gpu: Gpu, stream: Int) raises -> Int:
    return gpu[].handle(stream or RUNE_OWN_STREAM)


@export("rune_context")
def context(
    ordinal: Int, result: Handle[Gpu], message: Bytes
) abi("C") -> Int32:
    def work() raises {imm}:
        var gpu = device(ordinal)
        gpu[].own_stream = stream_handle(gpu[].context.stream())
        result[] = gpu

    return guarded(message, work)


@export("rune_load")
def load(
    gpu: Gpu, name: Bytes, ptx: Bytes, result: Handle[Int], message: Bytes
) abi("C") -> Int32:
    """Loads a kernel, allowed as much dynamic shared memory as the GPU permits.
    """

    def work() raises {imm}:
        ref ctx = gpu[].context
        var symbol = String(unsafe_from_utf8_ptr=name)
        var code = String(unsafe_from_utf8_ptr=ptx)
        var plain = launching.load(ctx, symbol, code)
        var room = ctx.get_attribute(
            DeviceAttribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        ) - plain.get_attribute(Attribute.SHARED_SIZE_BYTES)
        var limit = FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(UInt32(room))
        var function = launching.load(ctx, symbol, code, limit)
        result[] = to_heap(Loaded(gpu, function^))

    return guarded(message, work)


@export("rune_enqueue")
def enqueue(
    launch: Handle[RuneLaunch], parameters: Int, count: Int32
) abi("C") -> Int32:
    """The `RuneEnqueue` of convention.h."""

    def work() raises {imm}:
        ref loaded = at[Loaded](launch[].loaded)[]
        var configuration = Configuration(
            Dim(launch[].grid_x, launch[].grid_y, launch[].grid_z),
            Dim(launch[].block_x, launch[].block_y, launch[].block_z),
            None,
            launch[].shared_bytes,
            [],
            None,
        )
        var stream = loaded.gpu[].wrap(
            loaded.gpu[].handle(launch[].caller.stream)
        )
        launching.enqueue(
            stream, loaded.function, configuration, parameters, Int(count)
        )

    if guarded(at[UInt8](launch[].caller.message), work) == 0:
        return 0
    launch[].caller.failure = RUNE_RAISED
    return -1


@fieldwise_init
struct Allocation(Movable):
    var gpu: Gpu
    var address: Int


@export("rune_allocate")
def allocate(
    gpu: Gpu,
    size: Int,
    handle: Handle[Int],
    address: Handle[Int],
    message: Bytes,
) abi("C") -> Int32:
    """Allocates from the driver's pool, in the order of MAX's own stream."""

    def work() raises {imm}:
        with gpu[].context.push_context():
            call["cuMemAllocAsync"](address, max(1, size), gpu[].own_stream)
        handle[] = to_heap(Allocation(gpu, address[]))

    return guarded(message, work)


@export("rune_free")
def free(handle: Handle[Allocation]) abi("C"):
    var memory = handle.unsafe_take_pointee()
    handle.unsafe_free()
    # It fails only after a fault, which the next wait reports.
    try:
        with memory.gpu[].context.push_context():
            call["cuMemFreeAsync"](memory.address, memory.gpu[].own_stream)
    except:
        pass


@export("rune_copy")
def copy(
    gpu: Gpu,
    to_device: Int,
    device: Bytes,
    host: Bytes,
    size: Int,
    message: Bytes,
) abi("C") -> Int32:
    def work() raises {imm}:
        var on_device = DeviceBuffer[.uint8](
            gpu[].context, device, size, owning=False
        )
        var on_host = Span(unsafe_ptr=host, length=size)
        if to_device:
            host_to_device(gpu[].context, on_device, on_host)
        else:
            device_to_host(gpu[].context, on_host, on_device)

    return guarded(message, work)


@export("rune_order_after")
def order_after(
    gpu: Gpu, later: Int, earlier: Int, message: Bytes
) abi("C") -> Int32:
    def work() raises {imm}:
        stream_wait(
            gpu[].context, handle_of(gpu, later), handle_of(gpu, earlier)
        )

    return guarded(message, work)


@export("rune_synchronize")
def synchronize(gpu: Gpu, stream: Int, message: Bytes) abi("C") -> Int32:
    def work() raises {imm}:
        gpu[].wrap(handle_of(gpu, stream)).synchronize()

    return guarded(message, work)


@fieldwise_init
struct Copy(TrivialRegisterPassable):
    var destination: Bytes
    var source: Bytes
    var size: Int


def flusher_of(gpu: Gpu) raises -> DeviceBuffer[.uint8]:
    """Returns the buffer for flushing L2. Only `tune` and `bench` workers allocate it, once.
    """
    ref ctx = gpu[].context
    if not gpu[].flusher:
        var size = 2 * ctx.get_attribute(_L2_CACHE_SIZE)
        gpu[].flusher = to_heap(ctx.enqueue_create_buffer[.uint8](size))
    return at[DeviceBuffer[.uint8]](gpu[].flusher)[]


@export("rune_time_once")
def time_once(
    gpu: Gpu,
    launch: Launch,
    frame: Int,
    copies: Handle[Copy],
    copy_count: Int,
    flushes: Int,
    nanoseconds: Handle[Int],
    message: Bytes,
) abi("C") -> Int32:
    """Makes the copies, flushes the L2 cache `flushes` times, and then times one call.

    The GPU is still flushing while the host enqueues the call, so the time is the GPU's alone.
    """

    def launch_once(ctx: DeviceContext) raises {imm}:
        if launch(frame, 0, 0, message) != 0:
            raise Error(String(unsafe_from_utf8_ptr=message))

    def work() raises {imm}:
        ref ctx = gpu[].context
        for i in range(copy_count):
            var each = copies[unsafe_offset=i]
            ctx.enqueue_copy(
                DeviceBuffer[.uint8](
                    ctx, each.destination, each.size, owning=False
                ),
                DeviceBuffer[.uint8](ctx, each.source, each.size, owning=False),
            )
        var flusher = flusher_of(gpu)
        for _ in range(flushes):
            ctx.enqueue_memset(flusher, 0)
        nanoseconds[] = ctx.execution_time(launch_once, 1)

    return guarded(message, work)


@export("rune_measure")
def measure(
    gpu: Gpu,
    launch: Launch,
    frame: Int,
    words: Int,
    bytes: Int,
    flops: Int,
    cold_l2: Int,
    max_noise: Float64,
    max_seconds: Float64,
    receive: Receive,
    message: Bytes,
) abi("C") -> Int32:
    """Passes `receive` the seven statistics of a `Measurement`, and then its samples.
    """

    def launch_once(ctx: DeviceContext) raises {imm}:
        if launch(frame, 0, words, message) != 0:
            raise Error(String(unsafe_from_utf8_ptr=message))

    def work() raises {imm}:
        var got = measure_kernel(
            gpu[].context,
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
