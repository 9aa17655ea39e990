"""The extents of an array, and NumPy's rule for broadcasting them."""

from std.sys import is_gpu
from std.utils import StaticTuple

comptime MAX_RANK = 8
"""The maximum number of axes that a `Tensor` has."""

comptime PerAxis = StaticTuple[Int, MAX_RANK]


struct Shape(Equatable, ImplicitlyCopyable, Writable):
    """The extent of each axis of an array. It prints as a Python tuple."""

    var rank: Int
    """The number of axes."""
    var _extents: PerAxis

    @always_inline
    def __init__(out self):
        """Makes the shape of a single number, which has no axes."""
        self.rank, self._extents = 0, {fill = 1}

    @no_inline
    def __init__(out self, *extents: Int) raises:
        """Makes a shape.

        Args:
            extents: The length of each axis.

        Raises:
            If there are more than `MAX_RANK`.
        """
        self = {}
        for extent in extents:
            self._insert(self.rank, extent)

    @doc_hidden
    @always_inline
    def __init__(out self, *, _length: Int):
        self = {}
        self.rank, self._extents[0] = 1, _length

    @always_inline
    def __getitem__(self, axis: Int) -> Int:
        """Returns an axis's extent.

        Args:
            axis: The axis. A negative one counts from the end.

        Returns:
            The extent, or 1 for an axis that the shape lacks, as in broadcasting.
        """
        return of_axis(self._extents, self.rank, axis, otherwise=1)

    @always_inline
    def size(self) -> Int:
        """Counts the elements.

        Returns:
            The product of the extents.
        """
        comptime if not is_gpu():
            return self._size_on_host()
        var size = 1
        comptime for axis in range(MAX_RANK):
            size *= self[axis]
        return size

    @no_inline
    def _size_on_host(self) -> Int:
        var size = 1
        for axis in range(self.rank):
            size *= self._at(axis)
        return size

    @doc_hidden
    @no_inline
    def __eq__(self, other: Self) -> Bool:
        var is_same = self.rank == other.rank
        for axis in range(self.rank):
            is_same &= self._at(axis) == other._at(axis)
        return is_same

    @doc_hidden
    @no_inline
    def write_to(self, mut writer: Some[Writer]):
        writer.write("(")
        for axis in range(self.rank):
            writer.write(", " if axis else "", self._at(axis))
        writer.write(",)" if self.rank == 1 else ")")

    @always_inline
    def _at(ref self, axis: Int) -> ref[self._extents] Int:
        return at(self._extents, axis)

    @no_inline
    def _axis(self, axis: Int, *, spare: Int = 0) raises -> Int:
        """Returns `axis` counted from the start, among this shape's axes and `spare` more.
        """
        var rank = self.rank + spare
        if not -rank <= axis < rank:
            raise Error(t"the shape {self} has no axis {axis}")
        return axis + rank if axis < 0 else axis

    @no_inline
    def _insert(mut self, axis: Int, extent: Int) raises:
        if self.rank == MAX_RANK:
            raise Error(t"a shape has at most {MAX_RANK} axes")
        insert(self._extents, axis, extent)
        self.rank += 1

    def _remove(mut self, axis: Int):
        remove(self._extents, axis)
        self.rank -= 1

    @no_inline
    def _broadcast(mut self, other: Self) -> Bool:
        """Grows to the shape that both broadcast to, or returns False if there is none.
        """
        var both = self if self.rank >= other.rank else other
        for axis in range(-both.rank, 0):
            var a, b = self[axis], other[axis]
            if a != b and a != 1 and b != 1:
                return False
            both._at(both.rank + axis) = b if a == 1 else a
        self = both
        return True


@always_inline
def at(ref values: PerAxis, axis: Int) -> ref[values] Int:
    """Indexes in place. `values[axis]` would first copy them all to the stack.
    """
    return Pointer(to=values).unsafe_bitcast[Int]()[unsafe_offset=axis]


@always_inline
def of_axis(values: PerAxis, rank: Int, axis: Int, *, otherwise: Int) -> Int:
    """On the GPU it selects, since a computed index would put `values` in local memory.
    """
    var index = axis + rank if axis < 0 else axis
    var exists = UInt(index) < UInt(rank)
    comptime if not is_gpu():
        return at(values, index) if exists else otherwise
    var value = otherwise
    comptime for i in range(MAX_RANK):
        value = values[i] if exists and index == i else value
    return value


@no_inline
def insert(mut values: PerAxis, axis: Int, value: Int):
    for i in reversed(range(axis + 1, MAX_RANK)):
        at(values, i) = at(values, i - 1)
    at(values, axis) = value


@no_inline
def remove(mut values: PerAxis, axis: Int):
    for i in range(axis, MAX_RANK - 1):
        at(values, i) = at(values, i + 1)
