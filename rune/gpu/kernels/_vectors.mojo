"""Splitting a buffer into 16-byte vectors, the widest access a thread has."""

from rune.gpu import DeviceBuffer, size_of

comptime VECTOR_BYTES = 16
comptime vector_width[dtype: DType] = VECTOR_BYTES // size_of[dtype]()

comptime Input[dtype: DType] = Pointer[Scalar[dtype], ImmutAnyOrigin]
comptime Output[dtype: DType] = Pointer[Scalar[dtype], MutAnyOrigin]


def misalignment(buffer: DeviceBuffer) -> Int:
    """Returns how many bytes past a vector boundary `buffer` starts."""
    return Int(buffer.unsafe_ptr()) % VECTOR_BYTES


@fieldwise_init
struct VectorSplit[dtype: DType](TrivialRegisterPassable):
    """A range as a ragged head, whole aligned vectors, and a ragged tail."""

    var head: Int
    var vectors: Int
    var tail: Int

    @always_inline
    def __init__(out self, address: Int, length: Int):
        comptime width = UInt(vector_width[Self.dtype])
        var gap = (-address) & (VECTOR_BYTES - 1)
        self.head = min(Int(UInt(gap) // UInt(size_of[Self.dtype]())), length)
        self.vectors = Int(UInt(length - self.head) // width)
        self.tail = Int(UInt(length - self.head) % width)

    @always_inline
    def ragged(self) -> Int:
        """Returns how many elements lie outside the vectors."""
        return self.head + self.tail

    @always_inline
    def ragged_index(self, i: Int) -> Int:
        """Returns the index of the `i`th element outside the vectors."""
        return (
            i if i < self.head else i + self.vectors * vector_width[Self.dtype]
        )

    @always_inline
    def vector_index(self, i: Int) -> Int:
        """Returns the index of the first element of the `i`th vector."""
        return self.head + i * vector_width[Self.dtype]
