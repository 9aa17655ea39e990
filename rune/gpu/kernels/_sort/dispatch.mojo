"""`sort` and `sort_pairs`: the checks of their arrays, and the launches of each pass."""

from std.math import align_up

from rune.gpu import Queue, size_of
from rune.gpu._launching.device import (
    COMPUTE_CAPABILITY,
    HAS_CLUSTERS,
    multiprocessors,
)
from rune.gpu._vendor import require_nvidia

from .._core.kernel_launch import launch_body
from .._core.operands import Operands
from .._core.partition import partition_of
from .._core.prefetch import prefetch_distance
from .._core.signature import Signature, signature_of
from .._core.words import unsigned
from .._elementwise.contiguous import Contiguous
from .digits import THREADS, DigitExtractor, Histograms
from .histogram import (
    MAX_SEGMENTS,
    SCAN_BLOCKS,
    SCAN_THREADS,
    count_digits,
    scan_histograms,
)
from .scatter import Pairs, max_items_per_thread, scatter

# This many blocks on each SM saturate the memory during the histogram.
comptime _HISTOGRAM_BLOCKS_PER_SM = 4
# Three blocks leave a thread 80 registers. That is too few for 32 pairs, and on GPUs other than
# Hopper.
comptime _MAX_BLOCKS_PER_SM = 3 if COMPUTE_CAPABILITY == 9.0 else 2 if COMPUTE_CAPABILITY >= 8.0 else 1
# Arrays of up to this size stay largely in Hopper's L2 cache, and gain nothing from clusters.
comptime _CACHED_BYTES = 48 << 20


def sort[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src, *, descending: Bool = False) raises:
    """Enqueues a stable radix sort. Every NaN sorts as the largest key, and -0 equals +0.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on. The sort takes scratch memory as large as
            `src`, plus up to a quarter of that and 1.2 MB for histograms.
        dst: The sorted keys, with the dtype and length of `src`. It may be `src`.
        src: The keys.
        descending: Whether the largest come first. Equal keys still keep their order.

    Raises:
        If the shapes do not match, the arrays partly overlap, or a launch fails.
    """
    require_nvidia["sort"]()
    comptime signature = signature_of["sort", 1, 1, Dst, Src]()
    comptime kinds = signature.kinds
    comptime assert (
        kinds[0].dtype == kinds[1].dtype and kinds[1].bytes > 0
    ), "sort: dst and src must be arrays in memory, of one dtype"
    _sort[signature](queue, Operands("sort", 1, dst, src), descending)


def sort_pairs[
    DstKeys: AnyType, DstValues: AnyType, Keys: AnyType, Values: AnyType, //
](
    queue: Queue,
    dst_keys: DstKeys,
    dst_values: DstValues,
    keys: Keys,
    values: Values,
    *,
    descending: Bool = False,
) raises:
    """Enqueues a stable sort of key-value pairs, with the keys ordered as by `sort`.

    Parameters:
        DstKeys: The type of `dst_keys`.
        DstValues: The type of `dst_values`.
        Keys: The type of `keys`.
        Values: The type of `values`.

    Args:
        queue: The queue or context to enqueue on. The sort takes scratch memory as large as
            `keys` and `values`, plus up to a quarter of that and 1.2 MB for histograms.
        dst_keys: The sorted keys. It may be `keys`.
        dst_values: Their values. It may be `values`.
        keys: The keys.
        values: A value of any dtype for each key.
        descending: Whether the largest come first. Equal keys still keep their order.

    Raises:
        If the shapes do not match, the arrays overlap in any other way, or a launch fails.
    """
    require_nvidia["sort_pairs"]()
    comptime signature = signature_of[
        "sort_pairs", 2, 2, DstKeys, DstValues, Keys, Values
    ]()
    comptime kinds = signature.kinds
    comptime for i in range(2):
        comptime assert (
            kinds[i].dtype == kinds[i + 2].dtype and kinds[i + 2].bytes > 0
        ), "sort_pairs: each input must be in memory, with its output's dtype"
    _sort[signature](
        queue,
        Operands("sort_pairs", 2, dst_keys, dst_values, keys, values),
        descending,
    )


@always_inline
def _sort[
    signature: Signature
](queue: Queue, var operands: Operands, descending: Bool) raises:
    comptime outputs, dtype = signature.outputs, signature.kinds[0].dtype
    comptime value_bytes = signature.kinds[1].bytes if outputs == 2 else 0
    operands.match[signature.has_shapes()]()
    operands.require_no_overlap(allow_in_place=True)
    var contiguous = Contiguous[signature](queue, operands)
    enqueue_sort[dtype, value_bytes](
        queue,
        Pairs(operands[0].address, operands[1].address if value_bytes else 0),
        Pairs(
            operands[outputs].address, operands[3].address if value_bytes else 0
        ),
        operands.length(0),
        descending,
    )
    contiguous.finish(queue, operands)


def enqueue_sort[
    dtype: DType, value_bytes: Int
](
    queue: Queue,
    dst: Pairs,
    src: Pairs,
    length: Int,
    descending: Bool,
    digits: Int = size_of[dtype](),
) raises:
    """Sorts by the lowest `digits` bytes of the keys. If they are odd and above 1, `dst` is not `src`.
    """
    if length == 0:
        return
    # Large tiles store longer runs, but their latency shows unless there are many of them.
    comptime items = max_items_per_thread(size_of[dtype](), value_bytes)
    if length >= 2 * multiprocessors(queue) * THREADS * items:
        comptime min_blocks_per_sm = min(
            2 if value_bytes and items > 16 else 3, _MAX_BLOCKS_PER_SM
        )
        _enqueue_passes[dtype, value_bytes, items, min_blocks_per_sm](
            queue, dst, src, length, descending, digits
        )
    else:
        _enqueue_passes[dtype, value_bytes, items // 2, _MAX_BLOCKS_PER_SM](
            queue, dst, src, length, descending, digits
        )


def _enqueue_passes[
    dtype: DType, value_bytes: Int, items: Int, min_blocks_per_sm: Int
](
    queue: Queue,
    dst: Pairs,
    src: Pairs,
    length: Int,
    descending: Bool,
    digits: Int,
) raises:
    comptime key_size = size_of[dtype]()
    comptime bits, is_float = unsigned[key_size], dtype.is_floating_point()
    var is_cached = length * (key_size + value_bytes) <= _CACHED_BYTES
    var cluster = 1
    comptime if HAS_CLUSTERS:
        if not is_cached:
            cluster = partition_of(queue).max_cluster_size
    var histograms = Histograms(
        length,
        tile=THREADS * items,
        max_segments=min(
            multiprocessors(queue) * _HISTOGRAM_BLOCKS_PER_SM, MAX_SEGMENTS
        ),
    )
    var prefetch_ahead = prefetch_distance(queue, key_size + value_bytes)
    var key_bytes = align_up(length * key_size, 128)
    var scratch = queue.scratch[.uint8](
        histograms.bytes() + key_bytes + length * value_bytes
    )
    histograms.address = Int(scratch.unsafe_ptr())
    var after = histograms.address + histograms.bytes()
    var spare = Pairs(after, after + key_bytes)
    # Passes alternate between `dst` and the spare buffer, and the last must write `dst`.
    # One-byte keys take one pass, or two if sorted in place, where the second changes nothing.
    var rounds = 2 if digits == 1 and dst.shares_an_array_with(src) else digits
    var source = src
    for round in range(rounds):
        var target = dst if (rounds - round) % 2 else spare
        var digit = DigitExtractor[bits, is_float].of_pass[dtype](
            round % digits, descending
        )
        if histograms.tiles > 1:
            launch_body[
                count_digits[bits, is_float, items],
                "rune_sort_histogram",
                THREADS,
            ](queue, (source.keys, histograms, digit), grid=histograms.segments)
            launch_body[scan_histograms, "rune_sort_scan", SCAN_THREADS](
                queue, histograms, grid=SCAN_BLOCKS
            )
        launch_body[
            scatter[bits, is_float, value_bytes, items],
            "rune_sort_scatter",
            THREADS,
            min_blocks_per_sm,
        ](
            queue,
            (target, source, histograms, digit, prefetch_ahead),
            grid=align_up(histograms.tiles, cluster),
            cluster=cluster,
        )
        source = target
    _ = scratch^
