"""RMSNorm and its gradients, as two ops. Python, PyTorch and JAX all call them as they are.

An op is a host function whose first argument is a `Queue`. The origins say which
arrays it writes, and the names of the backward op's arguments say what they are.
"""

from std.math import sqrt

from rune.gpu import (
    Queue,
    barrier,
    block,
    block_idx,
    ceildiv,
    global_idx,
    launch,
    thread_idx,
    unsafe_stack_allocation,
)

comptime In[dtype: DType] = Span[Scalar[dtype], ImmutAnyOrigin]
comptime Out[dtype: DType] = Span[Scalar[dtype], MutAnyOrigin]
comptime Reads[dtype: DType] = Pointer[Scalar[dtype], ImmutAnyOrigin]
comptime Writes[dtype: DType] = Pointer[Scalar[dtype], MutAnyOrigin]
# The type that sums are kept in.
comptime wide[dtype: DType] = dtype if dtype == .float64 else DType.float32

comptime THREADS = 256
comptime TILE = 32


def rms_norm[
    dtype: DType
](
    queue: Queue,
    y: Out[dtype],
    x: In[dtype],
    weight: In[dtype],
    eps: Float32 = 1e-6,
) raises:
    """Divides each row of `x` by its root mean square, and multiplies it by `weight`.
    """
    launch[_normalize_rows[dtype]](
        queue,
        y.unsafe_ptr(),
        x.unsafe_ptr(),
        weight.unsafe_ptr(),
        Int64(len(weight)),
        eps,
        count=_rows(len(weight), len(x), len(y)) * THREADS,
        block=THREADS,
    )


def rms_norm_backward[
    dtype: DType
](
    queue: Queue,
    grad_x: Out[dtype],
    grad_weight: Out[dtype],
    grad_y: In[dtype],
    x: In[dtype],
    weight: In[dtype],
    eps: Float32 = 1e-6,
) raises:
    """Takes two launches. The first leaves each row's scale in scratch memory for the second.
    """
    var columns = len(weight)
    var rows = _rows(columns, len(x), len(grad_x), len(grad_y))
    if len(grad_weight) != columns:
        raise Error("grad_weight and weight differ in length")
    var scales = queue.scratch[wide[dtype]](rows)
    launch[_differentiate_rows[dtype]](
        queue,
        grad_x.unsafe_ptr(),
        scales,
        grad_y.unsafe_ptr(),
        x.unsafe_ptr(),
        weight.unsafe_ptr(),
        Int64(columns),
        eps,
        count=rows * THREADS,
        block=THREADS,
    )
    launch[_sum_columns[dtype]](
        queue,
        grad_weight.unsafe_ptr(),
        scales,
        grad_y.unsafe_ptr(),
        x.unsafe_ptr(),
        Int64(rows),
        Int64(columns),
        grid=ceildiv(columns, TILE),
        block=(TILE, TILE),
    )


def _rows(columns: Int, *lengths: Int) raises -> Int:
    for length in lengths:
        if columns == 0 or length != lengths[0] or length % columns:
            raise Error(t"the arrays must hold the same rows of {columns}")
    return lengths[0] // columns


@always_inline
def _load[dtype: DType](values: Reads[dtype], i: Int) -> Scalar[wide[dtype]]:
    return values[unsafe_offset=i].cast[wide[dtype]]()


@always_inline
def _row_scale[
    dtype: DType
](x: Reads[dtype], columns: Int, eps: Float32) -> Scalar[wide[dtype]]:
    comptime Wide = Scalar[wide[dtype]]
    var squares = Wide(0)
    for column in range(thread_idx.x, columns, THREADS):
        var value = _load(x, block_idx.x * columns + column)
        squares += value * value
    squares = block.sum[block_size=THREADS](squares)
    return 1 / sqrt(squares / Wide(columns) + Wide(eps))


def _normalize_rows[
    dtype: DType
](
    y: Writes[dtype],
    x: Reads[dtype],
    weight: Reads[dtype],
    columns: Int64,
    eps: Float32,
):
    """Each block takes one row."""
    var scale = _row_scale(x, Int(columns), eps)
    for column in range(thread_idx.x, Int(columns), THREADS):
        var i = block_idx.x * Int(columns) + column
        var value = _load(x, i) * scale * _load(weight, column)
        y[unsafe_offset=i] = value.cast[dtype]()


def _differentiate_rows[
    dtype: DType
](
    grad_x: Writes[dtype],
    scales: Writes[wide[dtype]],
    grad_y: Reads[dtype],
    x: Reads[dtype],
    weight: Reads[dtype],
    columns: Int64,
    eps: Float32,
):
    comptime Wide = Scalar[wide[dtype]]
    var scale = _row_scale(x, Int(columns), eps)
    var start = block_idx.x * Int(columns)
    var mine = range(thread_idx.x, Int(columns), THREADS)
    var dot = Wide(0)
    for column in mine:
        var i = start + column
        dot += _load(grad_y, i) * _load(weight, column) * _load(x, i)
    # Both sums use the same shared memory, so every thread must have read the first.
    barrier()
    var along = (
        block.sum[block_size=THREADS](dot) * scale * scale / Wide(columns)
    )
    for column in mine:
        var i = start + column
        var value = (
            _load(grad_y, i) * _load(weight, column) - _load(x, i) * along
        )
        grad_x[unsafe_offset=i] = (value * scale).cast[dtype]()
    if thread_idx.x == 0:
        scales[unsafe_offset=block_idx.x] = scale


def _sum_columns[
    dtype: DType
](
    grad_weight: Writes[dtype],
    scales: Reads[wide[dtype]],
    grad_y: Reads[dtype],
    x: Reads[dtype],
    rows: Int64,
    columns: Int64,
):
    """Each block takes `TILE` columns, and each row of its threads takes every `TILE`th row.
    """
    comptime Wide = Scalar[wide[dtype]]
    var partial = unsafe_stack_allocation[
        TILE * TILE, Wide, address_space=.SHARED
    ]()
    var column, total = global_idx.x, Wide(0)
    if column < Int(columns):
        for row in range(thread_idx.y, Int(rows), TILE):
            var i = row * Int(columns) + column
            total += _load(grad_y, i) * _load(x, i) * scales[unsafe_offset=row]
    partial[unsafe_offset=thread_idx.y * TILE + thread_idx.x] = total
    barrier()
    if thread_idx.y == 0 and column < Int(columns):
        for other in range(1, TILE):
            total += partial[unsafe_offset=other * TILE + thread_idx.x]
        grad_weight[unsafe_offset=column] = total.cast[dtype]()
