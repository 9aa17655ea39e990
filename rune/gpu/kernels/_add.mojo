"""Element-wise addition.

Memory bandwidth bounds it: each element is read twice and written once. Every
thread moves one 16-byte vector of each operand, and the grid is as large as the
data, which lets the hardware keep all multiprocessors busy to the end.
"""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    DeviceBuffer,
    Queue,
    StaticTuple,
    bitcast,
    block_idx,
    ceildiv,
    thread_idx,
)

from ._overlap import await_earlier_work, overlapped
from ._vectors import (
    Input,
    Output,
    VectorSplit,
    Words,
    load_shifted,
    load_words,
    misalignment,
    store_words,
    vector_width,
)

# Two such blocks fit a multiprocessor. On Hopper, 1,536 threads with loads in flight draw
# over 1% more from the memory than the full 2,048.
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
    if length == 0:
        return
    var is_aligned = misalignment(dst) == misalignment(a) == misalignment(b)
    comptime for aligned in [True, False]:
        if aligned == is_aligned:
            ctx.enqueue_function[_add_vectors[dtype, aligned]](
                dst,
                a,
                b,
                Int64(length),
                grid_dim=ceildiv(length, _THREADS * vector_width[dtype]),
                block_dim=_THREADS,
                attributes=overlapped(),
            )


@always_inline
def _add_words[dtype: DType](x: Words, y: Words) -> Words:
    comptime width = vector_width[dtype]
    comptime if dtype.is_integral() and width == 16:
        # Four bytes add at once, if no carry can leave a byte's top bit.
        comptime top = Words(0x80808080)
        return ((x & ~top) + (y & ~top)) ^ ((x ^ y) & top)
    else:
        return bitcast[.uint32, 4](
            bitcast[dtype, width](x) + bitcast[dtype, width](y)
        )


@__name(t"rune_add_{'aligned' if aligned else 'shifted'}_{dtype}")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS))
def _add_vectors[
    dtype: DType, aligned: Bool
](dst: Output[dtype], a: Input[dtype], b: Input[dtype], length: Int64):
    """Adds in the vectors of `dst`. `aligned` says that those of `a` and `b` coincide with them.
    """
    var split = VectorSplit[dtype](Int(dst), Int(length))
    var thread = block_idx.x * _THREADS + thread_idx.x
    await_earlier_work()
    if thread < split.vectors:
        var i = split.vector_index(thread)
        comptime if aligned:
            var total = _add_words[dtype](load_words(a, i), load_words(b, i))
            store_words(dst, i, total)
        else:
            if 0 < thread < split.vectors - 1:
                var x, y = load_shifted(a, i), load_shifted(b, i)
                store_words(dst, i, _add_words[dtype](x, y))
            else:
                for j in range(i, i + vector_width[dtype]):
                    dst[unsafe_offset=j] = (
                        a[unsafe_offset=j] + b[unsafe_offset=j]
                    )
    if thread < split.ragged():
        var i = split.ragged_index(thread)
        dst[unsafe_offset=i] = a[unsafe_offset=i] + b[unsafe_offset=i]
