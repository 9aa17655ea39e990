"""The kernels that the tests call from Python."""

from std.time import global_perf_counter_ns

from rune.gpu import (
    TensorLayout,
    TileTensor,
    barrier,
    external_memory,
    global_idx,
    row_major,
    thread_idx,
)

comptime layout = row_major[1024]()


def add_kernel(
    a: TileTensor[DType.float32, type_of(layout), MutAnyOrigin],
    b: TileTensor[DType.float32, type_of(layout), MutAnyOrigin],
    c: TileTensor[DType.float32, type_of(layout), MutAnyOrigin],
    size: Int32,
):
    var tid = Int(global_idx.x)
    if tid < Int(size):
        c[tid] = a[tid] + b[tid]


def scale[
    dtype: DType, times: Int = 1
](
    dst: Pointer[Scalar[dtype], MutAnyOrigin],
    src: Pointer[Scalar[dtype], ImmutAnyOrigin],
    factor: Scalar[dtype],
    length: Int64,
):
    """Multiplies by `factor`, `times` over."""
    if global_idx.x < Int(length):
        var value = src[unsafe_offset=global_idx.x]
        comptime for _ in range(times):
            value *= factor
        dst[unsafe_offset=global_idx.x] = value


def transpose[
    To: TensorLayout, From: TensorLayout
](
    dst: TileTensor[.float32, To, MutAnyOrigin],
    src: TileTensor[.float32, From, ImmutAnyOrigin],
):
    comptime assert dst.flat_rank == 2 and src.flat_rank == 2
    var row, column = global_idx.y, global_idx.x
    if row < Int(src.dim[0]()) and column < Int(src.dim[1]()):
        dst[column, row] = src[row, column]


def number(
    cells: TileTensor[.int32, type_of(row_major(0, 0, 0)), MutAnyOrigin],
    words: Int32,
):
    """Numbers the cells of a grid, by way of the last word of dynamic shared memory.
    """
    var shared = external_memory[Int32, address_space=.SHARED, alignment=16]()
    if thread_idx.x + thread_idx.y + thread_idx.z == 0:
        shared[unsafe_offset=words - 1] = 100
    barrier()
    var x, y, z = global_idx.x, global_idx.y, global_idx.z
    cells[z, y, x] = shared[unsafe_offset=words - 1] * Int32(z) + Int32(
        10 * y + x
    )


def echo(
    seen: Pointer[Float64, MutAnyOrigin],
    a: Int8,
    b: UInt64,
    c: Float16,
    d: Float64,
):
    seen.unsafe_store(SIMD[.float64, 4](Float64(a), Float64(b), Float64(c), d))


def slowly_add_one(values: Pointer[Float32, MutAnyOrigin], nanoseconds: UInt64):
    var start = global_perf_counter_ns()
    while global_perf_counter_ns() - start < nanoseconds:
        pass
    values[unsafe_offset=global_idx.x] += 1


def slowly_number_rows(
    rows: TileTensor[.float32, type_of(row_major(0, 0)), MutAnyOrigin],
    nanoseconds: UInt64,
):
    var start = global_perf_counter_ns()
    while global_perf_counter_ns() - start < nanoseconds:
        pass
    for column in range(Int(rows.dim[1]())):
        rows[global_idx.x, column] = Float32(global_idx.x)


def write_at(values: Pointer[Float32, MutAnyOrigin], index: Int64):
    values[unsafe_offset=index] = 1


def takes_an_int(values: Pointer[Float32, MutAnyOrigin], length: Int):
    pass


def helper(x: Int32) -> Int32:
    return x
