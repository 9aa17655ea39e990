"""Checking a call's values one by one. Nothing here depends on a type, so it is compiled once.

The first mismatch is recorded. Reading continues with harmless values after it,
and `accepts` then returns False.
"""

from std.memory import bitcast

from .convention import *
from .foreign import Text, at

# An empty array may have no address, and a Mojo pointer cannot be null.
comptime _DANGLING = 256
# No memory is this large. CuPy's DLPack gives a negative stride as an even larger positive one.
comptime MAX_AXIS = 2**48


struct Reader:
    """`device` is the ordinal of the arrays read so far, or -1. `position` is the next value's index.
    """

    var values: Int
    var count: Int
    var position: Int
    var device: Int
    var refused_at: Int
    var reason: StaticString

    def __init__(out self, values: Int, count: Int):
        self.values, self.count, self.position = values, count, 0
        self.device, self.refused_at, self.reason = -1, -1, ""

    def accepts(mut self) -> Bool:
        if self.position < self.count:
            self.position += 1
            self.refuse("is one too many")
        return self.refused_at < 0

    def refuse(mut self, reason: StaticString):
        if self.refused_at < 0:
            self.refused_at, self.reason = self.position, reason

    def explain(self, mut message: Text):
        message.add("argument ")
        message.add_number(self.refused_at)
        message.add(" ")
        message.add(self.reason)

    def next_is(self, type: Int32) -> Bool:
        return self.position < self.count and self._peek().type == type

    def skip_none(mut self) -> Bool:
        """Consumes the next value if it is None."""
        var is_none = self.next_is(RUNE_NONE)
        self.position += Int(is_none)
        return is_none

    @no_inline
    def integer(mut self, lowest: Int, highest: UInt64) -> Int:
        """Returns the bits of an integer in that range."""
        var given = self._next()
        var is_signed = given.type == RUNE_INT or given.type == RUNE_BOOL
        if not is_signed and given.type != RUNE_UNSIGNED:
            self.refuse("is not an integer")
        elif (
            given.value < lowest if is_signed
            and given.value < 0 else UInt64(given.value) > highest
        ):
            self.refuse("is out of range")
        return given.value

    @no_inline
    def real(mut self, highest: Float64) -> Float64:
        var given = self._next()
        var value = Float64(given.value)
        if given.type == RUNE_FLOAT:
            value = bitcast[.float64](Int64(given.value))
        elif given.type != RUNE_INT and given.type != RUNE_BOOL:
            self.refuse("is not a number")
        if highest < abs(value) <= Float64.MAX_FINITE:
            self.refuse("is out of range")
        return value

    @no_inline
    def array(mut self, dtype: UInt32, rank: Int) -> RuneTensor:
        """Returns an array of that rank, or of any if it is -1. `data` is its first element.
        """
        var given = self._next()
        var array = RuneTensor(_DANGLING, 0, 0, 0, 0, 0, 0, 0)
        if given.type == RUNE_TENSOR_OBJECT:
            given.value += RUNE_OBJECT_HEADER_BYTES
        elif given.type != RUNE_TENSOR:
            self.refuse("is not an array")
            return array
        array = at[RuneTensor](given.value)[]
        array.data += Int(array.byte_offset)
        if array.dtype != dtype:
            self.refuse("has another dtype")
        elif rank >= 0 and Int(array.rank) != rank:
            self.refuse("has another number of dimensions")
        elif not (
            array.device_type == RUNE_CUDA
            or array.device_type == RUNE_CUDA_MANAGED
        ):
            self.refuse("is not on an NVIDIA GPU")
        elif self.device >= 0 and self.device != Int(array.device):
            self.refuse("is on another GPU than those before it")
        elif array.data & Int((dtype >> 11 & 31) - 1):
            self.refuse("is not aligned to its elements")
        elif not array.data and _length(array):
            self.refuse("has no memory")
        self.device = Int(array.device)
        array.data = array.data or _DANGLING
        return array

    @no_inline
    def dense_length(mut self, array: RuneTensor) -> Int:
        """Returns the elements of an array that must be dense and row-major."""
        for axis in range(Int(array.rank)):
            var dense = _length(array, axis + 1)
            _ = self.stride(array, axis, dense, dense)
        return _length(array)

    @no_inline
    def extent(
        mut self, array: RuneTensor, axis: Int, lowest: Int, highest: Int
    ) -> Int:
        if self.refused_at >= 0:
            return 0
        var extent = at[Int](array.shape)[unsafe_offset=axis]
        if not lowest <= extent <= highest:
            self.refuse("has another shape")
        return extent

    @no_inline
    def stride(
        mut self, array: RuneTensor, axis: Int, lowest: Int, highest: Int
    ) -> Int:
        if self.refused_at >= 0:
            return 0
        var stride = at[Int](array.strides)[
            unsafe_offset=axis
        ] if array.strides else _length(array, axis + 1)
        if lowest <= stride <= highest:
            return stride
        # Along an axis that is never stepped, libraries report any stride they like.
        if at[Int](array.shape)[unsafe_offset=axis] > 1 and _length(array):
            self.refuse("has strides that its type does not allow")
        return 0

    def _peek(self) -> RuneAny:
        return at[RuneAny](self.values)[unsafe_offset=self.position]

    def _next(mut self) -> RuneAny:
        var is_missing = self.position >= self.count
        var given = RuneAny(RUNE_NONE, 0, 0) if is_missing else self._peek()
        self.position += 1
        if is_missing:
            self.refuse("is missing")
        return given


def _length(array: RuneTensor, var axis: Int = 0) -> Int:
    """Returns the product of the extents from `axis` on."""
    var length = 1
    while axis < Int(array.rank):
        length *= at[Int](array.shape)[unsafe_offset=axis]
        axis += 1
    return length
