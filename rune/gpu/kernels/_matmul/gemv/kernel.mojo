"""The matrix-vector kernel, for any strides and alignment, on every architecture.

The kernel is bound by memory bandwidth. No element of the matrix is reused, so it is loaded
straight into registers. Here the matrix has one row for each result: it is A if N is 1, and the
transpose of B if M is 1. Adjacent threads follow its contiguous axis, whichever that is.
"""

from rune.gpu import (
    Queue,
    barrier,
    block_idx,
    size_of,
    thread_idx,
    unsafe_stack_allocation,
)
from rune.gpu._arch.control import opaque
from rune.gpu._arch.shared_memory import Shared
from rune.gpu._launching.pdl import wait_for_prior_grid

from ..._core.kernel_launch import launch_body
from ..._core.words import (
    VECTOR_BYTES,
    Words,
    element,
    load_words,
    vector_width,
)
from ..epilogues import Epilogue
from ..matrix import Matrix
from ..params import GemmParams, kernel_name
from ..plan import Problem
from ..product import Product
from ..results import store_global
from ..schedule import Task

comptime THREADS = 256
# The rows that each thread takes of a K-major matrix.
comptime K_MAJOR_ROWS = 4
comptime _VECTORS_IN_FLIGHT = 8
comptime _ELEMENTS_IN_FLIGHT = 16


struct GemvAccess(TrivialRegisterPassable):
    """How the kernel reads the matrix of a problem whose `m` or `n` is 1."""

    var is_column: Bool
    """Whether C is a column, so that the matrix is A."""
    var rows: Int
    var is_k_major: Bool
    var width: Int
    """The elements in one load: a 16-byte vector if everything is aligned, otherwise 1."""

    @no_inline
    def __init__(out self, problem: Problem):
        self.is_column = problem.n == 1
        self.rows = problem.m if self.is_column else problem.n
        var k_major = (
            not problem.transpose_a if self.is_column else problem.transpose_b
        )
        self.is_k_major = k_major or self.rows == 1
        var alignment = (
            problem.a_alignment if self.is_column else problem.b_alignment
        )
        var length = problem.k if k_major else self.rows
        self.width = VECTOR_BYTES // problem.element_bytes
        if (
            alignment < VECTOR_BYTES
            or length % self.width
            or (k_major and not problem.has_dense_vector)
            or k_major != self.is_k_major
        ):
            self.width = 1

    def rows_per_thread(self) -> Int:
        return K_MAJOR_ROWS if self.is_k_major else self.width


@fieldwise_init
struct _GemvParams(TrivialRegisterPassable):
    """The matrix has a row for each result, and the vector is a single row."""

    var matrix: Matrix
    var vector: Matrix
    var access: GemvAccess


def gemv_matmul[
    E: Epilogue, //, result: DType, dtype: DType
](
    queue: Queue,
    params: GemmParams,
    product: Product,
    access: GemvAccess,
    epilogue: E,
) raises:
    """Enqueues the kernel. A tile has a power of two of rows, from 4 to `THREADS *
    rows_per_thread()`.
    """
    var gemv = _GemvParams(product.a, product.b.transposed(), access)
    if not access.is_column:
        swap(gemv.matrix, gemv.vector)
    launch_body[
        _multiply[E, result, dtype],
        kernel_name[String(t"rune_matmul_gemv_{dtype}_{result}")],
        THREADS,
        min_blocks_per_sm=3,
    ](queue, (params, gemv, epilogue), grid=Int(params.schedule.tasks))


@always_inline
def _accumulate_k_major[
    dtype: DType, width: Int
](
    gemv: _GemvParams,
    task: Task,
    first: Int,
    rows: UInt32,
    partials: Shared[.float32],
):
    """Each group of adjacent threads takes a few rows, and strides along K."""
    comptime loads = (
        _VECTORS_IN_FLIGHT if width > 1 else _ELEMENTS_IN_FLIGHT
    ) // K_MAJOR_ROWS
    comptime bytes = size_of[dtype]()
    var lanes = THREADS * K_MAJOR_ROWS // rows
    var group, lane = divmod(UInt32(thread_idx.x), lanes)
    var k_bytes = bytes * (gemv.matrix.column_stride if width == 1 else 1)
    var x_k_bytes = bytes * (gemv.vector.column_stride if width == 1 else 1)
    var x = gemv.vector.address + bytes * gemv.vector.offset(
        Int(task.batch), 0, 0
    )
    var starts = Array[Int, K_MAJOR_ROWS](fill=0)
    comptime for i in range(K_MAJOR_ROWS):
        var matrix_row = min(
            first + Int(group) * K_MAJOR_ROWS + i,
            gemv.matrix.rows - 1,
        )
        starts[i] = gemv.matrix.address + bytes * gemv.matrix.offset(
            Int(task.batch), matrix_row, 0
        )
    var accumulators = SIMD[.float32, K_MAJOR_ROWS](0)
    var k = UInt32(task.k_start) + lane * UInt32(width)
    var end = UInt32(task.k_start + task.k_length)
    while k < end:
        var factors = Array[Words, loads](fill=0)
        var loaded = Array[Words, loads * K_MAJOR_ROWS](fill=0)
        comptime for j in range(loads):
            if k < end:
                factors[j] = load_words[width * bytes](x + Int(k) * x_k_bytes)
                comptime for i in range(K_MAJOR_ROWS):
                    loaded[j * K_MAJOR_ROWS + i] = load_words[width * bytes](
                        starts[i] + Int(k) * k_bytes
                    )
            k = opaque(k + lanes * UInt32(width))
        comptime for j in range(loads):
            comptime for e in range(width):
                var factor = element[dtype, .float32](factors[j], e)
                comptime for i in range(K_MAJOR_ROWS):
                    var words = loaded[j * K_MAJOR_ROWS + i]
                    var value = element[dtype, .float32](words, e)
                    accumulators[i] = value.fma(factor, accumulators[i])
    partials.unsafe_store[alignment=16](
        Int(lane * rows + group * K_MAJOR_ROWS), accumulators
    )


@always_inline
def _accumulate_mn_major[
    dtype: DType, width: Int
](
    gemv: _GemvParams,
    task: Task,
    first: Int,
    rows: UInt32,
    partials: Shared[.float32],
):
    """Adjacent threads take adjacent rows, and groups of them interleave along K.
    """
    comptime loads = _VECTORS_IN_FLIGHT if width > 1 else _ELEMENTS_IN_FLIGHT
    comptime bytes = size_of[dtype]()
    var lanes = rows // UInt32(width)
    var group, lane = divmod(UInt32(thread_idx.x), lanes)
    var groups = THREADS // lanes
    var matrix_row = min(first + Int(lane) * width, gemv.matrix.rows - width)
    var batch, k = Int(task.batch), Int(task.k_start) + Int(group)
    var w = gemv.matrix.address + bytes * gemv.matrix.offset(
        batch, matrix_row, k
    )
    var x = gemv.vector.address + bytes * gemv.vector.offset(batch, 0, k)
    var accumulators = SIMD[.float32, width](0)
    var k_left = task.k_length - Int32(group)
    while k_left > 0:
        var factors = Array[Words, loads](fill=0)
        var loaded = Array[Words, loads](fill=0)
        comptime for j in range(loads):
            if k_left > 0:
                factors[j] = load_words[bytes](x)
                loaded[j] = load_words[width * bytes](w)
            w = opaque(w + bytes * Int(groups) * gemv.matrix.column_stride)
            x = opaque(x + bytes * Int(groups) * gemv.vector.column_stride)
            k_left = opaque(k_left - Int32(groups))
        comptime for j in range(loads):
            var factor = element[dtype, .float32](factors[j], 0)
            comptime for e in range(width):
                var value = element[dtype, .float32](loaded[j], e)
                accumulators[e] = value.fma(factor, accumulators[e])
    partials.unsafe_store[alignment=min(16, 4 * width)](
        thread_idx.x * width, accumulators
    )


@always_inline
def _multiply[
    E: Epilogue, result: DType, dtype: DType
](job: Tuple[GemmParams, _GemvParams, E]) capturing:
    comptime width = vector_width[dtype]
    var params, gemv = job[0], job[1]
    var task = params.schedule.task(UInt32(block_idx.x))
    var rows = params.schedule.tile_m * params.schedule.tile_n
    var first = Int(task.m_start + task.n_start)
    # Each thread's accumulators, as several partial results of `rows` elements each.
    var partials = unsafe_stack_allocation[
        THREADS * width, Float32, alignment=16, address_space=.SHARED
    ]()
    var count = UInt32(THREADS * K_MAJOR_ROWS)
    wait_for_prior_grid()
    if gemv.access.is_k_major and gemv.access.width > 1:
        _accumulate_k_major[dtype, width](gemv, task, first, rows, partials)
    elif gemv.access.is_k_major:
        _accumulate_k_major[dtype, 1](gemv, task, first, rows, partials)
    elif gemv.access.width > 1:
        _accumulate_mn_major[dtype, width](gemv, task, first, rows, partials)
        count = UInt32(THREADS * width)
    else:
        _accumulate_mn_major[dtype, 1](gemv, task, first, rows, partials)
        count = THREADS
    while True:
        # A tree reduction. The barrier lets every write finish before the next round reads it.
        barrier()
        if count == rows:
            break
        count //= 2
        var i = thread_idx.x
        while i < Int(count):
            partials[unsafe_offset=i] += partials[unsafe_offset=i + Int(count)]
            i += THREADS

    var i = thread_idx.x
    while i < min(Int(rows), gemv.matrix.rows - first):
        var matrix_row, sum = Int32(first + i), partials[unsafe_offset=i]
        var row = matrix_row if gemv.access.is_column else 0
        if task.partial >= 0:
            store_global(
                params.results.locate(task, row, matrix_row - row)[0], sum
            )
        else:
            params.results.store[result](
                job[2], task, row, matrix_row - row, sum
            )
        i += THREADS
