"""The kernels of `Queue.fill`."""

from max.gpu import MAX_THREADS_PER_BLOCK_METADATA, global_idx
from std.utils import StaticTuple

from .tensor import Out

comptime FILL_THREADS = 256

# A kernel cannot take an Int or a UInt.
comptime fixed_width[
    dtype: DType
] = DType.int64 if dtype == .int or dtype == .uint else dtype


@__name(t"rune_fill_{dtype}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](FILL_THREADS)
)
def fill_span[
    dtype: DType
](
    dst: Pointer[Scalar[dtype], MutAnyOrigin],
    value: Scalar[fixed_width[dtype]],
    count: Int64,
):
    if global_idx.x < Int(count):
        dst[unsafe_offset=global_idx.x] = value.cast[dtype]()


@__name(t"rune_fill_tensor_{dtype}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](FILL_THREADS)
)
def fill_tensor[
    dtype: DType
](dst: Out[dtype], value: Scalar[fixed_width[dtype]]):
    """Adjacent threads take adjacent elements along the last axis."""
    var rest, offset = global_idx.x, 0
    for axis in reversed(range(dst.shape.rank)):
        offset += rest % dst.shape[axis] * dst.stride(axis)
        rest //= dst.shape[axis]
    if rest == 0:
        dst.unsafe_ptr()[unsafe_offset=offset] = value.cast[dtype]()
