"""Element-wise addition."""

from rune.gpu import DeviceBuffer, Queue

from ._functions import plus
from ._transform import enqueue_transform

# Two such blocks fit a multiprocessor. On Hopper, 1,536 threads with loads in flight draw
# about 1% more from the memory than the full 2,048.
comptime _THREADS = 768


def add[
    dtype: DType
](
    ctx: Queue,
    dst: DeviceBuffer[dtype],
    a: DeviceBuffer[dtype],
    b: DeviceBuffer[dtype],
) raises:
    """Enqueues `dst[i] = a[i] + b[i]`, for any length and alignment.

    Parameters:
        dtype: The element type.

    Args:
        ctx: The queue or context to enqueue on.
        dst: The result. It may be `a` or `b`, but must not partly overlap them.
        a: The first operand.
        b: The second operand.

    Raises:
        If the lengths differ, or the launch fails.
    """
    var length = len(dst)
    if len(a) != length or len(b) != length:
        raise Error(
            t"add: the lengths differ: dst has {length} elements, a has"
            t" {len(a)} and b has {len(b)}"
        )
    enqueue_transform[_THREADS](ctx, plus[dtype], dst, a, b)
