"""Vectors of up to 16 bytes, a thread's widest access, held as packed 32-bit registers."""

from rune.gpu import bitcast, size_of
from rune.gpu._arch.integer import prmt
from rune.gpu._convert import convert


comptime VECTOR_BYTES = 16
comptime vector_width[dtype: DType] = VECTOR_BYTES // bytes_of(dtype)

# A vector of any dtype. Narrow elements stay packed, and a short vector leaves words unused.
comptime Words = SIMD[.uint32, 4]

comptime Global[dtype: DType] = Pointer[
    Scalar[dtype], MutAnyOrigin, address_space=.GLOBAL
]

comptime unsigned[bytes: Int] = _unsigned(bytes)
# The element type of an access of `bytes`.
comptime _Unit[bytes: Int] = unsigned[min(bytes, 4)]
comptime _units[bytes: Int] = max(1, bytes // 4)


def bytes_of(dtype: DType) -> Int:
    """Returns a dtype's size. Mojo 1.2 fails on `size_of` in the type of a function argument.
    """
    if dtype in (DType.int128, DType.uint128):
        return 16
    if dtype in (
        DType.float64,
        DType.int64,
        DType.uint64,
        DType.int,
        DType.uint,
    ):
        return 8
    if dtype in (DType.float32, DType.int32, DType.uint32):
        return 4
    return (
        2 if dtype.is_half_float()
        or dtype in (DType.int16, DType.uint16) else 1
    )


def _unsigned(bytes: Int) -> DType:
    if bytes <= 2:
        return DType.uint8 if bytes == 1 else DType.uint16
    if bytes <= 8:
        return DType.uint32 if bytes == 4 else DType.uint64
    return DType.uint128


@always_inline
def in_global[dtype: DType](address: Int) -> Global[dtype]:
    return {unsafe_from_address = address}


@always_inline
def span_at[
    dtype: DType
](address: Int, length: Int) -> Span[Scalar[dtype], MutUntrackedOrigin]:
    return {unsafe_ptr = {unsafe_from_address = address}, length = length}


@always_inline
def load_words[bytes: Int](address: Int) -> Words:
    """Loads `bytes` from an address aligned to that size."""
    var units = in_global[_Unit[bytes]](address).unsafe_load[
        width=_units[bytes], alignment=bytes
    ]()
    return Words(0).insert(units.cast[.uint32]())


@always_inline
def store_words[bytes: Int](address: Int, words: Words):
    in_global[_Unit[bytes]](address).unsafe_store[alignment=bytes](
        words.slice[_units[bytes]]().cast[_Unit[bytes]]()
    )


@always_inline
def shifted(low: Words, high: Words, bytes: Int) -> Words:
    """Returns the 16 bytes at byte offset `bytes` in the concatenation of `low` and `high`.
    """
    var words = low.join(high)
    # Registers cannot be indexed at run time, so each bit of the offset selects a fixed move.
    words = words.rotate_left[2]() if bytes & 8 else words
    words = words.rotate_left[1]() if bytes & 4 else words
    var pairs = bitcast[.uint64, 4](
        words.slice[4]().interleave(words.slice[4, offset=1]())
    )
    return (pairs >> UInt64(8 * (bytes & 3))).cast[.uint32]()


@always_inline
def blend[
    bytes: Int, width: Int
](vector: Words, lanes: UInt32, others: Words) -> Words:
    """Returns `vector`, with the elements in the mask `lanes` taken from `others`.
    """
    var result = vector
    comptime for word in range(_units[width * bytes]):
        # The multiplication moves four mask bits to the sign bits of four bytes. `prmt` then
        # replicates each over its element.
        comptime first_lane = 4 * word // bytes & -4
        comptime selector = _sign_spread_selector(word, bytes)
        var sign_bits = (lanes >> UInt32(first_lane) & 15) * 0x10204080
        var mask = prmt[selector](sign_bits, 0)
        result[word] = others[word] & mask | vector[word] & ~mask
    return result


def _sign_spread_selector(word: Int, bytes: Int) -> Int:
    """Returns the `prmt` selector that fills each byte of `word` with its element's mask bit.
    """
    var selector = 0
    for byte in range(4):
        selector |= (8 + (4 * word + byte) // bytes % 4) << 4 * byte
    return selector


@always_inline
def pack[dtype: DType, width: SIMDLength](values: SIMD[dtype, width]) -> Words:
    comptime if dtype == .bool:
        return pack(values.cast[.uint8]())
    else:
        comptime bytes = width * size_of[dtype]()
        var units = bitcast[_Unit[bytes], _units[bytes]](values)
        return Words(0).insert(units.cast[.uint32]())


@always_inline
def unpack[dtype: DType, width: Int](words: Words) -> SIMD[dtype, width]:
    comptime if dtype == .bool:
        return unpack[.uint8, width](words).ne(0).cast[dtype]()
    else:
        comptime bytes = width * size_of[dtype]()
        var units = words.slice[_units[bytes]]().cast[_Unit[bytes]]()
        return bitcast[dtype, width](units)


@always_inline
def element[dtype: DType, to: DType](words: Words, lane: Int) -> Scalar[to]:
    """Returns one element, cast. `lane` must be a constant once this is inlined.
    """
    comptime if dtype == .bfloat16 and to == .float32:
        # A BFloat16 is the upper half of a Float32, so one instruction extracts and widens it.
        var word = words[lane >> 1]
        return bitcast[to](word & 0xFFFF0000 if lane & 1 else word << 16)
    elif size_of[dtype]() < 4:
        var bit = 8 * size_of[dtype]() * lane
        var low = Words(words[bit >> 5] >> UInt32(bit & 31))
        return convert[to](unpack[dtype, 1](low))
    else:
        return convert[to](unpack[dtype, vector_width[dtype]](words)[lane])


@always_inline
def low_bits(count: Scalar) -> UInt32:
    """Returns a mask of the first `count` lanes."""
    return (1 << UInt32(count)) - 1
