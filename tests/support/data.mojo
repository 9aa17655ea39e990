"""Seeded inputs, outputs that reveal missed and stray writes, and comparison."""

from std.sys.defines import is_defined

from rune.gpu import (
    DeviceBuffer,
    DeviceContext,
    device_to_host,
    host_to_device,
    size_of,
)

# racecheck follows about a million accesses to shared memory in a second.
comptime SANITIZED = is_defined["SANITIZED"]()
comptime GUARD = 64


struct Random:
    """SplitMix64, so that the data is the same under every Mojo release."""

    var state: UInt64

    def __init__(out self, seed: UInt64):
        self.state = seed

    def next(mut self) -> UInt64:
        self.state += 0x9E3779B97F4A7C15
        var bits = self.state
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
        return bits ^ (bits >> 31)

    def below(mut self, end: Int) -> Int:
        return Int(self.next() % UInt64(end))

    def lengths(mut self, most: Int, count: Int) -> List[Int]:
        """Returns 0, 1, `most`, and `count` lengths spread over every scale between.
        """
        var lengths: List[Int] = [0, 1, most]
        for i in range(count):
            var scale = (Float64(i) + Float64(self.below(100)) / 100) / Float64(
                count
            )
            lengths.append(Int(Float64(most) ** scale) + 1)
        return lengths^

    def offset(mut self) -> Int:
        """Returns 0 half of the time, so that arrays are often aligned alike.
        """
        return self.below(2) * self.below(17)

    def values[dtype: DType](mut self, length: Int) -> List[Scalar[dtype]]:
        """Returns floats in [-1, 1), or integers of up to 30 bits and a sign.
        """
        var values = List[Scalar[dtype]](capacity=length)
        for _ in range(length):
            var bits = self.next().cast[.int64]()
            comptime if dtype.is_floating_point():
                values.append((Float64(bits >> 11) / 2.0**52).cast[dtype]())
            else:
                values.append((bits >> 33).cast[dtype]())
        return values^


def sentinel[dtype: DType]() -> Scalar[dtype]:
    """Returns a value that no test expects as a result."""
    comptime if dtype.is_floating_point():
        return -24576
    else:
        return Int64(0x5A5A5A5A5A5A5A5B).cast[dtype]()


struct Guarded[dtype: DType]:
    """A device buffer with sentinels in it and on both sides of it."""

    var whole: DeviceBuffer[Self.dtype]
    var start: Int
    var buffer: DeviceBuffer[Self.dtype]

    def __init__(
        out self, ctx: DeviceContext, length: Int, offset: Int = 0
    ) raises:
        """Allocates `length` elements, `offset` past an aligned address."""
        self.start = GUARD + offset
        self.whole = ctx.enqueue_create_buffer[Self.dtype](
            self.start + length + GUARD
        )
        comptime if size_of[Self.dtype]() <= 8:
            self.whole.enqueue_fill(sentinel[Self.dtype]())
        else:
            var all = List(length=len(self.whole), fill=sentinel[Self.dtype]())
            host_to_device(ctx, self.whole, all)
        self.buffer = self.whole.create_sub_buffer[Self.dtype](
            self.start, length
        )

    def __init__(
        out self,
        ctx: DeviceContext,
        values: List[Scalar[Self.dtype]],
        offset: Int = 0,
    ) raises:
        """Holds `values`, `offset` elements past an aligned address."""
        self = Self(ctx, len(values), offset)
        host_to_device(ctx, self.buffer, values)

    def read(self, ctx: DeviceContext) raises -> List[Scalar[Self.dtype]]:
        """Returns the contents, and raises if anything wrote beside them."""
        var whole = device_to_host(ctx, self.whole)
        var end = self.start + len(self.buffer)
        for i in range(len(whole)):
            if (i < self.start or i >= end) and whole[i] != sentinel[
                Self.dtype
            ]():
                raise Error(t"stray write at index {i - self.start}")
        return List(whole[self.start : end])


def flush[
    dtype: DType
](
    ctx: DeviceContext, values: List[Scalar[dtype]], offset: Int
) raises -> DeviceBuffer[dtype]:
    """Returns an input that ends with its allocation, so memcheck sees any read past it.
    """
    var whole = ctx.enqueue_create_buffer[dtype](offset + len(values))
    var buffer = whole.create_sub_buffer[dtype](offset, len(values))
    host_to_device(ctx, buffer, values)
    return buffer


def assert_same[
    dtype: DType
](what: StringSpan, got: List[Scalar[dtype]], want: List[Scalar[dtype]]) raises:
    """Raises unless every bit is the same."""
    if len(got) != len(want):
        raise Error(t"{what}: got {len(got)} elements, expected {len(want)}")
    var got_bytes = got.unsafe_ptr().unsafe_bitcast[UInt8]()
    var want_bytes = want.unsafe_ptr().unsafe_bitcast[UInt8]()
    for byte in range(len(got) * size_of[dtype]()):
        if got_bytes[unsafe_offset=byte] != want_bytes[unsafe_offset=byte]:
            var i = byte // size_of[dtype]()
            raise Error(
                t"{what}: element {i} of {len(got)} is {got[i]}, expected"
                t" {want[i]}"
            )


def assert_close(
    what: StringSpan, index: Int, got: Scalar, want: Float64, tolerance: Float64
) raises:
    """Raises unless `got` is within `tolerance` of `want`. NaN never is."""
    if not abs(got.cast[.float64]() - want) <= tolerance:
        raise Error(t"{what}: element {index} is {got}, expected {want}")
