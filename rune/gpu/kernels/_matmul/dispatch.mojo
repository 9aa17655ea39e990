"""Checking the operands of a product, and launching it."""

from rune.gpu import DeviceBuffer, DeviceContext, Queue, TileTensor, size_of

from .._card import multiprocessors
from .matrix import Matrix
from .paths import candidates, choose_path, multiply

# Kernels index with 32 bits along each axis, and run a few tiles past the edge.
comptime _LONGEST_AXIS = 2**31 - 2**10


def matmul[
    result: DType, dtype: DType
](
    ctx: Queue,
    c: DeviceBuffer[result],
    a: DeviceBuffer[dtype],
    b: DeviceBuffer[dtype],
    *,
    m: Int,
    n: Int,
    k: Int,
) raises:
    """Enqueues the row-major product `c = a @ b`, of any shape and alignment.

    Sums are Float32. It needs Ampere (sm_80) or later. An operand whose rows are
    not 16-byte aligned may first be copied, which takes as much memory again.

    Parameters:
        result: The type of `c`: `dtype`, or float32.
        dtype: The type of the operands: float32, bfloat16 or float16.

    Args:
        ctx: The queue or context to enqueue on.
        c: The `m` by `n` result. It may not overlap an operand.
        a: The `m` by `k` operand.
        b: The `k` by `n` operand.
        m: The rows of `a` and `c`.
        n: The columns of `b` and `c`.
        k: The columns of `a`, and the rows of `b`.

    Raises:
        If a length does not match the shape, `c` overlaps an operand, or the launch fails.
    """
    comptime assert (
        dtype == .float32 or dtype == .bfloat16 or dtype == .float16
    ), "matmul takes float32, bfloat16 or float16 operands"
    comptime assert (
        result == dtype or result == .float32
    ), "matmul's result has the type of its operands, or float32"
    comptime generation = DeviceContext.default_device_info.compute
    comptime assert (
        generation >= 8.0
    ), "matmul needs Ampere or later: build for sm_80 or above"

    var product = _matrix("c", c, m, n)
    var left = _matrix("a", a, m, k)
    var right = _matrix("b", b, k, n)
    if _overlap(c, a) or _overlap(c, b):
        raise Error("matmul: c overlaps an operand")
    if len(c) == 0:
        return
    if k == 0:
        ctx.fill(c, 0)
        return
    comptime on_hopper = generation == 9.0
    var workers = multiprocessors(ctx)
    var chosen = choose_path[dtype, on_hopper=on_hopper](m, n, workers)
    comptime for path in candidates(dtype, on_hopper=on_hopper):
        if path == chosen:
            multiply[path](ctx, product, left, right, workers)


def matmul(
    ctx: Queue,
    c: TileTensor[mut=True, ...],
    a: TileTensor,
    b: TileTensor[a.dtype, ...],
) raises:
    """Enqueues `c = a @ b` for dense row-major tensors in device memory.

    It is the form above, with the shape taken from the tensors.

    Args:
        ctx: The queue or context to enqueue on.
        c: The M by N result.
        a: The M by K operand.
        b: The K by N operand.

    Raises:
        If the shapes do not match, a tensor is not dense and row-major, or the launch fails.
    """
    var m, k = _shape("a", a)
    var b_rows, n = _shape("b", b)
    var c_rows, c_columns = _shape("c", c)
    if b_rows != k or c_rows != m or c_columns != n:
        raise Error(
            t"matmul: cannot multiply {m} by {k} and {b_rows} by {n} into"
            t" {c_rows} by {c_columns}"
        )
    matmul(
        ctx,
        _view(ctx, c, m * n),
        _view(ctx, a, m * k),
        _view(ctx, b, k * n),
        m=m,
        n=n,
        k=k,
    )


def _matrix[
    dtype: DType
](
    name: StaticString, buffer: DeviceBuffer[dtype], rows: Int, columns: Int
) raises -> Matrix[dtype]:
    if not (0 <= rows <= _LONGEST_AXIS and 0 <= columns <= _LONGEST_AXIS):
        raise Error(
            t"matmul: {name} cannot be {rows} by {columns}; an axis is 0 to"
            t" {_LONGEST_AXIS} long"
        )
    if len(buffer) != rows * columns:
        raise Error(
            t"matmul: {name} is {rows} by {columns}, but has"
            t" {len(buffer)} elements"
        )
    return Matrix(buffer, rows, columns, columns)


def _overlap(x: DeviceBuffer, y: DeviceBuffer) -> Bool:
    var x_start, y_start = Int(x.unsafe_ptr()), Int(y.unsafe_ptr())
    var x_end = x_start + len(x) * size_of[x.dtype]()
    var y_end = y_start + len(y) * size_of[y.dtype]()
    return max(x_start, y_start) < min(x_end, y_end)


def _shape(name: StaticString, tensor: TileTensor) raises -> Tuple[Int, Int]:
    comptime assert (
        tensor.rank == 2 and tensor.flat_rank == 2
    ), "matmul takes tensors of two dimensions"
    var rows, columns = Int(tensor.dim[0]()), Int(tensor.dim[1]())
    var row_stride = Int(tensor.layout.stride[0]().value())
    var column_stride = Int(tensor.layout.stride[1]().value())
    if (rows > 1 and row_stride != columns) or (
        columns > 1 and column_stride != 1
    ):
        raise Error(
            t"matmul: {name} is not dense and row-major: its strides are"
            t" {row_stride} and {column_stride}"
        )
    return rows, columns


def _view(
    ctx: Queue, tensor: TileTensor, length: Int
) -> DeviceBuffer[tensor.dtype]:
    return DeviceBuffer[tensor.dtype](
        ctx.context, tensor.ptr, length, owning=False
    )
