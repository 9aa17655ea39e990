"""A strided array without its type, so that the code for shapes is compiled only once.

Every array type converts to a `View` here.
"""

from layout import TileTensor
from max.gpu.host import DeviceBuffer
from std.sys import size_of

from ._numeric import Numeric
from .shape import MAX_RANK, PerAxis, Shape, at, insert, remove


@fieldwise_init
struct View(ImplicitlyCopyable):
    """Strides count elements, and may be zero or negative."""

    var address: Int
    var element_bytes: Int
    var shape: Shape
    var strides: PerAxis

    @always_inline
    def __init__(out self, address: Int, element_bytes: Int, shape: Shape):
        """Makes a contiguous row-major view."""
        self.address, self.element_bytes = address, element_bytes
        self.shape, self.strides = shape, _row_major_strides(shape)

    @always_inline
    def __init__(out self, address: Int, element_bytes: Int, *, length: Int):
        self.address, self.element_bytes = address, element_bytes
        self.shape, self.strides = Shape(_length=length), {fill = 1}

    @always_inline
    def extent(ref self, axis: Int) -> ref[self.shape._extents] Int:
        return self.shape._at(axis)

    @always_inline
    def stride(ref self, axis: Int) -> ref[self.strides] Int:
        return at(self.strides, axis)

    @no_inline
    def last_stride(self) -> Int:
        """It is 1 if the last axis is never stepped."""
        return self.stride(self.shape.rank - 1) if self.shape[-1] > 1 else 1

    @no_inline
    def is_contiguous(self) -> Bool:
        var dense, matches = 1, True
        for axis in reversed(range(self.shape.rank)):
            matches &= self.extent(axis) == 1 or self.stride(axis) == dense
            dense *= self.extent(axis)
        return matches or dense == 0

    @no_inline
    def is_same(self, other: Self) -> Bool:
        var is_same = (
            self.address == other.address and self.shape == other.shape
        )
        for axis in range(self.shape.rank if is_same else 0):
            is_same &= self.extent(axis) == 1 or self.stride(
                axis
            ) == other.stride(axis)
        return is_same and self.element_bytes == other.element_bytes

    @no_inline
    def insert_axis(mut self, axis: Int, extent: Int, stride: Int) raises:
        self.shape._insert(axis, extent)
        insert(self.strides, axis, stride)

    @no_inline
    def remove_axis(mut self, axis: Int):
        self.shape._remove(axis)
        remove(self.strides, axis)

    @no_inline
    def swap_axes(mut self, a: Int, b: Int):
        self.extent(a), self.extent(b) = self.extent(b), self.extent(a)
        self.stride(a), self.stride(b) = self.stride(b), self.stride(a)

    @no_inline
    def slice(mut self, axis: Int, part: Slice) raises:
        if part.step and part.step.value() == 0:
            raise Error("a slice cannot have a step of 0")
        var start, end, step = part.indices(self.extent(axis))
        self.extent(axis) = len(range(start, end, step))
        if self.extent(axis):
            self.address += start * self.stride(axis) * self.element_bytes
        self.stride(axis) *= step

    @no_inline
    def broadcast(mut self, shape: Shape) -> Bool:
        """Repeats the view to `shape`, or returns False if NumPy would not."""
        var both = shape
        if not both._broadcast(self.shape) or both != shape:
            return False
        var strides, added = PerAxis(fill=0), shape.rank - self.shape.rank
        for axis in range(self.shape.rank):
            if self.extent(axis) != 1:
                at(strides, axis + added) = self.stride(axis)
        self.shape, self.strides = shape, strides
        return True

    @no_inline
    def selected(self, axis: Int, index: Int) raises -> Self:
        var result, chosen = self, self.shape._axis(axis)
        var extent = self.extent(chosen)
        if not -extent <= index < extent:
            raise Error(
                t"axis {axis} of the shape {self.shape} has no index {index}"
            )
        result.address += (
            index % extent * self.stride(chosen) * self.element_bytes
        )
        result.remove_axis(chosen)
        return result

    @no_inline
    def reshaped(self, requested: Shape) raises -> Self:
        """One extent may be -1."""
        var shape, size = requested, self.shape.size()
        # The product is a Float64, which cannot overflow and is exact for any size that exists.
        var known, free, is_valid = Float64(1), -1, True
        for axis in range(shape.rank):
            if shape._at(axis) == -1 and free < 0:
                free = axis
            else:
                is_valid &= shape._at(axis) >= 0
                known *= Float64(shape._at(axis))
        if free >= 0 and known > 0:
            shape._at(free) = Int(Float64(size) / known)
            known *= Float64(shape._at(free))
        elif free >= 0:
            is_valid = False
        if not is_valid or known != Float64(size):
            raise Error(t"cannot reshape {self.shape} to {requested}")
        var result = self
        if not result.reshape(shape):
            raise Error(
                t"cannot reshape {self.shape} to {requested} without a copy,"
                t" because of its strides"
            )
        return result

    @no_inline
    def reshape(mut self, shape: Shape) -> Bool:
        """Takes another shape of the same size, or returns False if that needs a copy.
        """
        var strides = _row_major_strides(shape)
        # From the innermost axis on, each run of old axes that has one stride is cut into new ones.
        var old, run, stride = self.shape.rank, 1, 1
        for axis in reversed(range(shape.rank if shape.size() else 0)):
            var extent = shape._at(axis)
            while run % extent:
                old -= 1
                if run == 1:
                    stride = self.stride(old)
                elif self.extent(old) > 1 and self.stride(old) != stride * run:
                    return False
                run *= self.extent(old)
            at(strides, axis) = stride
            run, stride = run // extent, stride * extent
        self.shape, self.strides = shape, strides
        return True


@no_inline
def _row_major_strides(shape: Shape) -> PerAxis:
    var strides, stride = PerAxis(fill=1), 1
    for axis in reversed(range(shape.rank)):
        at(strides, axis) = stride
        stride *= shape._at(axis)
    return strides


@fieldwise_init
struct ArrayKind(TrivialRegisterPassable):
    """An array type's properties. `bytes` is the element size, and 0 if it takes no memory.

    A `Span` or a `DeviceBuffer` has a length, but no shape of its own.
    """

    var dtype: DType
    var bytes: Int
    var is_writable: Bool
    var has_shape: Bool


trait Viewable:
    """An array in device memory."""

    @staticmethod
    def _rune_kind() -> ArrayKind:
        ...

    def _rune_view(self) -> View:
        ...


__extension DeviceBuffer(Viewable):
    @staticmethod
    def _rune_kind() -> ArrayKind:
        return {Self.dtype, size_of[Self.dtype](), True, False}

    @always_inline
    def _rune_view(self) -> View:
        return {
            Int(self.unsafe_ptr()),
            size_of[Self.dtype](),
            length = len(self),
        }


__extension Span(Viewable):
    @staticmethod
    def _rune_kind() -> ArrayKind:
        comptime assert conforms_to(
            Self.T, Numeric
        ), "an array must hold numbers"
        comptime assert Self.T._rune_width() == 1, "an array must hold scalars"
        return {Self.T._rune_dtype(), size_of[Self.T](), Self.mut, False}

    @always_inline
    def _rune_view(self) -> View:
        return {Int(self.unsafe_ptr()), size_of[Self.T](), length = len(self)}


__extension TileTensor(Viewable):
    @staticmethod
    def _rune_kind() -> ArrayKind:
        return {Self.dtype, size_of[Self.dtype](), Self.mut, True}

    @always_inline
    def _rune_view(self) -> View:
        comptime assert (
            Self.rank == Self.flat_rank <= MAX_RANK
        ), "a TileTensor must have a flat layout of at most 8 axes"
        var view = View(Int(self.ptr), size_of[Self.dtype](), length=1)
        view.shape.rank = Self.rank
        comptime for axis in range(Self.rank):
            view.extent(axis) = Int(self.dim[axis]())
            view.stride(axis) = Int(self.layout.stride[axis]().value())
        return view
