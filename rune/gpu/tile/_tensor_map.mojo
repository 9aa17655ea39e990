"""A tensor as the asynchronous copies see it: four axes, and rows that are 16-byte aligned.

A TMA descriptor has a fifth axis, which lets each copy stop at a row of its own choosing. That
axis has the rows' stride too, and the base address is one whole matrix early. Adding `rows - end`
to the row and `end` to the fifth coordinate then leaves every address as it was, but puts the rows
from `end` on out of bounds. So loads read zeros there, and stores leave them alone.
"""

from rune.gpu import (
    DeviceBuffer,
    Index,
    Queue,
    Shape,
    TensorMapSwizzle,
    create_tma_descriptor,
)
from rune.gpu._failure import fail
from rune.gpu._view import View

from ._swizzle import Panels
from ._target import VECTOR_BYTES

comptime TensorMap = SIMD[.uint64, 16]
comptime RANK = 4
comptime ROW, COLUMN = 2, 3
comptime Coordinates = SIMD[.int32, RANK]
comptime MAX_EXTENT = 2**30 - 1
comptime _MAX_STRIDE_BYTES = 2**40

comptime bits_of[bytes: Int] = DType.uint8 if bytes == 1 else (
    DType.bfloat16 if bytes == 2 else DType.float32
)


struct Matrices(TrivialRegisterPassable):
    """Strides count bytes. A tensor of lower rank has leading axes of extent 1.
    """

    var address: Int
    var rank: Int
    var element_bytes: Int
    var extents: Coordinates
    var strides: SIMD[.int64, RANK]

    @no_inline
    def __init__(out self, view: View, owner: StaticString) raises:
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
            if extent > MAX_EXTENT:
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
        var view = View(self.address, self.element_bytes, Shape())
        for axis in range(RANK):
            view.insert_axis(
                axis,
                Int(self.extents[axis]),
                Int(self.strides[axis]) // self.element_bytes,
            )
        return view

    @always_inline
    def is_empty(self) -> Bool:
        return self.extents.reduce_min() == 0

    @no_inline
    def has_aligned_rows(self) -> Bool:
        var steps = self.strides
        steps[COLUMN] = 0
        return (
            self.strides[COLUMN] == Int64(self.element_bytes)
            and (Int(steps.reduce_or()) | self.address) % VECTOR_BYTES == 0
            and steps.reduce_min() >= 0
            and steps.reduce_max() < _MAX_STRIDE_BYTES
            and not self.is_empty()
        )

    @always_inline
    def row_bytes(self) -> Int:
        return Int(self.extents[COLUMN]) * self.element_bytes

    def describe[panels: Panels](self, queue: Queue) raises -> TensorMap:
        """Returns a descriptor whose box is one panel. The rows must be aligned.
        """
        comptime dtype = bits_of[panels.element_bytes]
        comptime swizzle = TensorMapSwizzle.SWIZZLE_128B if panels.row_bytes() == 128 else (
            TensorMapSwizzle.SWIZZLE_64B if panels.row_bytes()
            == 64 else TensorMapSwizzle.SWIZZLE_32B
        )
        var extents = max(self.extents, 1).cast[.int]()
        var strides = self.strides.cast[.int]() // self.element_bytes
        var base = Pointer[Scalar[dtype], MutUntrackedOrigin](
            unsafe_from_address=self.address
            - extents[ROW] * Int(self.strides[ROW])
        )
        var made = create_tma_descriptor[
            dtype, 5, swizzle, l2_promotion=.L2_128B
        ](
            DeviceBuffer(queue.context, base, 1, owning=False),
            Index(
                extents[0],
                extents[1],
                extents[ROW] + 1,
                extents[ROW],
                extents[COLUMN],
            ),
            Index(strides[0], strides[1], strides[ROW], strides[ROW], 1),
            Index(1, 1, 1, panels.rows, panels.panel_columns()),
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
    def box(self, at: Coordinates, end: Int32) -> SIMD[.int32, 8]:
        """Returns TMA's coordinates. The row must not be negative unless `end` is the last.
        """
        var row = at[ROW] + (max(self.extents[ROW], 1) - end)
        return {at[COLUMN], row, end, at[1], at[0], 0, 0, 0}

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
