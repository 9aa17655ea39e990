"""Cutting strided arrays into vectors along their last axis.

If the leading array's rows are aligned, a vector is adjacent elements, and each array that has
such rows is accessed 16 bytes at a time. Otherwise a vector's lanes are spread along the row, so
that adjacent threads still access adjacent elements.
"""

from std.math import align_up

from rune.gpu import MAX_RANK, ceildiv
from rune.gpu._view import View

from .arrays import Arrays, Loaded
from .axes import swap_axes
from .index_map import IndexMap, Offsets
from .operands import Operands
from .signature import Signature
from .words import Words, low_bits

# If an array is transposed, this many adjacent threads go along a row before the next go down
# its columns. So both it and the leading array are accessed in whole sectors.
comptime _VECTORS_ACROSS = 4
comptime _SCALARS_ACROSS = 16


@fieldwise_init
struct Place[count: Int](TrivialRegisterPassable):
    """A vector's first element in each array, and how many of its lanes are in bounds.
    """

    var offsets: Offsets[Self.count]
    var lanes: Int32

    @always_inline
    def __add__(self, offsets: Offsets[Self.count]) -> Self:
        var moved = self
        comptime for i in range(Self.count):
            moved.offsets[i] += offsets[i]
        return moved


@fieldwise_init
struct _Cut(TrivialRegisterPassable):
    """A row's first `full` vectors have `many` lanes, and the rest before `end` have `few`.
    """

    var full: Int
    var end: Int
    var many: Int32
    var few: Int32
    var vectorized: Int
    """A mask of the arrays whose vectors are contiguous and aligned."""


struct StridedVectors[count: Int, width: Int, max_rank: Int = MAX_RANK](
    Copyable
):
    """The vectors of `count` arrays."""

    var vectors: Int
    var _cut: _Cut
    var _lane_strides: Array[Int, Self.count]
    # One more offset gives a vector's position in its row.
    var _map: IndexMap[Self.count + 1, Self.max_rank]

    @always_inline
    def __init__(
        out self, mut operands: Operands, leader: Int, aligned: Int = -1
    ) raises:
        """`operands` must be simplified, and is used up. Only arrays in the mask `aligned` may
        be accessed as whole vectors.
        """
        self._lane_strides = {uninitialized = True}
        self._cut = _cut_rows(
            operands,
            Self.width,
            leader,
            aligned,
            self._lane_strides.unsafe_ptr(),
        )
        self.vectors = operands.length(0)
        self._map = {operands}

    @always_inline
    def locate(self, vector: Int) -> Place[Self.count]:
        """A vector past the end has no lanes."""
        var found: Offsets[Self.count + 1]
        if Self.max_rank > 1 and self._map.fits_32_bits:
            found = self._map.offsets_32(vector)
        else:
            found = self._map.offsets(vector)
        var cut = self._cut
        var position = found[Self.count]
        var place = Place[Self.count]({fill = 0}, 0)
        comptime for i in range(Self.count):
            place.offsets[i] = found[i]
        if (vector < self.vectors) & (position < cut.end):
            place.lanes = cut.many if position < cut.full else cut.few
        return place

    @always_inline
    def offsets_of(
        self, place: Place[Self.count], lane: Int
    ) -> Offsets[Self.count]:
        var offsets = place.offsets
        comptime for i in range(Self.count):
            offsets[i] += lane * self._lane_strides[i]
        return offsets

    @always_inline
    def load[
        signature: Signature
    ](
        self, arrays: Arrays[signature, Self.width], place: Place[Self.count]
    ) -> Loaded[signature]:
        """Loads a vector of each input. Lanes out of bounds are zero."""
        var loaded = Loaded[signature](fill=0)
        comptime for i in range(signature.outputs, signature.count):
            if self._is_whole[i, arrays.bytes[i]](place):
                loaded[i] = arrays.load[i](place.offsets[i])
            else:
                loaded[i] = arrays.load_masked[i](
                    place.offsets[i],
                    low_bits(place.lanes),
                    self._lane_strides[i],
                )
        return loaded

    @always_inline
    def store[
        signature: Signature, //, i: Int
    ](
        self,
        arrays: Arrays[signature, Self.width],
        place: Place[Self.count],
        words: Words,
    ):
        if self._is_whole[i, arrays.bytes[i]](place):
            arrays.store[i](place.offsets[i], words)
        else:
            arrays.store_masked[i](
                place.offsets[i],
                words,
                low_bits(place.lanes),
                self._lane_strides[i],
            )

    @always_inline
    def _is_whole[i: Int, bytes: Int](self, place: Place[Self.count]) -> Bool:
        comptime if Self.width == 1 or bytes == 0:
            return False
        return (self._cut.vectorized >> i & 1 != 0) & (
            place.lanes == Int32(Self.width)
        )


@no_inline
def aligned_arrays(operands: Operands, width: Int, axes: Int) -> Int:
    """Returns a mask of the arrays that start on a vector, and stay on one along the first `axes`.
    """
    var mask = 0
    for i in range(operands.count):
        ref view = operands[i]
        var bits = view.address // max(view.element_bytes, 1)
        for axis in range(axes):
            bits |= view.stride(axis) if view.extent(axis) > 1 else 0
        mask |= Int(bits & (width - 1) == 0) << i
    return mask


@no_inline
def _cut_rows(
    mut operands: Operands,
    width: Int,
    leader: Int,
    aligned: Int,
    lane_strides: Pointer[mut=True, Int, _],
) raises -> _Cut:
    """Makes the last axis count vectors, and appends an array of their positions in the row.
    """
    var shape, last = operands[0].shape, operands[0].shape.rank - 1
    var length, vectorized = shape[last], 0
    for i in range(operands.count):
        vectorized |= Int(operands[i].stride(last) == 1) << i
    vectorized &= aligned & aligned_arrays(operands, width, last)
    var is_adjacent = leader >= 0 and vectorized >> leader & 1 != 0
    var across = (
        _VECTORS_ACROSS if is_adjacent and width > 1 else _SCALARS_ACROSS
    )
    var down = _transposed_axis(operands) if length >= across * width else -1
    var vectors = align_up(ceildiv(length, width), across if down >= 0 else 1)
    for i in range(operands.count):
        ref view = operands[i]
        lane_strides[unsafe_offset=i] = view.stride(last) * (
            1 if is_adjacent else vectors
        )
        view.extent(last) = vectors
        view.stride(last) *= width if is_adjacent else 1
    operands.append(View(0, 0, operands[0].shape, {fill = 0}))
    operands[operands.count - 1].stride(last) = 1
    if down >= 0:
        _tile(operands, down, across)
    if is_adjacent:
        return {
            length // width,
            ceildiv(length, width),
            Int32(width),
            Int32(length % width),
            vectorized,
        }
    var lanes = Int32(length // max(vectors, 1))
    return {length % max(vectors, 1), vectors, lanes + 1, lanes, 0}


def _transposed_axis(operands: Operands) -> Int:
    """Returns an axis along which an array is contiguous, while it is not along the last, or -1.
    """
    var last = operands[0].shape.rank - 1
    for i in range(operands.count if last + 1 < MAX_RANK else 0):
        ref view = operands[i]
        if view.element_bytes and abs(view.stride(last)) > 1:
            for axis in range(last):
                if abs(view.stride(axis)) == 1:
                    return axis
    return -1


def _tile(mut operands: Operands, down: Int, across: Int) raises:
    """Splits the last axis into runs of `across`, and puts the axis `down` just outside those.
    """
    var last = operands[0].shape.rank - 1
    for i in range(operands.count):
        ref view = operands[i]
        view.insert_axis(last + 1, across, view.stride(last))
        view.extent(last) //= across
        view.stride(last) *= across
    for axis in range(down, last):
        swap_axes(operands, axis, axis + 1)
