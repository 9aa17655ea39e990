"""`scan`: a single-pass prefix scan.

The kernel is bound by memory bandwidth, since each element is read once and written once. A
block scans its tile in registers, and then looks back for the total of the earlier tiles. Tiles
are large, so that other blocks keep enough loads in flight during that wait.
"""

from rune.gpu import WARP_SIZE, Queue, lane_id, size_of
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._launching.names import kernel_name
from rune.gpu._launching.pdl import wait_for_prior_grid
from rune.gpu._vendor import require_nvidia
from rune.gpu._warp import Value, opaque_value, shfl_idx, shfl_up, warp_scan

from .._core.arrays import Arrays
from .._core.closures import Captured, capture, restore
from .._core.kernel_launch import launch_body
from .._core.numbers import Number, WideType, output_count, require_scalars
from .._core.operands import Operands
from .._core.operators import (
    fusion_barrier,
    is_pass_through,
    pass_through,
    plus,
)
from .._core.prefetch import prefetch_distance
from .._core.signature import Signature, kind_of, signature_of
from .._elementwise.contiguous import Contiguous
from .lookback import TileStatus, TileStatusBuffer
from .tiling import ScanTiling, WarpPrefixes

comptime _THREADS = 256
# The bytes of values that a thread holds. Before Hopper, the look-back needs more registers.
comptime _THREAD_BYTES = 128 if COMPUTE_CAPABILITY >= 9.0 else 96
comptime _Tiling[signature: Signature, T: Value] = ScanTiling[
    _THREADS, _steps(signature, size_of[T]()), signature.width()
]


def _steps(signature: Signature, value_bytes: Int) -> Int:
    """Returns the vectors for each thread. Even the narrowest value takes a whole register.
    """
    var item_bytes = max(4, value_bytes, signature.input_bytes())
    # Wider values need more registers for shuffles, which leaves fewer to hold them.
    var bytes = _THREAD_BYTES if value_bytes <= 4 else _THREAD_BYTES * 7 // 8
    return max(1, bytes // (item_bytes * signature.width()))


def _min_blocks_per_sm(signature: Signature, value_bytes: Int) -> Int:
    """Four blocks leave a thread 64 registers, which is enough only for 32-bit data on Hopper.
    """
    if value_bytes > 8 or COMPUTE_CAPABILITY != 9.0:
        return 2
    return 4 if value_bytes == signature.input_bytes() == 4 else 3


def scan[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    //,
    *Given: AnyType,
](
    queue: Queue,
    ref[ImmutAnyOrigin] map: Map,
    combine: Combine,
    identity: T,
    *arrays: *Given,
    exclusive: Bool = False,
) raises:
    """Enqueues a scan: `outputs[i]` is the reduction of `map(inputs[j])` for `j` up to `i`.

    Parameters:
        Args: The types that `map` takes. Each input is cast to its argument's type.
        T: A number, or a tuple with one for each output. Each is cast to its output's dtype.
        Map: The type of `map`.
        Combine: The type of `combine`.
        Given: The types of the arrays.

    Args:
        queue: The queue or context to enqueue on.
        map: Takes one element of each input.
        combine: An associative operator. It need not be commutative: its first
            argument is the earlier one.
        identity: The identity element of `combine`.
        arrays: The outputs, then the inputs, whose elements count in row-major order. An output
            may be one of the inputs.
        exclusive: Whether to leave element `i` itself out.

    Raises:
        If the shapes do not match, the arrays overlap in any other way, or a launch fails.
    """
    require_nvidia["scan"]()
    require_scalars["scan", Args]()
    comptime signature = signature_of[
        "scan", output_count[T](), len(Args), *Given
    ]()
    var operands = Operands("scan", signature.outputs, *arrays)
    operands.match[signature.has_shapes()]()
    operands.require_no_overlap(allow_in_place=True)
    var length = operands.length(0)
    if length == 0:
        return
    var contiguous = Contiguous[signature](queue, operands)
    var on_gpu = Arrays[signature, signature.width()](operands)
    var tiling = _Tiling[signature, T](
        length, on_gpu.skew(), prefetch_distance(queue, signature.input_bytes())
    )
    var status_buffer = TileStatusBuffer[T](queue, tiling.count())
    launch_body[
        _scan_tile[Map, Combine, signature],
        kernel_name[Map]("scan"),
        _THREADS,
        _min_blocks_per_sm(signature, size_of[T]()),
    ](
        queue,
        (
            on_gpu,
            tiling,
            status_buffer.status,
            exclusive,
            identity,
            capture(map),
            capture(combine),
        ),
        grid=tiling.count(),
    )
    _ = status_buffer^
    contiguous.finish(queue, operands)


def scan[
    T: Number, Combine: def(T, T) -> T, Dst: AnyType, Src: AnyType, //
](
    queue: Queue,
    ref[ImmutAnyOrigin] combine: Combine,
    identity: T,
    dst: Dst,
    src: Src,
    *,
    exclusive: Bool = False,
) raises:
    """Enqueues the scan of one input, whose elements are cast to `T`.

    Parameters:
        T: The accumulator's type.
        Combine: The type of `combine`.
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        combine: An associative operator.
        identity: The identity element of `combine`.
        dst: The results. It may be `src`.
        src: The values.
        exclusive: Whether to leave each element out of its own result.

    Raises:
        If the shapes do not match, the arrays partly overlap, or a launch fails.
    """
    require_nvidia["scan"]()
    scan(
        queue, pass_through[T], combine, identity, dst, src, exclusive=exclusive
    )


def prefix_sum[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src, *, exclusive: Bool = False) raises:
    """Enqueues the prefix sums of `src`.

    They accumulate in the dtype of `dst`, or in Float32 if that is a narrower float.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        dst: The sums. It may be `src`.
        src: The values.
        exclusive: Whether to leave each element out of its own sum.

    Raises:
        If the shapes do not match, the arrays partly overlap, or a launch fails.
    """
    require_nvidia["prefix_sum"]()
    comptime result = kind_of[Dst]().dtype
    comptime dtype = WideType[result] if result.is_floating_point() else result
    scan(queue, plus[dtype], Scalar[dtype](0), dst, src, exclusive=exclusive)


@always_inline
def _scan_tile[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    //,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    signature: Signature,
](
    job: Tuple[
        Arrays[signature, signature.width()],
        _Tiling[signature, T],
        TileStatus[T],
        Bool,
        T,
        Captured[Map],
        Captured[Combine],
    ]
):
    var arrays, tiling = job[0], job[1]
    var exclusive, identity = job[3], job[4]
    ref map = restore[Map](job[5])
    ref combine = restore[Combine](job[6])
    comptime steps, width = tiling.steps, tiling.width
    wait_for_prior_grid()
    var thread_items = tiling.thread_items()
    var loaded = thread_items.load(arrays)
    tiling.prefetch(arrays)
    var values = thread_items.map(map, loaded, identity)
    comptime if not is_pass_through[Map, T]():
        comptime for item in range(steps * width):
            values[item] = fusion_barrier(values[item])

    # Scan the warp's items: within each vector, then across the lanes, then across the steps.
    var warp_total = identity
    comptime for step in range(steps):
        comptime first, last = step * width, step * width + width - 1
        comptime for item in range(first, last):
            values[item + 1] = combine(values[item], values[item + 1])
        var lane_inclusive = warp_scan(combine, values[last])
        var lane_exclusive = shfl_up(lane_inclusive, 1)
        var lane_prefix = combine(
            warp_total, lane_exclusive
        ) if lane_id() else warp_total
        var previous = lane_prefix
        comptime for item in range(first, last + 1):
            var inclusive = combine(lane_prefix, values[item])
            values[item] = opaque_value(previous if exclusive else inclusive)
            previous = inclusive
        warp_total = combine(
            warp_total, shfl_idx(lane_inclusive, WARP_SIZE - 1)
        )

    # Add the total of the earlier warps and tiles, and store.
    var prefixes = WarpPrefixes[T, tiling.warps]()
    prefixes.start(combine, identity, job[2], warp_total)
    var prefix = prefixes.finish()
    comptime for step in range(steps):
        var results = Array[T, arrays.width](fill=prefix)
        comptime for lane in range(width):
            results[lane] = combine(prefix, values[step * width + lane])
        comptime for i in range(signature.outputs):
            thread_items.store[i](arrays, step, arrays.pack_output[i](results))
