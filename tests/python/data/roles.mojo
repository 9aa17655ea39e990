"""Ops whose arguments play the less plain parts in an operator."""

from rune.gpu import Queue, global_idx, launch

comptime In = Span[Float32, ImmutAnyOrigin]
comptime Out = Span[Float32, MutAnyOrigin]
comptime Reads = Pointer[Float32, ImmutAnyOrigin]


def _kernel(
    y: Pointer[Float32, MutAnyOrigin], a: Reads, b: Reads, is_sum: UInt8
):
    var i = global_idx.x
    var p, q = a[unsafe_offset=i], b[unsafe_offset=i]
    y[unsafe_offset=i] = p + q if is_sum else p * q


def _apply(queue: Queue, y: Out, a: In, b: In, *, is_sum: Bool) raises:
    launch[_kernel](
        queue,
        y.unsafe_ptr(),
        a.unsafe_ptr(),
        b.unsafe_ptr(),
        UInt8(Int(is_sum)),
        count=len(y),
        block=1,
    )


def square(queue: Queue, y: Out, slope: Out, x: In, bias: In) raises:
    """Computes `x * x + bias`, and saves its slope."""
    _apply(queue, y, x, x, is_sum=False)
    _apply(queue, y, y, bias, is_sum=True)
    _apply(queue, slope, x, x, is_sum=True)


def square_backward(
    queue: Queue, dx: Out, dbias: Optional[Out], dy: In, slope: In
) raises:
    """It doubles the gradient of `bias`, which shows that the number came from here.
    """
    _apply(queue, dx, dy, slope, is_sum=False)
    if dbias:
        _apply(queue, dbias.value(), dy, dy, is_sum=True)


def tally(queue: Queue, y: Out, state: Out, x: In) raises:
    """Adds `x` to `state`, and gives their product."""
    _apply(queue, state, state, x, is_sum=True)
    _apply(queue, y, state, x, is_sum=False)
