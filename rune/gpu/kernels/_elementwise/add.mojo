"""Elementwise addition."""

from rune.gpu import Queue
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._vendor import require_nvidia

from .._core.operators import plus
from .._core.signature import kind_of
from .transform import enqueue_transform

# On Hopper, 1,536 resident threads reach about 1% more bandwidth than the full 2,048. That
# leaves each 40 registers, which is too few to convert 8-bit floats.
comptime _THREADS = 768
comptime _min_blocks_per_sm[
    dtype: DType
] = 1 if dtype.is_float8() or COMPUTE_CAPABILITY < 8.0 else 2


def add[
    Dst: AnyType,
    A: AnyType,
    B: AnyType,
    //,
    dtype: DType = kind_of[Dst]().dtype,
](ctx: Queue, dst: Dst, a: A, b: B) raises:
    """Enqueues `dst[i] = a[i] + b[i]`, for any shapes, strides and alignment.

    Parameters:
        Dst: The type of `dst`.
        A: The type of `a`.
        B: The type of `b`.
        dtype: The type to add in.

    Args:
        ctx: The queue or context to enqueue on.
        dst: The result. It may be `a` or `b`, but must not partly overlap them.
        a: The first operand.
        b: The second operand.

    Raises:
        If the shapes do not match, or the launch fails.
    """
    require_nvidia["add"]()
    enqueue_transform["add", _THREADS, _min_blocks_per_sm[dtype]](
        ctx, plus[dtype], dst, a, b
    )
