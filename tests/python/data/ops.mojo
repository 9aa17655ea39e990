"""The ops that the tests call from Python, and kernels with the less plain arguments."""

from std.time import global_perf_counter_ns

from rune.gpu import (
    DeviceBuffer,
    DeviceContext,
    Queue,
    TensorLayout,
    TileTensor,
    global_idx,
    launch,
)
from rune.gpu.kernels import sum

comptime In[dtype: DType] = Span[Scalar[dtype], ImmutAnyOrigin]
comptime Out[dtype: DType] = Span[Scalar[dtype], MutAnyOrigin]
comptime Floats = Pointer[Float32, MutAnyOrigin]


@fieldwise_init
struct Line(TrivialRegisterPassable):
    var slope: Float32
    var shift: Int16


@fieldwise_init
struct Settings(Copyable):
    var negate: Bool
    var line: Line
    var times: Int


def _pause(nanoseconds: Int64):
    var start = global_perf_counter_ns()
    while Int64(global_perf_counter_ns() - start) < nanoseconds:
        pass


def _axpy[
    dtype: DType
](
    y: Pointer[Scalar[dtype], MutAnyOrigin],
    x: Pointer[Scalar[dtype], ImmutAnyOrigin],
    a: Scalar[dtype],
    b: Scalar[dtype],
    length: Int64,
    delay: Int64,
):
    _pause(delay)
    if global_idx.x < Int(length):
        y[unsafe_offset=global_idx.x] = a * x[unsafe_offset=global_idx.x] + b


def affine[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    x: In[dtype],
    a: Scalar[dtype],
    *,
    delay: Int = 0,
) raises:
    """Computes `a * x + 1` in two launches, by way of scratch memory."""
    if len(x) != len(y):
        raise Error(t"x has {len(x)} elements, and y has {len(y)}")
    var n, wait = Int64(len(x)), Int64(delay)
    var zero, one = Scalar[dtype](0), Scalar[dtype](1)
    var scaled = queue.scratch[dtype](len(x))
    launch[_axpy[dtype]](
        queue, scaled, x.unsafe_ptr(), a, zero, n, wait, count=len(x)
    )
    launch[_axpy[dtype]](
        queue, y.unsafe_ptr(), scaled, one, one, n, wait, count=len(x)
    )


def affine_backward[
    dtype: DType
](queue: Queue, grad_x: Out[dtype], grad_y: In[dtype], a: Scalar[dtype]) raises:
    launch[_axpy[dtype]](
        queue,
        grad_x.unsafe_ptr(),
        grad_y.unsafe_ptr(),
        a,
        Scalar[dtype](0),
        Int64(len(grad_y)),
        Int64(0),
        count=len(grad_y),
    )


def on_context(
    ctx: DeviceContext, y: DeviceBuffer[.float32], x: In[.float32], delay: Int64
) raises:
    """Computes `2 * x + 1` on MAX's own stream, and raises afterwards if `delay` is odd.
    """
    var n = Int64(len(y))
    launch[_axpy[.float32]](
        ctx, y, x.unsafe_ptr(), Float32(2), Float32(1), n, delay, count=len(y)
    )
    if delay % 2:
        raise Error("an odd delay")


def total(queue: Queue, x: DeviceBuffer[.float32]) raises -> Float32:
    return sum(queue, x)


def largest(queue: Queue, value: UInt64) -> UInt64:
    return value


def scratch_address(queue: Queue, x: In[.float32], bytes: Int) raises -> Int:
    return Int(queue.scratch[.uint8](bytes).unsafe_ptr())


def _value(x: Float32, settings: Settings) -> Float32:
    var y = settings.line.slope * x + Float32(settings.line.shift)
    return Float32(settings.times) * (-y if settings.negate else y)


def _add_to(
    y: Floats, x: Pointer[Float32, ImmutAnyOrigin], a: Float32, length: Int64
):
    if global_idx.x < Int(length):
        y[unsafe_offset=global_idx.x] += a * x[unsafe_offset=global_idx.x]


def accumulate(
    queue: Queue,
    y: Out[.float32],
    x: In[.float32],
    settings: Settings,
    bias: Optional[In[.float32]] = None,
    twice: Bool = False,
) raises:
    """Adds `x` times the value of `settings` at 1, and any bias, to `y` in place.
    """
    var n, a = Int64(len(y)), _value(1, settings) * Float32(1 + Int(twice))
    launch[_add_to](queue, y.unsafe_ptr(), x.unsafe_ptr(), a, n, count=len(y))
    if bias:
        var b = bias.value().unsafe_ptr()
        launch[_add_to](queue, y.unsafe_ptr(), b, Float32(1), n, count=len(y))


def evaluate(
    y: Out[.float32],
    x: Optional[Pointer[Float32, ImmutAnyOrigin]],
    settings: Settings,
    rounded: Bool,
    count: Int32,
):
    """A kernel. With no `x`, it takes each element's index."""
    var i = global_idx.x
    if i < min(Int(count), len(y)):
        var value = _value(
            x.value()[unsafe_offset=i] if x else Float32(i), settings
        )
        y[i] = round(value) if rounded else value


def copy_matrix[
    To: TensorLayout, From: TensorLayout
](
    dst: TileTensor[.float32, To, MutAnyOrigin],
    src: TileTensor[.float32, From, ImmutAnyOrigin],
):
    comptime assert dst.flat_rank == 2 and src.flat_rank == 2
    var row, column = divmod(global_idx.x, Int(src.dim[1]()))
    if row < Int(src.dim[0]()):
        dst[row, column] = src[row, column]


def takes_text(queue: Queue, text: String):
    print(text)


def takes_any_span(queue: Queue, x: Span[Float32, _]):
    pass
