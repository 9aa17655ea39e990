"""A building block's array arguments at run time, outputs first, and their checks."""

from rune.gpu import Shape
from rune.gpu._overlap import may_overlap, may_self_overlap
from rune.gpu._view import View

from .signature import MAX_OPERANDS, kind_of, view_of


struct Operands(Copyable):
    """Each error starts with `name`. A flat array is a `Span`, a `DeviceBuffer` or `Indices`.
    """

    var name: StaticString
    var outputs: Int
    var count: Int
    var _flat: Int
    """A mask of the arrays that have no shape of their own."""
    # `StridedVectors` adds one.
    var _views: Array[View, MAX_OPERANDS + 1]

    @always_inline
    def __init__[
        *Arrays: AnyType
    ](out self, name: StaticString, outputs: Int, *arrays: *Arrays):
        self.name, self.outputs, self.count = name, outputs, 0
        self._flat = 0
        self._views = {uninitialized = True}
        comptime for i in range(len(Arrays)):
            comptime is_flat = not kind_of[Arrays[i]]().has_shape
            self.append(view_of(arrays[i]))
            self._flat |= Int(is_flat) << i

    @always_inline
    def __getitem__(ref self, i: Int) -> ref[self._views] View:
        return self._views.unsafe_ptr()[unsafe_offset=i]

    @always_inline
    def append(mut self, view: View):
        self._views.unsafe_ptr().unsafe_offset(self.count).unsafe_write(view)
        self.count += 1

    @always_inline
    def length(self, i: Int) -> Int:
        return self[i].shape.size()

    @always_inline
    def is_flat(self, i: Int) -> Bool:
        return self._flat >> i & 1 != 0

    @always_inline
    def input_mask(self) -> Int:
        return (1 << self.count) - (1 << self.outputs)

    @no_inline
    def drop_outputs(mut self, first: Int):
        """Removes the outputs from `first` on."""
        var dropped = self.outputs - first
        for i in range(self.outputs, self.count):
            self[i - dropped] = self[i]
        var kept = self._flat & (1 << first) - 1
        self._flat = kept | self._flat >> self.outputs << first
        self.outputs, self.count = first, self.count - dropped

    @always_inline
    def match[has_shapes: Bool](mut self, first: Int = 0) raises:
        """Gives the arrays from `first` on one shape. Only a call that `has_shapes` broadcasts.
        """
        comptime if has_shapes:
            var arrays = (1 << self.count) - (1 << first)
            self.broadcast(arrays, self.common_shape(arrays))
        else:
            var length = self.length(self.outputs)
            self.require_length(self.outputs, self.count, length)
            self.require_length(first, self.outputs, length)

    @no_inline
    def common_shape(self, arrays: Int) raises -> Shape:
        """Broadcasts the shapes of the arrays in a mask.

        A flat array counts as a vector, unless it is as long as the others together.
        """
        var shape, shaped_size = Shape(), -1
        for group in [arrays & ~self._flat, arrays & self._flat]:
            for i in range(self.count):
                if group >> i & 1 and not (
                    self.is_flat(i) and self.length(i) == shaped_size
                ):
                    if not shape._broadcast(self[i].shape):
                        raise self._mismatch(i, arrays, shape)
            if group:
                shaped_size = shape.size()
        return shape

    @no_inline
    def broadcast(mut self, arrays: Int, shape: Shape) raises:
        for i in range(self.count):
            if arrays >> i & 1:
                self.broadcast_one(i, shape)

    @no_inline
    def broadcast_one(mut self, i: Int, shape: Shape) raises:
        """Gives an array `shape`. An input may be repeated for that, and an output may not.
        """
        var own, length = self[i].shape, self.length(i)
        if length < 0:
            self.require_length(i, i + 1, length)
        if own == shape:
            return
        var is_whole = length == shape.size()
        if is_whole and self.is_flat(i):
            self[i] = View(self[i].address, self[i].element_bytes, shape)
        elif not ((is_whole or i >= self.outputs) and self[i].broadcast(shape)):
            raise Error(
                t"{self.name}: {self.describe(i)} has shape {own}, and must"
                t" {'have' if i < self.outputs else 'broadcast to'} {shape}"
            )

    def _mismatch(self, i: Int, arrays: Int, shape: Shape) -> Error:
        var message = String(
            t"{self.name}: {self.describe(i)} has shape {self[i].shape}, which"
            t" does not broadcast with "
        )
        for other in range(self.count):
            var both = self[other].shape
            if arrays >> other & 1 and not self.is_flat(other):
                if not both._broadcast(self[i].shape):
                    return Error(
                        message, self.describe(other), "'s ", self[other].shape
                    )
        return Error(message, shape)

    @no_inline
    def require_length(self, first: Int, end: Int, length: Int) raises:
        """Requires the arrays from `first` up to `end` to have `length` elements.
        """
        for i in range(first, end):
            if self.length(i) != length or length < 0:
                raise Error(
                    t"{self.name}: {self.describe(i)} has"
                    t" {self.length(i)} elements, and must have"
                    t" {max(length, 0)}"
                )

    @no_inline
    def rows_in(self, length: Int, columns: Int) raises -> Int:
        if columns < 0 or (length % columns if columns else length):
            raise Error(
                t"{self.name}: {length} elements are not whole rows of"
                t" {columns}"
            )
        return length // columns if columns else 0

    def require_representable[dtype: DType](self, number: Int) raises:
        """Requires the first output's dtype to represent `number`, an index or a count.
        """
        comptime assert (
            dtype.is_integral()
        ), "an index or a count needs an array of integers"
        if number > 0 and Int(number.cast[dtype]()) != number:
            raise Error(
                t"{self.name}: output 1 is {dtype}, which cannot hold {number}"
            )

    @no_inline
    def require_no_overlap(self, *, allow_in_place: Bool) raises:
        for i in range(self.outputs):
            self.require_no_overlap(i, allow_in_place=allow_in_place)

    @no_inline
    def require_no_overlap(self, i: Int, *, allow_in_place: Bool) raises:
        """Raises if output `i` overlaps itself or a later array.

        With `allow_in_place`, it may be exactly the same view as an input.
        """
        if not self.is_flat(i) and may_self_overlap(self[i]):
            raise Error(
                t"{self.name}: the strides of {self.describe(i)} make its"
                t" elements overlap"
            )
        for j in range(i + 1, self.count):
            if may_overlap(self[i], self[j]) and not (
                allow_in_place
                and j >= self.outputs
                and self[i].is_same(self[j])
            ):
                raise Error(
                    t"{self.name}: {self.describe(i)} overlaps"
                    t" {self.describe(j)}"
                )

    def is_in_place(self) -> Bool:
        """Call it after `require_no_overlap`."""
        for i in range(self.outputs):
            for j in range(self.outputs, self.count):
                if self[i].address == self[j].address:
                    return True
        return False

    @no_inline
    def describe(self, i: Int) -> String:
        if i < self.outputs:
            return String(t"output {i + 1}")
        return String(t"input {i - self.outputs + 1}")
