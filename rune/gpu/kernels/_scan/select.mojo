"""`select`: stable stream compaction, in a single pass.

The kernel is bound by memory bandwidth. Each warp compacts its selected elements in shared
memory while its block looks back for the count of the earlier tiles. It then stores them as one
coalesced run.
"""

from std.bit import pop_count

from rune.gpu import (
    WARP_SIZE,
    Queue,
    block_idx,
    grid_dim,
    lane_id,
    syncwarp,
    thread_idx,
    unsafe_stack_allocation,
)
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._launching.names import kernel_name
from rune.gpu._launching.pdl import wait_for_prior_grid
from rune.gpu._vendor import require_nvidia
from rune.gpu._warp import shfl_idx, warp_scan

from .._core.arrays import Arrays
from .._core.closures import Captured, capture, restore
from .._core.kernel_launch import launch_body
from .._core.numbers import Number, require_scalars
from .._core.operands import Operands
from .._core.operators import plus
from .._core.prefetch import prefetch_distance
from .._core.signature import Signature, signature_of
from .._core.words import VECTOR_BYTES, element, in_global, pack, unsigned
from .._elementwise.contiguous import Contiguous
from .lookback import TileStatus, TileStatusBuffer
from .tiling import MAX_ITEMS_PER_THREAD, ScanTiling, WarpPrefixes, warp_index

comptime _THREADS = 256
comptime _THREAD_BYTES = 128
# Array 0 is the count, which does not affect the vector width.
comptime _Arrays[signature: Signature] = Arrays[signature, signature.width(1)]
comptime _Tiling[signature: Signature] = ScanTiling[
    _THREADS, _steps(signature), signature.width(1)
]


def _steps(signature: Signature) -> Int:
    var width = signature.width(1)
    var item_bytes = max(VECTOR_BYTES // width, signature.input_bytes())
    return max(
        1, min(MAX_ITEMS_PER_THREAD, _THREAD_BYTES // item_bytes) // width
    )


def select[
    Args: TypeList[Trait=Number, ...],
    Verdict: Number,
    Keep: def(* args: * Args) -> Verdict,
    //,
    *Given: AnyType,
](queue: Queue, ref[ImmutAnyOrigin] keep: Keep, *arrays: *Given) raises:
    """Enqueues a stable compaction of the elements for which `keep(inputs[i])` is true.

    Parameters:
        Args: The types that `keep` takes. Each input is cast to its argument's type.
        Verdict: A Bool, or a number that is true unless it is zero.
        Keep: The type of `keep`.
        Given: The types of the arrays.

    Args:
        queue: The queue or context to enqueue on.
        keep: Takes one element of each input.
        arrays: An array of one integer, which receives the number of elements selected.
            Then the outputs, all of one length, and the inputs, in row-major order. Output `i`
            receives the selected elements of input `i`, cast to its dtype, until it is full.
            Any further inputs, such as a mask, are only passed to `keep`.

    Raises:
        If a length is wrong, the count's dtype is too small, an output overlaps
        another array, or a launch fails.
    """
    require_nvidia["select"]()
    require_scalars["select", Args]()
    comptime outputs = len(Given) - len(Args)
    comptime assert 2 <= outputs <= len(Args) + 1, (
        "select: expected the count, then one output or more, then at least as"
        " many inputs, one for each argument of the function"
    )
    comptime signature = signature_of["select", outputs, len(Args), *Given]()
    var operands = Operands("select", outputs, *arrays)
    operands.match[signature.has_shapes()](outputs)
    var length, capacity = operands.length(outputs), operands.length(1)
    operands.require_length(0, 1, 1)
    operands.require_length(1, outputs, capacity)
    operands.require_representable[signature.kinds[0].dtype](length)
    operands.require_no_overlap(allow_in_place=False)
    var contiguous = Contiguous[signature](queue, operands, fills_outputs=False)
    var on_gpu = _Arrays[signature](operands)
    var tiling = _Tiling[signature](
        length,
        on_gpu.skew[outputs](),
        prefetch_distance(queue, signature.input_bytes()),
    )
    var status_buffer = TileStatusBuffer[Int](queue, tiling.count())
    launch_body[
        _select_tile[Keep, signature],
        kernel_name[Keep]("select"),
        _THREADS,
        # With one output, the registers allow four blocks, and more would not be faster.
        min_blocks_per_sm=4 if outputs == 2
        and COMPUTE_CAPABILITY >= 8.0 else 1,
    ](
        queue,
        (on_gpu, tiling, status_buffer.status, capacity, capture(keep)),
        grid=tiling.count(),
    )
    _ = status_buffer^
    contiguous.finish(queue, operands)


@always_inline
def _select_tile[
    Args: TypeList[Trait=Number, ...],
    Verdict: Number,
    //,
    Keep: def(* args: * Args) -> Verdict,
    signature: Signature,
](
    job: Tuple[
        _Arrays[signature],
        _Tiling[signature],
        TileStatus[Int],
        Int,
        Captured[Keep],
    ]
):
    var arrays, tiling, capacity = job[0], job[1], job[3]
    ref keep = restore[Keep](job[4])
    comptime steps, width = tiling.steps, tiling.width
    wait_for_prior_grid()
    var thread_items = tiling.thread_items()
    var loaded = thread_items.load(arrays)
    tiling.prefetch(arrays)
    var kept = thread_items.flags(keep, loaded)
    var offsets = _OutputOffsets[steps, width](kept)
    var prefixes = WarpPrefixes[Int, tiling.warps]()
    var start = 0
    var staging = unsafe_stack_allocation[
        tiling.size * (VECTOR_BYTES // width),
        UInt8,
        alignment=VECTOR_BYTES,
        address_space=.SHARED,
    ]().unsafe_offset(
        warp_index() * tiling.warp_items * (VECTOR_BYTES // width)
    )
    comptime for i in range(1, signature.outputs):
        comptime source = signature.outputs + i - 1
        comptime dtype, Bits = arrays.dtype[i], unsigned[arrays.bytes[i]]
        var run = staging.unsafe_bitcast[Scalar[Bits]]()
        comptime for step in range(steps):
            var position = offsets.first[step]
            comptime for lane in range(width):
                if kept & (1 << UInt32(step * width + lane)):
                    var value = arrays.element[source, dtype](
                        loaded[step][source], lane
                    )
                    run[unsafe_offset=position] = element[Bits, Bits](
                        pack(value), 0
                    )
                    position += 1
        syncwarp()
        comptime if i == 1:
            prefixes.start(plus[DType.int], 0, job[2], Int(offsets.total))
            start = prefixes.finish()
        var dst = in_global[Bits](arrays.address[i](start + lane_id()))
        var end = Int32(
            max(0, min(Int(offsets.total), capacity - start)) - lane_id()
        )
        comptime for item in range(steps * width):
            comptime offset = item * WARP_SIZE
            if Int32(offset) < end:
                dst[unsafe_offset=offset] = run[
                    unsafe_offset=offset + lane_id()
                ]
        # The next output is compacted into the same memory, so every lane must have read it.
        syncwarp()
    if block_idx.x == grid_dim.x - 1 and thread_idx.x == _THREADS - 1:
        var count = (start + Int(offsets.total)).cast[arrays.dtype[0]]()
        arrays.as_scalars().store[0](0, pack(count))


struct _OutputOffsets[steps: Int, width: Int]:
    """The offset of each of a thread's vectors in its warp's compacted run, and the run's length.
    """

    var first: Array[UInt32, Self.steps]
    var total: UInt32

    @always_inline
    def __init__(out self, kept: UInt32):
        # The counts of several steps share a word, so that one scan serves them all.
        comptime bits = 8 if WARP_SIZE * Self.width < 256 else 16
        comptime per_word, field = 32 // bits, UInt32((1 << bits) - 1)
        self.first = {fill = 0}
        self.total = 0
        comptime for start in range(0, Self.steps, per_word):
            comptime end = min(start + per_word, Self.steps)
            var counts = UInt32(0)
            comptime for step in range(start, end):
                comptime mask = ((1 << Self.width) - 1) << (step * Self.width)
                counts |= pop_count(kept & UInt32(mask)) << UInt32(
                    bits * (step - start)
                )
            var inclusive = warp_scan(plus[DType.uint32], counts)
            var totals = shfl_idx(inclusive, WARP_SIZE - 1)
            comptime for step in range(start, end):
                comptime shift = UInt32(bits * (step - start))
                var before = (inclusive - counts) >> shift & field
                self.first[step] = self.total + before
                self.total += totals >> shift & field
