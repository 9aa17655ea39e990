"""Sums and dot products.

They use `reduce` with functions of whole vectors. Only the few floats of one vector are added
in Float32. The accumulator is Float64, so the error does not grow with the length.
"""

from rune.gpu import DeviceBuffer, Queue, Tensor, size_of
from rune.gpu._arch.integer import dp_ones
from rune.gpu._convert import convert
from rune.gpu._driver import call, out_param, stream_handle
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._vendor import require_nvidia

from .._core.operands import Operands
from .._core.operators import pass_through, plus
from .._core.signature import kind_of, signature_of
from .._core.words import pack, vector_width
from .axis import enqueue_along_axis
from .kernel import enqueue_reduce

comptime SumType[dtype: DType]: DType = (
    (
        DType.int64 if dtype.is_signed() else DType.uint64
    ) if dtype.is_integral() else (
        DType.float64 if dtype == DType.float64 else DType.float32
    )
)
"""The type of a sum of `dtype`: a 64-bit integer, or at least Float32.

Parameters:
    dtype: The element type.
"""

comptime _PartialType[dtype: DType]: DType = (
    SumType[dtype] if dtype.is_integral() else DType.float64
)

# Three blocks on each SM saturate the memory, and leave each thread 40 registers. Turing fits
# only two blocks, and converting 8-bit floats needs the registers of the third.
comptime _min_blocks_per_sm[
    dtype: DType
] = 2 if dtype.is_float8() or COMPUTE_CAPABILITY < 8.0 else 3
comptime _Vector[dtype: DType] = SIMD[dtype, vector_width[dtype]]


def sum[
    Dst: AnyType,
    Src: AnyType,
    //,
    dtype: DType = kind_of[Src]().dtype,
    result: DType = kind_of[Dst]().dtype,
](queue: Queue, dst: Dst, src: Src) raises:
    """Enqueues the sum of `src` into `dst`, for any shape, strides and alignment.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.
        dtype: The element type of `src`.
        result: The element type of `dst`, which the finished sum is cast to.

    Args:
        queue: The queue or context to enqueue on.
        dst: An array of one element, for the result.
        src: The values. If it is empty, the sum is zero.

    Raises:
        If `dst` is not one element long, or a launch fails.
    """
    require_nvidia["sum"]()
    comptime signature = signature_of["sum", 1, 1, Dst, Src]()
    comptime assert (
        signature.kinds[0].dtype == result
        and signature.kinds[1].dtype == dtype
        and signature.kinds[1].bytes > 0
    ), "sum: dst and src must be arrays in memory, of the dtypes that are given"
    enqueue_reduce[signature, "sum", _min_blocks_per_sm[dtype]](
        queue,
        _sum_vector[dtype],
        plus[_PartialType[dtype]],
        Scalar[_PartialType[dtype]](0),
        Operands("sum", 1, dst, src),
    )


def sum[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src, *, axis: Int) raises:
    """Enqueues the sums along an `axis`, as `reduce` does. They accumulate in `SumType`.
    """
    require_nvidia["sum"]()
    comptime T = Scalar[SumType[kind_of[Src]().dtype]]
    enqueue_along_axis[signature_of["sum", 1, 1, Dst, Src](), "sum"](
        queue,
        pass_through[T],
        plus[T.dtype],
        T(0),
        Operands("sum", 1, dst, src),
        axis,
    )


def sum[
    dtype: DType
](ctx: Queue, src: DeviceBuffer[dtype]) raises -> Scalar[SumType[dtype]]:
    """Sums `src` and waits for the result.

    Parameters:
        dtype: The element type.

    Args:
        ctx: The queue or context to run on.
        src: The values. If it is empty, the sum is zero.

    Returns:
        The sum.

    Raises:
        If a launch fails.
    """
    require_nvidia["sum"]()
    return _sum_now[dtype](ctx, src)


def sum(queue: Queue, src: Tensor) raises -> Scalar[SumType[src.dtype]]:
    """Sums a tensor and waits for the result."""
    require_nvidia["sum"]()
    return _sum_now[src.dtype](queue, src)


def _sum_now[
    Src: AnyType, //, dtype: DType
](ctx: Queue, src: Src) raises -> Scalar[SumType[dtype]]:
    var dst = ctx.scratch[SumType[dtype]](1)
    sum(ctx, dst, src)
    # A copy by the context would move an op to the context's stream.
    var total, stream = out_param[Scalar[SumType[dtype]]](), ctx.stream()
    with ctx._gpu().push_context():
        call["cuMemcpyDtoHAsync_v2"](
            total, dst.unsafe_ptr(), size_of[dst.dtype](), stream_handle(stream)
        )
    stream.synchronize()
    _ = dst^
    return total[]


def dot[
    Dst: AnyType, A: AnyType, B: AnyType, //
](queue: Queue, dst: Dst, a: A, b: B) raises:
    """Enqueues the dot product of `a` and `b`. Each product is computed in their `SumType`.

    Parameters:
        Dst: The type of `dst`.
        A: The type of `a`.
        B: The type of `b`.

    Args:
        queue: The queue or context to enqueue on.
        dst: An array of one element, for the result.
        a: The first operand.
        b: The second, of the same dtype. The two are broadcast together.

    Raises:
        If the shapes do not match, or a launch fails.
    """
    require_nvidia["dot"]()
    comptime dtype = kind_of[A]().dtype
    comptime assert (
        kind_of[B]().dtype == dtype
        and kind_of[A]().bytes == kind_of[B]().bytes > 0
    ), "dot: the operands must be arrays in memory, of one dtype"
    enqueue_reduce[signature_of["dot", 1, 2, Dst, A, B](), "dot"](
        queue,
        _dot_vectors[dtype],
        plus[_PartialType[dtype]],
        Scalar[_PartialType[dtype]](0),
        Operands("dot", 1, dst, a, b),
    )


@always_inline
def _sum_vector[
    dtype: DType
](values: _Vector[dtype]) -> Scalar[_PartialType[dtype]]:
    comptime width = vector_width[dtype]
    comptime if not dtype.is_floating_point() and width > 4:
        # One vector of narrow integers cannot overflow 32 bits. A dot product with ones adds
        # all those of a word in one instruction, without unpacking them into registers.
        var words, total = pack(values), Int32(0)
        comptime for i in range(4):
            total = dp_ones[elements=width // 4, signed=dtype.is_signed()](
                words[i], total
            )
        return total.cast[_PartialType[dtype]]()
    else:
        var wide = convert[SumType[dtype]](values)
        return wide.reduce_add().cast[_PartialType[dtype]]()


@always_inline
def _dot_vectors[
    dtype: DType
](a: _Vector[dtype], b: _Vector[dtype]) -> Scalar[_PartialType[dtype]]:
    # The products of one vector of bytes cannot overflow 32 bits.
    comptime are_bytes = dtype == .int8 or dtype == .uint8 or dtype == .bool
    comptime wide = DType.int32 if are_bytes else SumType[dtype]
    var products = convert[wide](a) * convert[wide](b)
    return products.reduce_add().cast[_PartialType[dtype]]()
