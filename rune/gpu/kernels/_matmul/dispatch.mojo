"""The overloads of `matmul`: on buffers or on tensors, and with or without an epilogue."""

from rune.gpu import DeviceBuffer, In, Out, Queue, TileTensor
from rune.gpu._vendor import require_nvidia

from .arguments import Strides, in_buffer, in_tensor, is_row_major
from .batches import Batches
from .matrix import Matrix
from .multiply import choose_and_multiply
from .params import OperandSpec
from .product import Product
from .results import Epilogue, no_epilogue


def matmul[
    result: DType,
    dtype: DType,
    *,
    transpose_a: Bool = False,
    transpose_b: Bool = False,
](
    ctx: Queue,
    c: DeviceBuffer[result],
    a: DeviceBuffer[dtype],
    b: DeviceBuffer[dtype],
    *,
    m: Int,
    n: Int,
    k: Int,
    batch: Int = 1,
    c_strides: Strides = Strides(),
    a_strides: Strides = Strides(),
    b_strides: Strides = Strides(),
) raises:
    """Enqueues the row-major product `c = a @ b`, of any shape and alignment.

    It accumulates in Float32, and needs Ampere (sm_80) or later. An operand whose rows are not
    16-byte aligned may first be copied to scratch memory of about its size.

    Parameters:
        result: The type of `c`: `dtype`, or float32.
        dtype: The type of the operands: float32, bfloat16 or float16.
        transpose_a: Whether `a` holds the operand's transpose, `k` by `m`.
        transpose_b: Whether `b` holds the operand's transpose, `n` by `k`, as in `x @ W.T`.

    Args:
        ctx: The queue or context to enqueue on.
        c: The `m` by `n` result. It may not overlap an operand.
        a: The `m` by `k` operand.
        b: The `k` by `n` operand.
        m: The rows of `a` and `c`.
        n: The columns of `b` and `c`.
        k: The columns of `a`, and the rows of `b`.
        batch: The number of products.
        c_strides: The strides of `c`, if it is not dense.
        a_strides: The strides of `a`, if it is not dense.
        b_strides: The strides of `b`, if it is not dense.

    Raises:
        If a length does not match the shape, `c` overlaps an operand, or the launch fails.
    """
    require_nvidia["matmul"]()
    matmul[transpose_a=transpose_a, transpose_b=transpose_b](
        ctx,
        c,
        a,
        b,
        no_epilogue,
        m=m,
        n=n,
        k=k,
        batch=batch,
        c_strides=c_strides,
        a_strides=a_strides,
        b_strides=b_strides,
    )


def matmul[
    F: Epilogue,
    //,
    result: DType,
    dtype: DType,
    *,
    transpose_a: Bool = False,
    transpose_b: Bool = False,
](
    ctx: Queue,
    c: DeviceBuffer[result],
    a: DeviceBuffer[dtype],
    b: DeviceBuffer[dtype],
    ref[ImmutAnyOrigin] epilogue: F,
    *,
    m: Int,
    n: Int,
    k: Int,
    batch: Int = 1,
    c_strides: Strides = Strides(),
    a_strides: Strides = Strides(),
    b_strides: Strides = Strides(),
) raises:
    """Enqueues the product of buffers, and stores `epilogue(row, column, value)` for each value.

    The epilogue is a `def(Int, Int, Float32) -> Float32` with no side effects. In a batch,
    `row` is `index * m` plus the row within matrix `index`. The epilogue may read the element
    of `c` that it replaces.
    """
    require_nvidia["matmul"]()
    choose_and_multiply[result, OperandSpec(dtype, transpose_a, transpose_b)](
        ctx,
        Product(
            in_buffer("c", c, batch, m, n, c_strides),
            in_buffer("a", a, batch, m, k, a_strides, transpose_a),
            in_buffer("b", b, batch, k, n, b_strides, transpose_b),
        ),
        epilogue,
    )


def matmul(
    ctx: Queue,
    c: TileTensor[mut=True, ...],
    a: TileTensor,
    b: TileTensor[a.dtype, ...],
) raises:
    """Enqueues `c = a @ b` for tensors in device memory, which may be transposed or sliced.

    A tensor of three dimensions is a batch. An operand of two is broadcast over the batch.

    Args:
        ctx: The queue or context to enqueue on.
        c: The M by N result.
        a: The M by K operand.
        b: The K by N operand.

    Raises:
        If the shapes do not match, `c` overlaps an operand, or the launch fails.
    """
    require_nvidia["matmul"]()
    matmul(ctx, c, a, b, no_epilogue)


def matmul[
    F: Epilogue, //
](
    ctx: Queue,
    c: TileTensor[mut=True, ...],
    a: TileTensor,
    b: TileTensor[a.dtype, ...],
    ref[ImmutAnyOrigin] epilogue: F,
) raises:
    """Enqueues the product of tensors, with an epilogue like that for buffers.
    """
    require_nvidia["matmul"]()
    var product = Product(in_tensor(c), in_tensor(a), in_tensor(b))
    _multiply_views[
        c.dtype,
        a.dtype,
        is_row_major[a.LayoutType](),
        is_row_major[b.LayoutType](),
    ](ctx, product, epilogue)


def matmul[
    result: DType,
    dtype: DType,
    //,
    *,
    a_is_row_major: Optional[Bool] = None,
    b_is_row_major: Optional[Bool] = None,
](queue: Queue, c: Out[result], a: In[dtype], b: In[dtype]) raises:
    """Enqueues `c = a @ b` for tensors with any strides, whose shapes are as for NumPy's `matmul`.

    Parameters:
        result: The element type of `c`.
        dtype: That of the operands.
        a_is_row_major: Whether the rows of `a` are contiguous, or else its columns. If it is
            given, only that layout's kernels are compiled, and any other view is copied first.
        b_is_row_major: The same for `b`. It is False for a transposed weight.

    Args:
        queue: The queue or context to enqueue on.
        c: The result.
        a: The M by K operand.
        b: The K by N operand.

    Raises:
        If the shapes do not match, `c` overlaps an operand, or a launch fails.
    """
    require_nvidia["matmul"]()
    var batches = Batches(c._rune_view(), a._rune_view(), b._rune_view())
    for i in range(batches.count):
        _multiply_views[result, dtype, a_is_row_major, b_is_row_major](
            queue, batches[i], no_epilogue
        )


def matmul[
    result: DType,
    dtype: DType,
    F: Epilogue,
    //,
    *,
    a_is_row_major: Optional[Bool] = None,
    b_is_row_major: Optional[Bool] = None,
](
    queue: Queue,
    c: Out[result],
    a: In[dtype],
    b: In[dtype],
    ref[ImmutAnyOrigin] epilogue: F,
) raises:
    """Enqueues the product of tensors with an epilogue. Their leading axes must flatten to one.
    """
    require_nvidia["matmul"]()
    var batches = Batches(c._rune_view(), a._rune_view(), b._rune_view())
    if batches.count > 1:
        raise Error(
            t"matmul: with an epilogue, the leading axes of {c.shape} must"
            t" flatten to one in each tensor"
        )
    if batches.count:
        _multiply_views[result, dtype, a_is_row_major, b_is_row_major](
            queue, batches[0], epilogue
        )


@always_inline
def _multiply_views[
    F: Epilogue,
    //,
    result: DType,
    dtype: DType,
    a_is_row_major: Optional[Bool],
    b_is_row_major: Optional[Bool],
](queue: Queue, product: Product, epilogue: F) raises:
    comptime for transpose_a in [False, True]:
        comptime for transpose_b in [False, True]:
            comptime if _allows(a_is_row_major, transpose_a) and _allows(
                b_is_row_major, transpose_b
            ):
                if _has[a_is_row_major](product.a, transpose_a) and _has[
                    b_is_row_major
                ](product.b, transpose_b):
                    choose_and_multiply[
                        result, OperandSpec(dtype, transpose_a, transpose_b)
                    ](queue, product, epilogue)


def _allows(row_major: Optional[Bool], transposed: Bool) -> Bool:
    return row_major.or_else(not transposed) != transposed


@always_inline
def _has[row_major: Optional[Bool]](matrix: Matrix, transposed: Bool) -> Bool:
    comptime if row_major:
        return True
    return transposed == (matrix.row_stride == 1 and matrix.column_stride != 1)
