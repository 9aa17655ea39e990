"""A tensor as the asynchronous copies see it: four axes, and rows of whole 16-byte vectors.

A TMA descriptor must not claim more memory than its tensor has, since TMA may touch any of it on
behalf of a box that is out of bounds. So a broadcast axis has an extent of 1 there.
"""

from max.gpu.host.nvidia.tma import TensorMapL2Promotion
from std.bit import log2_floor

from rune.gpu import (
    DeviceBuffer,
    Index,
    Queue,
    Shape,
    TensorMapSwizzle,
    create_tma_descriptor,
)
from rune.gpu._failure import fail
from rune.gpu._overlap import may_self_overlap
from rune.gpu._view import View

from ._swizzle import Panels
from ._target import VECTOR_BYTES

comptime TensorMap = SIMD[.uint64, 16]
comptime TensorMaps = Pointer[TensorMap, MutUntrackedOrigin]
comptime RANK = 4
comptime ROW, COLUMN = 2, 3
comptime Coordinates = SIMD[.int32, RANK]
comptime MAX_EXTENT = 2**30 - 1
# No tensor has this row, and a box that starts there ends within 32 bits.
comptime OUTSIDE = 2**31 - 2**10
comptime _MAX_STRIDE_BYTES = 2**40

comptime bits_of[bytes: Int] = DType.uint8 if bytes == 1 else (
    DType.bfloat16 if bytes == 2 else DType.float32
)


def _swizzle(panels: Panels) -> TensorMapSwizzle:
    if panels.rows == 1:
        return .SWIZZLE_NONE
    if panels.row_bytes() == 32:
        return .SWIZZLE_32B
    return .SWIZZLE_64B if panels.row_bytes() == 64 else .SWIZZLE_128B


struct Matrices(TrivialRegisterPassable):
    """Strides count bytes. A tensor of lower rank has leading axes of extent 1.
    """

    var address: Int
    var rank: Int
    var element_bytes: Int
    var extents: Coordinates
    var strides: SIMD[.int64, RANK]

    @no_inline
    def __init__(
        out self, view: View, owner: StaticString, max_extent: Int = MAX_EXTENT
    ) raises:
        if not 2 <= view.shape.rank <= RANK:
            raise Error(
                t"a {owner} takes a tensor of 2 to {RANK} axes, not the shape"
                t" {view.shape}"
            )
        self.address, self.rank = view.address, view.shape.rank
        self.element_bytes = view.element_bytes
        self.extents, self.strides = 1, VECTOR_BYTES
        self.strides[COLUMN] = Int64(view.element_bytes)
        for axis in range(self.rank):
            var own, extent = axis + RANK - self.rank, view.extent(axis)
            if extent > max_extent:
                raise Error(
                    t"a {owner} takes extents below 2^30, not the shape"
                    t" {view.shape}"
                )
            self.extents[own] = Int32(extent)
            if extent > 1:
                self.strides[own] = Int64(
                    view.stride(axis) * view.element_bytes
                )

    @no_inline
    def view(self) raises -> View:
        """Leaves out the repeats of a broadcast leading axis."""
        var view = View(self.address, self.element_bytes, length=1)
        view.shape.rank = RANK
        var strides = self.strides >> Int64(log2_floor(self.element_bytes))
        comptime for axis in range(RANK):
            var is_broadcast = axis < ROW and strides[axis] == 0
            view.extent(axis) = 1 if is_broadcast else Int(self.extents[axis])
            view.stride(axis) = Int(strides[axis])
        return view

    @always_inline
    def is_empty(self) -> Bool:
        return self.extents.reduce_min() == 0

    @no_inline
    def is_copyable(self) raises -> Bool:
        var steps = self.strides
        steps[COLUMN] = 0
        return (
            self.strides[COLUMN] == Int64(self.element_bytes)
            and (Int(steps.reduce_or()) | self.address | self.row_bytes())
            % VECTOR_BYTES
            == 0
            and steps.reduce_min() >= 0
            and steps.reduce_max() < _MAX_STRIDE_BYTES
            and not self.is_empty()
            and not may_self_overlap(self.view())
        )

    @always_inline
    def row_bytes(self) -> Int:
        return Int(self.extents[COLUMN]) * self.element_bytes

    def describe[
        panels: Panels
    ](self, queue: Queue, rows: Int = panels.rows) raises -> TensorMap:
        """Returns a descriptor whose box is `rows` of a panel. The tensor must be copyable.
        """
        comptime dtype = bits_of[panels.element_bytes]
        comptime swizzle = _swizzle(panels)
        var is_broadcast = self.strides.eq(0)
        var extents = is_broadcast.select(1, max(self.extents, 1).cast[.int]())
        var strides = is_broadcast.select(
            VECTOR_BYTES, self.strides.cast[.int]()
        )
        strides //= self.element_bytes
        var base = Pointer[Scalar[dtype], MutUntrackedOrigin](
            unsafe_from_address=self.address
        )
        var made = create_tma_descriptor[
            dtype, RANK, swizzle, l2_promotion=TensorMapL2Promotion.L2_128B
        ](
            DeviceBuffer(queue._gpu(), base, 1, owning=False),
            Index(extents[0], extents[1], extents[ROW], extents[COLUMN]),
            Index(strides[0], strides[1], strides[ROW], 1),
            Index(1, 1, rows, panels.panel_columns()),
        )
        return Pointer(to=made).unsafe_bitcast[UInt64]().unsafe_load[width=16]()

    @always_inline
    def require_rank[count: Int](self):
        comptime assert (
            2 <= count <= RANK
        ), "give an index for each of the tensor's 2 to 4 axes"
        if self.rank != count:
            fail["a tensor needs one index for each of its axes"]()

    @always_inline
    def clipped(self, end: Int) -> Int32:
        """Returns the row to stop before."""
        return Int32(max(0, min(end, Int(self.extents[ROW]))))

    @always_inline
    def box(self, var at: Coordinates, end: Int32) -> Coordinates:
        """Returns TMA's coordinates. They are out of bounds if no row from `at` on is wanted.
        """
        var is_wanted = max(at[ROW], 0) < self.rows_in(at, end)
        comptime for axis in range(ROW):
            at[axis] = at[axis] if self.strides[axis] else 0
        at[ROW] = at[ROW] if is_wanted else OUTSIDE
        return at

    @always_inline
    def rows_before_end[
        rows: Int, *, is_paged: Bool = False
    ](self, row: Int32, end: Int32) -> Int32:
        """Returns how many of a box's rows precede an `end` that TMA does not know, or else `rows`.
        """
        var is_known = not is_paged and end >= self.extents[ROW]
        var cuts = not is_known and row < end and end - row < Int32(rows)
        return end - row if cuts else Int32(rows)

    @always_inline
    def address_of(self, at: Coordinates) -> Int:
        var address = self.address
        comptime for axis in range(RANK):
            address += Int(at[axis]) * Int(self.strides[axis])
        return address

    @always_inline
    def rows_in(self, at: Coordinates, end: Int32) -> Int32:
        """Returns `end`, or 0 if the leading indices are out of range."""
        var within = at.cast[.uint32]().lt(self.extents.cast[.uint32]())
        return end if within[0] and within[1] else 0
