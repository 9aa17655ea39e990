"""The split-K reduction: it adds each split tile's partials in a fixed order, and applies the
epilogue.

The kernel is bound by L2 latency. So a thread keeps several loads in flight, and with many
splits and few results, several groups of threads share each quad of results.
"""

from rune.gpu import (
    Dim,
    Queue,
    barrier,
    block_idx,
    ceildiv,
    thread_idx,
    unsafe_stack_allocation,
)
from rune.gpu._arch.control import force_compute, opaque
from rune.gpu._launching.pdl import wait_for_prior_grid

from .._core.kernel_launch import launch_body
from .._core.words import in_global
from .epilogues import Epilogue
from .params import GemmParams, Job, kernel_name
from .results import QUAD, Quad

comptime _THREADS = 128
# This leaves a thread registers for all its loads, and lets a block wait on an SM beside a
# block of the tensor cores' kernel.
comptime _MIN_BLOCKS_PER_SM = 8
comptime _IN_FLIGHT = 8
# This many adjacent quads fill a cache line.
comptime _MIN_QUADS = 8


def reduce_split_k[
    E: Epilogue, //, result: DType
](queue: Queue, params: GemmParams, epilogue: E) raises:
    """Enqueues the reduction. If K is 0 there are no partials, and the epilogue gets zeros.
    """
    var quads = _quads_per_block(params.schedule.splits)
    launch_body[
        _reduce_split_k[E, result],
        kernel_name[String(t"rune_matmul_split_k_{result}")],
        _THREADS,
        min_blocks_per_sm=_MIN_BLOCKS_PER_SM,
    ](
        queue,
        (params, epilogue),
        grid=Dim(
            Int(params.schedule.split_tiles),
            ceildiv(params.results.partial_size() // QUAD, Int(quads)),
        ),
    )


@always_inline
def _quads_per_block(splits: UInt32) -> UInt32:
    var quads = UInt32(_THREADS)
    while quads > _MIN_QUADS and splits * quads > _IN_FLIGHT * _THREADS:
        quads //= 2
    return quads


@always_inline
def _reduce_split_k[E: Epilogue, result: DType](job: Job[E]) capturing:
    var results, schedule = job[0].results, job[0].schedule
    var task = schedule.task(schedule.unsplit_tiles + UInt32(block_idx.x))
    var thread, quads = UInt32(thread_idx.x), _quads_per_block(schedule.splits)
    var groups, group = _THREADS // quads, thread // quads
    var index = QUAD * (UInt32(block_idx.y) * quads + thread % quads)
    var tile_row = Int32(index // UInt32(results.partial_columns))
    var row = task.m_start + tile_row
    var column = (
        task.n_start + Int32(index) - tile_row * results.partial_columns
    )
    var end = min(
        Int32(results.c.columns), task.n_start + Int32(schedule.tile_n)
    )
    var columns_left = end - column
    var is_inside = (
        tile_row < results.partial_rows
        and row < Int32(results.c.rows)
        and columns_left > 0
    )
    var split_stride = 4 * Int(schedule.split_tiles) * results.partial_size()
    var source = results.partials + Int(group) * split_stride
    source += 4 * (block_idx.x * results.partial_size() + Int(index))

    force_compute(Int32(source >> 32) if is_inside else 0)
    wait_for_prior_grid()
    # Each group adds every `groups`th partial.
    var accumulators, split = Quad(0), group
    while is_inside and split < schedule.splits:
        var loaded = Array[Quad, _IN_FLIGHT](fill=0)
        comptime for i in range(_IN_FLIGHT):
            if split < schedule.splits:
                loaded[i] = in_global[.float32](source).unsafe_load[
                    width=QUAD, alignment=16
                ]()
            split += groups
            source = opaque(source + Int(groups) * split_stride)
        comptime for i in range(_IN_FLIGHT):
            accumulators += loaded[i]
    if groups > 1:
        var shared_partials = unsafe_stack_allocation[
            _THREADS, Quad, address_space=.SHARED
        ]()
        shared_partials[unsafe_offset=Int(thread)] = accumulators
        # The first group reads what all the others have written.
        barrier()
        var other = thread + quads
        while group == 0 and other < _THREADS:
            accumulators += shared_partials[unsafe_offset=Int(other)]
            other += quads
    if group > 0 or not is_inside:
        return
    ref epilogue = job[1]
    if results.has_aligned_quads and columns_left >= QUAD:
        results.store[result](epilogue, task, row, column, accumulators)
    else:
        for i in range(min(columns_left, QUAD)):
            results.store[result](
                epilogue, task, row, column + i, accumulators[0]
            )
            accumulators = accumulators.rotate_left[1]()
