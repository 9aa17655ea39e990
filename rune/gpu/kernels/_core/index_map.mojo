"""From a row-major index into a shape, to the offset of that element in each of several arrays."""

from std.bit import bit_width

from rune.gpu import MAX_RANK, StaticTuple
from rune.gpu._arch.control import no_unroll

from .operands import Operands

comptime Offsets[count: Int] = StaticTuple[Int, count]

# An inner axis is described by these, followed by each array's stride.
comptime _EXTENT = 0
comptime _MULTIPLIER = 1
comptime _MULTIPLIER_32 = 2
comptime _SHIFT = 3
comptime _STRIDES = 4


struct IndexMap[count: Int, max_rank: Int = MAX_RANK](Copyable):
    """The map for `count` arrays. The outermost axis needs no division, so one axis costs least.
    """

    var fits_32_bits: Bool
    """Whether `offsets_32` may be used."""
    var _inner_axes: Int
    var _outermost: Array[Int, Self.count]
    var _inner: Array[Int, (Self.max_rank - 1) * (_STRIDES + Self.count)]

    @always_inline
    def __init__(out self, operands: Operands):
        """The arrays must have one shape, of at least one axis."""
        self._inner_axes = operands[0].shape.rank - 1
        self._outermost = {uninitialized = True}
        self._inner = {uninitialized = True}
        self.fits_32_bits = _fits_32_bits(operands, Self.count)
        _describe_axes(
            operands,
            Self.count,
            self._outermost.unsafe_ptr(),
            self._inner.unsafe_ptr(),
        )

    @always_inline
    def offsets(self, index: Int) -> Offsets[Self.count]:
        return self._offsets(index)

    @always_inline
    def offsets_32(self, index: Int) -> Offsets[Self.count]:
        """It works in 32 bits, with a quarter of the instructions."""
        return self._offsets(Int32(index))

    @always_inline
    def _offsets(self, var index: Scalar, out offsets: Offsets[Self.count]):
        comptime T = type_of(index)
        var sums = StaticTuple[T, Self.count](fill=0)
        comptime if Self.max_rank > 1:
            for axis in range(Int32(self._inner_axes)):
                no_unroll()
                var fields = self._inner.unsafe_ptr().unsafe_offset(
                    axis * Int32(_STRIDES + Self.count)
                )
                var quotient = _divide(index, fields)
                var coordinate = index - quotient * T(
                    fields[unsafe_offset=_EXTENT]
                )
                comptime for i in range(Self.count):
                    sums[i] += coordinate * T(
                        fields[unsafe_offset=_STRIDES + i]
                    )
                index = quotient
        offsets = {fill = 0}
        comptime for i in range(Self.count):
            offsets[i] = Int(sums[i] + index * T(self._outermost[i]))


@always_inline
def _divide(index: Scalar, axis: Pointer[Int, _]) -> type_of(index):
    var shift = axis[unsafe_offset=_SHIFT]
    comptime if index.dtype == .int32:
        var multiplier = UInt32(axis[unsafe_offset=_MULTIPLIER_32])
        var product = UInt64(multiplier) * UInt64(UInt32(2 * index))
        return (UInt32(product >> 32) >> UInt32(shift)).cast[index.dtype]()
    else:
        var multiplier = UInt(axis[unsafe_offset=_MULTIPLIER])
        var product = UInt128(multiplier) * UInt128(UInt(2 * index))
        return (UInt(product >> 64) >> UInt(shift)).cast[index.dtype]()


@no_inline
def _fits_32_bits(operands: Operands, count: Int) -> Bool:
    var largest = operands.length(0)
    for i in range(count):
        var reach = 0
        for axis in range(operands[0].shape.rank):
            reach += operands[0].extent(axis) * abs(operands[i].stride(axis))
        largest = max(largest, reach)
    return largest <= Int(Int32.MAX)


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
        # Granlund and Montgomery's division by multiplication, for numbers below 2^63, or 2^31.
        var extent = max(operands[0].extent(axis), 1)
        var shift = bit_width(extent - 1)
        var multiplier = ((UInt128(1) << UInt128(63 + shift)) - 1) // UInt128(
            extent
        ) + 1
        inner[unsafe_offset=_EXTENT] = extent
        inner[unsafe_offset=_MULTIPLIER] = multiplier.cast[.int]()
        inner[unsafe_offset=_MULTIPLIER_32] = (
            ((multiplier - 1) >> 32) + 1
        ).cast[.int]()
        inner[unsafe_offset=_SHIFT] = shift
        for i in range(count):
            inner[unsafe_offset=_STRIDES + i] = operands[i].stride(axis)
        inner = inner.unsafe_offset(_STRIDES + count)
