"""The overloads of `matmul`: on buffers or on tensors, and with or without an epilogue."""

from rune.gpu import DeviceBuffer, In, Out, Queue, TileTensor
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._vendor import require_nvidia

from .arguments import Strides, in_buffer, in_tensor, is_row_major
from .batches import Batches
from .epilogues import Epilogue, EpilogueFunction, NoEpilogue, epilogue_of
from .layouts import has_layout, layouts
from .multiply import choose_and_multiply
from .params import OperandSpec
from .product import Product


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
    _multiply[result, OperandSpec(dtype, transpose_a, transpose_b)](
        ctx,
        Product(
            in_buffer("c", c, batch, m, n, c_strides),
            in_buffer("a", a, batch, m, k, a_strides, transpose_a),
            in_buffer("b", b, batch, k, n, b_strides, transpose_b),
        ),
        NoEpilogue(),
    )


def matmul[
    F: EpilogueFunction,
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
    _multiply[result, OperandSpec(dtype, transpose_a, transpose_b)](
        ctx,
        Product(
            in_buffer("c", c, batch, m, n, c_strides),
            in_buffer("a", a, batch, m, k, a_strides, transpose_a),
            in_buffer("b", b, batch, k, n, b_strides, transpose_b),
        ),
        epilogue_of(epilogue),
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
    _multiply_tiles(ctx, c, a, b, NoEpilogue())


def matmul[
    F: EpilogueFunction, //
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
    _multiply_tiles(ctx, c, a, b, epilogue_of(epilogue))


@always_inline
def _multiply_tiles(
    ctx: Queue,
    c: TileTensor,
    a: TileTensor,
    b: TileTensor,
    epilogue: Some[Epilogue],
) raises:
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
    var batches = Batches(
        "matmul", c._rune_view(), a._rune_view(), b._rune_view()
    )
    for i in range(batches.count):
        _multiply_views[result, dtype, a_is_row_major, b_is_row_major](
            queue, batches[i], NoEpilogue()
        )


def matmul[
    result: DType,
    dtype: DType,
    F: EpilogueFunction,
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
    var batches = Batches(
        "matmul", c._rune_view(), a._rune_view(), b._rune_view()
    )
    if batches.count:
        _multiply_views[result, dtype, a_is_row_major, b_is_row_major](
            queue, batches.only(), epilogue_of(epilogue)
        )


@always_inline
def _multiply_views[
    E: Epilogue,
    //,
    result: DType,
    dtype: DType,
    a_is_row_major: Optional[Bool],
    b_is_row_major: Optional[Bool],
](queue: Queue, product: Product, epilogue: E) raises:
    comptime for operands in layouts(dtype, a_is_row_major, b_is_row_major):
        if has_layout[a_is_row_major, b_is_row_major](product, operands):
            _multiply[result, operands](queue, product, epilogue)


@always_inline
def _multiply[
    E: Epilogue, //, result: DType, operands: OperandSpec
](queue: Queue, product: Product, epilogue: E) raises:
    comptime dtype = operands.dtype
    comptime assert (
        dtype == .float32 or dtype == .bfloat16 or dtype == .float16
    ), (
        "matmul takes float32, bfloat16 or float16 operands. For FP8, call"
        " scaled_matmul"
    )
    comptime assert (
        result == dtype or result == .float32
    ), "matmul's result has the type of its operands, or float32"
    comptime assert (
        COMPUTE_CAPABILITY >= 8.0
    ), "matmul needs Ampere or later: build for sm_80 or above"
    choose_and_multiply[result, operands](queue, product, epilogue)
