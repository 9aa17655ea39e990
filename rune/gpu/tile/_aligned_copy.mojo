"""Copying a tensor that the asynchronous copies cannot read into one that they can."""

from std.math import align_up

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    DeviceBuffer,
    Queue,
    StaticTuple,
    ceildiv,
    global_idx,
    size_of,
)
from rune.gpu._launching.names import symbol_of
from rune.gpu._launching.pdl import pdl_attributes, wait_for_prior_grid

from ._target import VECTOR_BYTES
from ._tensor_map import COLUMN, RANK, ROW, Coordinates, Matrices

comptime _THREADS = 256
comptime LINE_BYTES = 128


@always_inline
def copied_row_bytes(bytes: Int) -> Int:
    """Long rows get whole cache lines, so that no row of a tile straddles two.
    """
    return align_up(
        bytes, LINE_BYTES if bytes > 4 * LINE_BYTES else VECTOR_BYTES
    )


@no_inline
def align_rows[
    bits: DType
](queue: Queue, mut matrices: Matrices) raises -> DeviceBuffer[.uint8]:
    """Points `matrices` at a copy whose rows are padded with zeros, and returns its memory.
    """
    comptime width = Int32(VECTOR_BYTES // size_of[bits]())
    var source, bytes = matrices, copied_row_bytes(matrices.row_bytes())
    matrices.extents[COLUMN] = align_up(source.extents[COLUMN], width)
    matrices.strides[COLUMN] = Int64(size_of[bits]())
    for axis in reversed(range(COLUMN)):
        if axis < ROW and source.strides[axis] == 0:
            source.extents[axis] = min(source.extents[axis], 1)
        else:
            matrices.strides[axis] = Int64(bytes)
        bytes *= Int(source.extents[axis])
    var copy = queue.scratch[.uint8](max(bytes, VECTOR_BYTES))
    matrices.address = Int(copy.unsafe_ptr())
    if not bytes:
        # A descriptor cannot be empty, so it gets this one vector, and no copy asks for it.
        matrices.extents = {1, 1, 0, width}
        matrices.strides = {0, 0, VECTOR_BYTES, Int64(size_of[bits]())}
        return copy
    queue.enqueue_function[_copy[bits]](
        copy,
        Int64(source.address),
        source.extents,
        source.strides,
        grid_dim=ceildiv(bytes // VECTOR_BYTES, _THREADS),
        block_dim=_THREADS,
        attributes=pdl_attributes(),
    )
    return copy


@__name(t"{symbol_of('rune_align_rows')}")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS))
def _copy[
    bits: DType
](
    dst: Pointer[UInt8, MutAnyOrigin],
    source: Int64,
    extents: Coordinates,
    strides: SIMD[.int64, RANK],
):
    """Each thread writes one vector."""
    comptime width = VECTOR_BYTES // size_of[bits]()
    var columns = Int(extents[COLUMN])
    var vectors = copied_row_bytes(columns * size_of[bits]()) // VECTOR_BYTES
    var rest, place = divmod(UInt(global_idx.x), UInt(vectors))
    var first, address = Int(place) * width, Int(source)
    comptime for axis in reversed(range(COLUMN)):
        rest, place = divmod(rest, UInt(extents[axis]))
        address += Int(place) * Int(strides[axis])
    wait_for_prior_grid()
    if rest:
        return
    var vector = SIMD[bits, width](0)
    comptime for lane in range(width):
        if first + lane < columns:
            vector[lane] = Pointer[Scalar[bits], ImmutAnyOrigin](
                unsafe_from_address=address
                + (first + lane) * Int(strides[COLUMN])
            )[]
    dst.unsafe_bitcast[Scalar[bits]]().unsafe_store[alignment=VECTOR_BYTES](
        global_idx.x * width, vector
    )
