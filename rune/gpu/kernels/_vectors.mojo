"""Splitting a buffer into 16-byte vectors, the widest access a thread has."""

from rune.gpu import DeviceBuffer, bitcast, size_of

comptime VECTOR_BYTES = 16
comptime vector_width[dtype: DType] = VECTOR_BYTES // size_of[dtype]()

# A vector of any dtype, as the registers hold it.
comptime Words = SIMD[.uint32, 4]

comptime Input[dtype: DType] = Pointer[Scalar[dtype], ImmutAnyOrigin]
comptime Output[dtype: DType] = Pointer[Scalar[dtype], MutAnyOrigin]


def misalignment(buffer: DeviceBuffer) -> Int:
    """Returns how many bytes past a vector boundary `buffer` starts."""
    return Int(buffer.unsafe_ptr()) % VECTOR_BYTES


@always_inline
def load_words[dtype: DType](src: Input[dtype], i: Int) -> Words:
    """Loads the aligned vector that starts at element `i`."""
    var words = src.unsafe_offset(i).unsafe_bitcast[UInt32]()
    return words.unsafe_load[width=4, alignment=VECTOR_BYTES]()


@always_inline
def store_words[dtype: DType](dst: Output[dtype], i: Int, words: Words):
    var place = dst.unsafe_offset(i).unsafe_bitcast[UInt32]()
    place.unsafe_store[alignment=VECTOR_BYTES](words)


@always_inline
def load_shifted[dtype: DType](src: Input[dtype], i: Int) -> Words:
    """Loads a vector at any alignment, from the two aligned vectors that hold it.

    So it reads up to 16 bytes on either side, which must belong to the buffer.
    The second load is the next thread's first, and costs no traffic to memory.
    """
    var bytes = src.unsafe_offset(i).unsafe_bitcast[UInt8]()
    var shift = Int(bytes) & (VECTOR_BYTES - 1)
    var words = load_words(bytes, -shift).join(
        load_words(bytes, VECTOR_BYTES - shift)
    )
    # Registers have no run-time index, so each bit of the shift chooses a fixed move.
    words = words.rotate_left[2]() if shift & 8 else words
    words = words.rotate_left[1]() if shift & 4 else words
    var pairs = bitcast[.uint64, 4](
        words.slice[4]().interleave(words.slice[4, offset=1]())
    )
    return (pairs >> UInt64(8 * (shift & 3))).cast[.uint32]()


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
