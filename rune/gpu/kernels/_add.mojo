"""Element-wise addition.

Memory bandwidth bounds it: each element is read twice and written once. Every
thread moves one 16-byte vector of each operand, and the grid is as large as the
data, which lets the hardware keep all multiprocessors busy to the end.
"""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    DeviceBuffer,
    DeviceContext,
    StaticTuple,
    block_idx,
    ceildiv,
    thread_idx,
)

from ._overlap import await_earlier_work, overlapped
from ._vectors import (
    VECTOR_BYTES,
    Input,
    Output,
    VectorSplit,
    misalignment,
    vector_width,
)

# Two such blocks fit a multiprocessor. On Hopper, 1,536 threads with loads in flight draw
# over 1% more from the memory than the full 2,048.
comptime _THREADS = 768


def add[
    dtype: DType
](
    ctx: DeviceContext,
    dst: DeviceBuffer[dtype],
    a: DeviceBuffer[dtype],
    b: DeviceBuffer[dtype],
) raises:
    """Enqueues `dst[i] = a[i] + b[i]`, for any length and alignment.

    Parameters:
        dtype: The element type.

    Args:
        ctx: The context to enqueue on.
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
    if length == 0:
        return
    var blocks = ceildiv(length, _THREADS * vector_width[dtype])
    if misalignment(dst) == misalignment(a) == misalignment(b):
        ctx.enqueue_function[_add_vectors[dtype]](
            dst,
            a,
            b,
            Int64(length),
            grid_dim=blocks,
            block_dim=_THREADS,
            attributes=overlapped(),
        )
    else:
        ctx.enqueue_function[_add_elements[dtype]](
            dst,
            a,
            b,
            Int64(length),
            grid_dim=blocks,
            block_dim=_THREADS,
            attributes=overlapped(),
        )


@__name(t"rune_add_vectors_{dtype}")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS))
def _add_vectors[
    dtype: DType
](dst: Output[dtype], a: Input[dtype], b: Input[dtype], length: Int64):
    """Adds operands whose vector boundaries coincide."""
    comptime width = vector_width[dtype]
    var split = VectorSplit[dtype](Int(dst), Int(length))
    var thread = block_idx.x * _THREADS + thread_idx.x
    await_earlier_work()
    if thread < split.vectors:
        var i = split.vector_index(thread)
        var x = a.unsafe_load[width=width, alignment=VECTOR_BYTES](i)
        var y = b.unsafe_load[width=width, alignment=VECTOR_BYTES](i)
        dst.unsafe_store[alignment=VECTOR_BYTES](i, x + y)
    if thread < split.ragged():
        var i = split.ragged_index(thread)
        dst[unsafe_offset=i] = a[unsafe_offset=i] + b[unsafe_offset=i]


@__name(t"rune_add_elements_{dtype}")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS))
def _add_elements[
    dtype: DType
](dst: Output[dtype], a: Input[dtype], b: Input[dtype], length: Int64):
    """Adds operands that no vector access can serve together.

    A thread still has 16 bytes of each operand in flight, as single elements a
    block's width apart, so that a warp's accesses stay contiguous.
    """
    comptime count = vector_width[dtype]
    var first = block_idx.x * (_THREADS * count) + thread_idx.x
    await_earlier_work()
    var x = SIMD[dtype, count]()
    var y = SIMD[dtype, count]()
    comptime for step in range(count):
        var i = first + step * _THREADS
        if i < Int(length):
            x[step] = a[unsafe_offset=i]
            y[step] = b[unsafe_offset=i]
    var total = x + y
    comptime for step in range(count):
        var i = first + step * _THREADS
        if i < Int(length):
            dst[unsafe_offset=i] = total[step]
