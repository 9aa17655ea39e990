"""Summation.

Memory bandwidth bounds it: each element is read once. A first kernel reduces
fixed tiles to one partial sum a block, and a second adds the partial sums. No
atomics take part and the tiling depends only on the buffer, so every run adds
in the same order and gives the same bits.
"""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    DeviceBuffer,
    DeviceContext,
    Queue,
    StaticTuple,
    bitcast,
    block,
    block_idx,
    ceildiv,
    device_to_host,
    grid_dim,
    inlined_assembly,
    thread_idx,
)

from ._overlap import await_earlier_work, overlapped
from ._vectors import (
    Input,
    Output,
    VectorSplit,
    Words,
    load_words,
    vector_width,
)

comptime SumType[dtype: DType]: DType = (
    (
        DType.int64 if dtype.is_signed() else DType.uint64
    ) if dtype.is_integral() else (
        DType.float64 if dtype == DType.float64 else DType.float32
    )
)
"""The type of a sum of `dtype`: a 64-bit integer, or at least Float32.

Parameters:
    dtype: The element type.
"""

comptime _PartialType[dtype: DType]: DType = (
    SumType[dtype] if dtype.is_integral() else DType.float64
)

comptime _THREADS = 512
comptime _LOADS_IN_FLIGHT = 4
comptime _TILE_VECTORS = _THREADS * _LOADS_IN_FLIGHT
comptime _MAX_BLOCKS = 4096
# Three blocks' loads keep the memory busy, and leave each thread 40 registers. Left to
# itself, ptxas takes more for some dtypes and loses 5%. Turing has room for only two
# blocks, and converting 8-bit floats takes the registers of the third.
comptime _resident_blocks[
    dtype: DType
] = 2 if dtype.is_float8() or DeviceContext.default_device_info.compute < 8.0 else 3
# One block sums this many tiles in less time than a second launch takes.
comptime _ONE_BLOCK_TILES = 8

comptime _Loaded = Array[Words, _LOADS_IN_FLIGHT]


def sum[
    dtype: DType, result: DType
](ctx: Queue, dst: DeviceBuffer[result], src: DeviceBuffer[dtype],) raises:
    """Enqueues the sum of `src` into `dst`, for any length and alignment.

    Parameters:
        dtype: The element type.
        result: The type that the finished sum is cast to.

    Args:
        ctx: The queue or context to enqueue on.
        dst: A buffer of one element, for the result.
        src: The values. The sum of none is zero.

    Raises:
        If `dst` is not one element long, or a launch fails.
    """
    if len(dst) != 1:
        raise Error(t"sum: dst must have 1 element but has {len(dst)}")
    comptime Partial = _PartialType[dtype]
    var tiles = ceildiv(len(src), _TILE_VECTORS * vector_width[dtype])
    var length = Int64(len(src))
    if tiles <= _ONE_BLOCK_TILES:
        ctx.enqueue_function[_sum_tiles[dtype, result]](
            dst,
            src,
            length,
            grid_dim=1,
            block_dim=_THREADS,
            attributes=overlapped(),
        )
        return
    var blocks = min(tiles, _MAX_BLOCKS)
    var partials = ctx.scratch[Partial](blocks)
    ctx.enqueue_function[_sum_tiles[dtype, Partial]](
        partials,
        src,
        length,
        grid_dim=blocks,
        block_dim=_THREADS,
        attributes=overlapped(),
    )
    ctx.enqueue_function[_sum_partials[Partial, result]](
        dst,
        partials,
        Int32(blocks),
        grid_dim=1,
        block_dim=_THREADS,
        attributes=overlapped(),
    )


def sum[
    dtype: DType
](ctx: Queue, src: DeviceBuffer[dtype]) raises -> Scalar[SumType[dtype]]:
    """Sums `src` and waits for the result.

    Parameters:
        dtype: The element type.

    Args:
        ctx: The queue or context to run on.
        src: The values. The sum of none is zero.

    Returns:
        The sum.

    Raises:
        If a launch fails.
    """
    var dst = ctx.scratch[SumType[dtype]](1)
    sum(ctx, dst, src)
    ctx._hold_back_context()
    return device_to_host(ctx.context, dst)[0]


@always_inline
def _widened[
    dtype: DType, width: SIMDLength
](values: SIMD[dtype, width]) -> SIMD[SumType[dtype], width]:
    """Casts to the type of the sum."""
    comptime if dtype == .float8_e5m2:
        # It is the upper byte of a Float16. On some cards Mojo's own cast is a long
        # routine, which spills registers.
        var bits = bitcast[DType.uint8, width](values).cast[DType.uint16]() << 8
        return bitcast[DType.float16, width](bits).cast[SumType[dtype]]()
    else:
        return values.cast[SumType[dtype]]()


@always_inline
def _sum_words[dtype: DType](words: _Loaded) -> Scalar[SumType[dtype]]:
    """Adds the elements that one thread has loaded from one tile."""
    comptime width = vector_width[dtype]
    comptime if not dtype.is_floating_point() and width > 4:
        # So few narrow integers cannot overflow 32 bits. A dot product with ones adds all
        # those of a word in one instruction, and needs no register for each.
        comptime dot = "dp4a" if width == 16 else "dp2a.lo"
        comptime kind = ".s32.s32" if dtype.is_signed() else ".u32.u32"
        var total = Int32(0)
        comptime for step in range(_LOADS_IN_FLIGHT):
            comptime for i in range(4):
                total = inlined_assembly[
                    dot + kind + " $0, $1, 0x01010101, $2;",
                    Int32,
                    constraints="=r,r,r",
                    has_side_effect=False,
                ](words[step][i], total)
        return total.cast[SumType[dtype]]()
    else:
        # Only these few values meet in Float32. The running total is Float64, so
        # the error does not grow with the length.
        comptime part = 4 if width > 8 else width
        comptime part_words = 4 * part // width
        var lanes = SIMD[SumType[dtype], part](0)
        comptime for step in range(_LOADS_IN_FLIGHT):
            comptime for start in range(0, 4, part_words):
                var piece = words[step].slice[part_words, offset=start]()
                lanes += _widened(bitcast[dtype, part](piece))
        return lanes.reduce_add()


@__name(t"rune_sum_tiles_{dtype}_{result}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS),
    `nvvm.minctasm`=SIMDLength(_resident_blocks[dtype]),
)
def _sum_tiles[
    dtype: DType, result: DType
](partials: Output[result], src: Input[dtype], length: Int64):
    """Reduces every `grid_dim`th tile of `src` to this block's partial sum."""
    comptime Partial = _PartialType[dtype]
    var split = VectorSplit[dtype](Int(src), Int(length))
    var total = Scalar[Partial](0)
    var first = block_idx.x * _TILE_VECTORS + thread_idx.x
    await_earlier_work()
    while first < split.vectors:
        var words = _Loaded(fill=0)
        comptime for step in range(_LOADS_IN_FLIGHT):
            var vector = first + step * _THREADS
            if vector < split.vectors:
                words[step] = load_words(src, split.vector_index(vector))
        total += _sum_words[dtype](words).cast[Partial]()
        first += grid_dim.x * _TILE_VECTORS
    if block_idx.x == 0 and thread_idx.x < split.ragged():
        total += src[unsafe_offset=split.ragged_index(thread_idx.x)].cast[
            Partial
        ]()
    total = block.sum[block_size=_THREADS, broadcast=False](total)
    if thread_idx.x == 0:
        partials[unsafe_offset=block_idx.x] = total.cast[result]()


@__name(t"rune_sum_partials_{result}")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS))
def _sum_partials[
    dtype: DType, result: DType
](dst: Output[result], partials: Input[dtype], count: Int32):
    """Adds the blocks' partial sums, in one block."""
    await_earlier_work()
    var total = Scalar[dtype](0)
    comptime for step in range(_MAX_BLOCKS // _THREADS):
        var i = step * _THREADS + thread_idx.x
        total += partials[unsafe_offset=i] if i < Int(count) else 0
    total = block.sum[block_size=_THREADS, broadcast=False](total)
    if thread_idx.x == 0:
        dst[] = total.cast[result]()
