"""`Tensor`, the array type of ops, building blocks and `matmul`."""

from layout import TileTensor
from max.gpu.host import DeviceBuffer
from std.atomic import Atomic, Ordering
from std.builtin.device_passable import DevicePassable, DeviceTypeEncoder
from std.sys import is_gpu, size_of

from ._failure import fail
from ._view import ArrayKind, View, Viewable
from .shape import MAX_RANK, PerAxis, Shape, at, of_axis

comptime In[dtype: DType] = Tensor[dtype, ImmutAnyOrigin]
"""A `Tensor` that an op only reads.

Parameters:
    dtype: The element type.
"""

comptime Out[dtype: DType] = Tensor[dtype, MutAnyOrigin]
"""A `Tensor` that an op may write.

Parameters:
    dtype: The element type.
"""

comptime InField[dtype: DType] = Tensor[dtype, ImmUntrackedOrigin]
"""An `In` as a struct's field, where Mojo does not allow `In`. It keeps no buffer alive.

Parameters:
    dtype: The element type.
"""

comptime OutField[dtype: DType] = Tensor[dtype, MutUntrackedOrigin]
"""An `Out` as a struct's field.

Parameters:
    dtype: The element type.
"""


struct Tensor[mut: Bool, //, dtype: DType, origin: Origin[mut=mut]](
    DevicePassable, ImplicitlyCopyable, Viewable
):
    """A view of device memory, whose shape and strides are known at run time.

    It owns no memory, but the buffers of its scope live until its last use. A `DeviceBuffer`, a
    `Span` and a `TileTensor` convert to it implicitly. Views are made on the host, and copy
    nothing. Elements are accessed on the GPU, where an index out of range fails the launch.

    Parameters:
        mut: Whether it may be written.
        dtype: The element type.
        origin: `MutAnyOrigin` or `ImmutAnyOrigin`, as in `Out` and `In`.
    """

    var shape: Shape
    """The extent of each axis."""
    var _strides: PerAxis
    var _address: Int

    comptime _Writable = Tensor[Self.dtype, MutAnyOrigin]
    comptime _Readable = Tensor[Self.dtype, ImmutAnyOrigin]

    @doc_hidden
    @always_inline
    def __init__(out self, *, _view: View):
        self.shape, self._strides = _view.shape, _view.strides
        self._address = _view.address

    @implicit
    @always_inline
    def __init__(out self: Self._Writable, buffer: DeviceBuffer[Self.dtype]):
        """Views a buffer as a vector. `reshape` gives it another shape.

        Args:
            buffer: The buffer.
        """
        self = {_view = buffer._rune_view()}

    @implicit
    @always_inline
    def __init__(
        out self: Self._Writable,
        span: Span[mut=True, Scalar[Self.dtype], _],
    ):
        """Views a span of device memory as a vector.

        Args:
            span: The span.
        """
        self = {_view = span._rune_view()}

    @implicit
    @always_inline
    def __init__(
        out self: Self._Writable,
        tensor: TileTensor[mut=True, Self.dtype, ...],
    ):
        """Views a `TileTensor` in device memory.

        Args:
            tensor: The tensor, with a flat layout.
        """
        self = {_view = tensor._rune_view()}

    # These convert to `In`. The variadic makes them the overloads of last resort.

    @doc_hidden
    @implicit
    @always_inline
    def __init__(
        out self: Self._Readable, array: Self._Writable, *unused: Bool
    ):
        self = {_view = array._rune_view()}

    @doc_hidden
    @implicit
    @always_inline
    def __init__(
        out self: Self._Readable, array: DeviceBuffer[Self.dtype], *unused: Bool
    ):
        self = {_view = array._rune_view()}

    @doc_hidden
    @implicit
    @always_inline
    def __init__(
        out self: Self._Readable,
        array: Span[Scalar[Self.dtype], _],
        *unused: Bool,
    ):
        self = {_view = array._rune_view()}

    @doc_hidden
    @implicit
    @always_inline
    def __init__(
        out self: Self._Readable,
        array: TileTensor[Self.dtype, ...],
        *unused: Bool,
    ):
        self = {_view = array._rune_view()}

    # This converts to `InField` and `OutField`.

    @doc_hidden
    @implicit
    @always_inline
    def __init__(
        out self, tensor: Tensor[Self.dtype, _]
    ) where tensor.mut or not Self.mut:
        self = {_view = tensor._rune_view()}

    @always_inline
    def size(self) -> Int:
        """Counts the elements.

        Returns:
            The product of the extents.
        """
        return self.shape.size()

    @always_inline
    def stride(self, axis: Int) -> Int:
        """Returns the distance between neighbours along an axis.

        Args:
            axis: The axis. A negative one counts from the end.

        Returns:
            The distance in elements, or 0 for an axis that the tensor lacks.
        """
        return of_axis(self._strides, self.shape.rank, axis, otherwise=0)

    def is_contiguous(self) -> Bool:
        """Tells whether the elements are adjacent, in row-major order.

        Returns:
            Whether they are.
        """
        return self._rune_view().is_contiguous()

    @always_inline
    def unsafe_ptr(self) -> Pointer[Scalar[Self.dtype], Self.origin]:
        """Returns the address of the first element, for a kernel that applies the strides itself.

        Returns:
            The pointer.
        """
        return {unsafe_from_address = self._address}

    def reshape(self, *extents: Int) raises -> Self:
        """Views the elements in another shape, in row-major order.

        Args:
            extents: The new extents. One may be -1, which stands for the rest.

        Returns:
            The view.

        Raises:
            If the size differs, or the strides would need a copy.
        """
        return self.reshape(Shape(*extents))

    def reshape(self, shape: Shape) raises -> Self:
        """Views the elements in a `Shape`, such as another tensor's."""
        return {_view = self._rune_view().reshaped(shape)}

    def transpose(self, a: Int = -2, b: Int = -1) raises -> Self:
        """Swaps two axes, which by default are the last two.

        Args:
            a: An axis.
            b: Another.

        Returns:
            The view.

        Raises:
            If the tensor lacks either.
        """
        var view = self._rune_view()
        view.swap_axes(self.shape._axis(a), self.shape._axis(b))
        return {_view = view}

    def slice(
        self, axis: Int, start: Int, end: Int = Int.MAX, step: Int = 1
    ) raises -> Self:
        """Takes `start:end:step` along one axis, as Python does.

        Args:
            axis: The axis.
            start: The first index.
            end: The index to stop before.
            step: The distance between the indices.

        Returns:
            The view.

        Raises:
            If the tensor lacks the axis, or `step` is 0.
        """
        var view = self._rune_view()
        view.slice(self.shape._axis(axis), Slice(start, end, step))
        return {_view = view}

    def __getitem__(self, *slices: Slice) raises -> Self:
        """Slices the first axes, as in `x[1:-1, ::2]`.

        Args:
            slices: One for each axis, from the first on.

        Returns:
            The view.

        Raises:
            If there are more slices than axes, or a step is 0.
        """
        var view = self._rune_view()
        for axis in range(len(slices)):
            view.slice(self.shape._axis(axis), slices[axis])
        return {_view = view}

    def select(self, axis: Int, index: Int) raises -> Self:
        """Takes one index along an axis, and drops that axis.

        Args:
            axis: The axis.
            index: The index. A negative one counts from the end.

        Returns:
            The view.

        Raises:
            If the axis or the index is out of range.
        """
        return {_view = self._rune_view().selected(axis, index)}

    def unsqueeze(self, axis: Int) raises -> Self:
        """Adds an axis of extent 1.

        Args:
            axis: Its place in the result, so -1 makes it the last.

        Returns:
            The view.

        Raises:
            If the place is out of range.
        """
        var view = self._rune_view()
        view.insert_axis(self.shape._axis(axis, spare=1), 1, 0)
        return {_view = view}

    def broadcast_to(self, shape: Shape) raises -> Self._Readable:
        """Repeats the tensor to a shape, as NumPy does.

        Args:
            shape: The shape.

        Returns:
            A read-only view.

        Raises:
            If the shapes do not broadcast.
        """
        var view = self._rune_view()
        if not view.broadcast(shape):
            raise Error(t"the shape {self.shape} does not broadcast to {shape}")
        return {_view = view}

    @always_inline
    def __getitem__[*Ts: Indexer](self, *indices: *Ts) -> Scalar[Self.dtype]:
        """Loads an element on the GPU, which is a gather.

        Parameters:
            Ts: The indices' types, which may be any integers.

        Args:
            indices: One for each axis. A negative one is out of range.

        Returns:
            The element.
        """
        return self._element(*indices)[]

    @always_inline
    def get[
        *Ts: Indexer
    ](self, *indices: *Ts, default: Scalar[Self.dtype]) -> Scalar[Self.dtype]:
        """Loads an element on the GPU, or gives a default for one out of range.

        Parameters:
            Ts: The indices' types.

        Args:
            indices: One for each axis.
            default: The value beyond the tensor's edges.

        Returns:
            The element, or `default`.
        """
        self._require_rank(len(Ts))
        var element, is_inside = self._locate(*indices)
        return element[] if is_inside else default

    @always_inline
    def __setitem__[
        *Ts: Indexer
    ](self, *indices: *Ts, value: Scalar[Self.dtype]):
        """Stores an element on the GPU, which is a scatter.

        Parameters:
            Ts: The indices' types.

        Args:
            indices: One for each axis.
            value: The value. Of several that are stored to one element, any may stay.
        """
        comptime assert Self.mut, "an In is read-only; declare it as an Out"
        self._element(*indices)[] = value

    @always_inline
    def atomic_add[
        *Ts: Indexer
    ](self, *indices: *Ts, value: Scalar[Self.dtype]):
        """Adds to an element on the GPU, which is a scatter-add.

        Floats round in whatever order the threads arrive. `sum_segments` is reproducible.

        Parameters:
            Ts: The indices' types.

        Args:
            indices: One for each axis.
            value: What to add.
        """
        comptime assert Self.mut, "an In is read-only; declare it as an Out"
        _ = Atomic[Scalar[Self.dtype], scope="device"].fetch_add[
            ordering=Ordering.RELAXED
        ](self._element(*indices), value)

    comptime _Element = Pointer[
        Scalar[Self.dtype], MutUntrackedOrigin, address_space=.GLOBAL
    ]

    @always_inline
    def _element[*Ts: Indexer](self, *indices: *Ts) -> Self._Element:
        self._require_rank(len(Ts))
        var element, is_inside = self._locate(*indices)
        if not is_inside:
            fail["an index is out of its tensor's range"]()
        return element

    @always_inline
    def _require_rank(self, rank: Int):
        if self.shape.rank != rank:
            fail["a tensor needs one index for each of its axes"]()

    @always_inline
    def _locate[
        *Ts: Indexer
    ](self, *indices: *Ts) -> Tuple[Self._Element, Bool]:
        """Returns where the first axes' indices lead, and whether they are in range.
        """
        comptime assert is_gpu(), (
            "a Tensor's elements are on the GPU. Index it in a kernel or a"
            " building block's function, or copy its buffer with device_to_host"
        )
        comptime assert len(Ts) <= MAX_RANK, "a Tensor has at most 8 axes"
        var offset, is_inside = 0, True
        comptime for axis in range(len(Ts)):
            var i = index(indices[axis])
            is_inside &= UInt(i) < UInt(self.shape._at(axis))
            offset += i * at(self._strides, axis)
        var first = Self._Element(unsafe_from_address=self._address)
        return first.unsafe_offset(offset), is_inside

    @staticmethod
    def _rune_kind() -> ArrayKind:
        return {Self.dtype, size_of[Self.dtype](), Self.mut, True}

    @always_inline
    def _rune_view(self) -> View:
        return {self._address, size_of[Self.dtype](), self.shape, self._strides}

    @doc_hidden
    comptime device_type: AnyType = Self

    @staticmethod
    def _is_convertible_to_device_type[T: AnyType]() -> Bool:
        return T == Self or T == Self._Readable

    def _to_device_type(
        self, mut encoder: Some[DeviceTypeEncoder], target: MutOpaquePointer[_]
    ):
        encoder.encode(self, target)

    @doc_hidden
    @staticmethod
    def get_type_name() -> String:
        return String("Out[" if Self.mut else "In[", Self.dtype, "]")
