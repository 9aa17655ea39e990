"""From a row-major index into a shape, to the offset of that element in each of several arrays."""

from std.bit import bit_width

from rune.gpu import MAX_RANK, StaticTuple
from rune.gpu._arch.control import no_unroll

from .operands import Operands

comptime Offsets[count: Int] = StaticTuple[Int, count]

# An inner axis is described by these, followed by each array's stride.
comptime _EXTENT = 0
comptime _MULTIPLIER = 1
comptime _SHIFT = 2
comptime _STRIDES = 3


struct IndexMap[count: Int, max_rank: Int = MAX_RANK](Copyable):
    """The map for `count` arrays. The outermost axis needs no division, so one axis costs least.
    """

    var _inner_axes: Int
    var _outermost: Array[Int, Self.count]
    var _inner: Array[Int, (Self.max_rank - 1) * (_STRIDES + Self.count)]

    @always_inline
    def __init__(out self, operands: Operands):
        """The arrays must have one shape, of at least one axis."""
        self._inner_axes = operands[0].shape.rank - 1
        self._outermost = {uninitialized = True}
        self._inner = {uninitialized = True}
        _describe_axes(
            operands,
            Self.count,
            self._outermost.unsafe_ptr(),
            self._inner.unsafe_ptr(),
        )

    @always_inline
    def offsets(self, var index: Int) -> Offsets[Self.count]:
        var offsets = Offsets[Self.count](fill=0)
        comptime if Self.max_rank > 1:
            for axis in range(Int32(self._inner_axes)):
                no_unroll()
                var fields = self._inner.unsafe_ptr().unsafe_offset(
                    axis * Int32(_STRIDES + Self.count)
                )
                var product = UInt128(
                    UInt(fields[unsafe_offset=_MULTIPLIER])
                ) * UInt128(UInt(2 * index))
                var quotient = Int(
                    UInt(product >> 64) >> UInt(fields[unsafe_offset=_SHIFT])
                )
                var coordinate = (
                    index - quotient * fields[unsafe_offset=_EXTENT]
                )
                comptime for i in range(Self.count):
                    offsets[i] += (
                        coordinate * fields[unsafe_offset=_STRIDES + i]
                    )
                index = quotient
        comptime for i in range(Self.count):
            offsets[i] += index * self._outermost[i]
        return offsets


@no_inline
def _describe_axes(
    operands: Operands,
    count: Int,
    outermost: Pointer[mut=True, Int, _],
    var inner: Pointer[mut=True, Int, _],
):
    for i in range(count):
        outermost[unsafe_offset=i] = operands[i].stride(0)
    for axis in reversed(range(1, operands[0].shape.rank)):
        # Granlund and Montgomery's division by multiplication, for numbers below 2^63.
        var extent = max(operands[0].extent(axis), 1)
        var shift = bit_width(extent - 1)
        var multiplier = ((UInt128(1) << UInt128(63 + shift)) - 1) // UInt128(
            extent
        ) + 1
        inner[unsafe_offset=_EXTENT] = extent
        inner[unsafe_offset=_MULTIPLIER] = multiplier.cast[.int]()
        inner[unsafe_offset=_SHIFT] = shift
        for i in range(count):
            inner[unsafe_offset=_STRIDES + i] = operands[i].stride(axis)
        inner = inner.unsafe_offset(_STRIDES + count)
