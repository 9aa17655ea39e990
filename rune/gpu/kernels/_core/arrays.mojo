"""A call's arrays on the device: vector loads, the user's function, and vector stores."""

from rune.gpu import StaticTuple
from rune.gpu._convert import convert

from .closures import call
from .numbers import Number, as_number, output_at, output_type, simd_type_of
from .operands import Operands
from .prefetch import prefetch
from .signature import Signature
from .words import (
    VECTOR_BYTES,
    Words,
    element,
    in_global,
    load_words,
    pack,
    shifted,
    store_words,
    unpack,
    unsigned,
)

# One vector of each array, at the same index. The outputs' entries are unused.
comptime Loaded[signature: Signature] = StaticTuple[Words, signature.count]


@fieldwise_init
struct Arrays[signature: Signature, width: Int](TrivialRegisterPassable):
    """The addresses of a call's arrays, which are accessed `width` elements at a time.
    """

    var addresses: StaticTuple[Int, Self.signature.count]

    comptime dtype[i: Int] = Self.signature.kinds[i].dtype
    comptime bytes[i: Int] = Self.signature.kinds[i].bytes
    comptime _is_indices[i: Int] = Self.bytes[i] == 0

    @always_inline
    def __init__(out self, operands: Operands):
        self.addresses = {fill = 0}
        comptime for i in range(Self.signature.count):
            self.addresses[i] = operands[i].address

    @always_inline
    def as_scalars(self) -> Arrays[Self.signature, 1]:
        return {self.addresses}

    @always_inline
    def advanced(self, index: Int) -> Self:
        """Returns the arrays, advanced by `index` elements. None of them may be `Indices`.
        """
        var addresses = self.addresses
        comptime for i in range(Self.signature.count):
            addresses[i] = self.address[i](index)
        return {addresses}

    @always_inline
    def address[i: Int](self, index: Int) -> Int:
        return self.addresses[i] + index * Self.bytes[i]

    @always_inline
    def is_aligned[i: Int](self, index: Int) -> Bool:
        """Tells whether element `index` of array `i` is aligned for a vector access.
        """
        comptime mask = max(1, Self.width * Self.bytes[i]) - 1
        return self.address[i](index) & mask == 0

    @always_inline
    def are_aligned[
        first: Int = 0, end: Int = Self.signature.count
    ](self, index: Int) -> Bool:
        var all = True
        comptime for i in range(first, end):
            all &= self.is_aligned[i](index)
        return all

    @always_inline
    def skew[first: Int = 0](self) -> Int:
        """Returns the misalignment, in elements, of the first array in memory from `first` on.
        """
        comptime for i in range(first, Self.signature.count):
            comptime if not Self._is_indices[i]:
                var elements = UInt(self.addresses[i]) // UInt(Self.bytes[i])
                return Int(elements) & (Self.width - 1)
        return 0

    @always_inline
    def load[i: Int](self, index: Int) -> Words:
        """Loads an aligned vector. For indices, the result holds the first one and their step.
        """
        comptime if Self._is_indices[i]:
            return pack(SIMD[.int, 2](index, 1))
        else:
            comptime bytes = Self.width * Self.bytes[i]
            return load_words[bytes](self.address[i](index))

    @always_inline
    def load_masked[
        i: Int
    ](self, index: Int, lanes: UInt32, stride: Int = 1) -> Words:
        """Loads the elements whose bits are set in the mask `lanes`, one load each.
        """
        comptime if Self._is_indices[i]:
            return pack(SIMD[.int, 2](index, stride))
        else:
            comptime Bits = unsigned[Self.bytes[i]]
            var first = in_global[Bits](self.address[i](index))
            var values = SIMD[Bits, Self.width](0)
            comptime for lane in range(Self.width):
                if lanes & (1 << UInt32(lane)):
                    values[lane] = first[unsafe_offset=lane * stride]
            return pack(values)

    @always_inline
    def load_unaligned[i: Int](self, index: Int) -> Words:
        """Loads a vector at any alignment, as two aligned loads and a shift.

        The array must extend one vector past each side. The second load is also the next
        thread's first, so it adds no memory traffic.
        """
        comptime if Self.width * Self.bytes[i] != VECTOR_BYTES:
            return self.load_masked[i](index, UInt32.MAX)
        else:
            var shift = self.address[i](index) & (VECTOR_BYTES - 1)
            var low = self.address[i](index) - shift
            return shifted(
                load_words[VECTOR_BYTES](low),
                load_words[VECTOR_BYTES](low + VECTOR_BYTES),
                shift,
            )

    @always_inline
    def prefetch[i: Int](self, start: Int, end: Int):
        comptime if not Self._is_indices[i]:
            prefetch(self.address[i](start), self.address[i](end))

    @always_inline
    def load_inputs[
        aligned: Bool = True
    ](self, index: Int) -> Loaded[Self.signature]:
        var loaded = Loaded[Self.signature](fill=0)
        comptime for i in range(Self.signature.outputs, Self.signature.count):
            comptime if aligned:
                loaded[i] = self.load[i](index)
            else:
                loaded[i] = self.load_unaligned[i](index)
        return loaded

    @always_inline
    @staticmethod
    def element[i: Int, to: DType](words: Words, lane: Int) -> Scalar[to]:
        comptime if Self._is_indices[i]:
            var first_and_step = unpack[.int, 2](words)
            return (first_and_step[0] + lane * first_and_step[1]).cast[to]()
        else:
            return element[Self.dtype[i], to](words, lane)

    @always_inline
    @staticmethod
    def apply[
        Args: TypeList[Trait=Number, ...],
        Result: AnyType,
        //,
        F: def(* args: * Args) -> Result,
    ](function: F, loaded: Loaded[Self.signature], lane: Int) -> Result:
        """Calls the function on one lane of each input, cast to the argument's type.

        Only Rune's own functions take whole vectors, which are passed without a cast.
        """
        var values = Tuple[*Args]()
        comptime for a in range(len(Args)):
            comptime i = Self.signature.outputs + a
            comptime taken = simd_type_of[Args[a]]()
            comptime if taken.width == 1:
                values[a] = as_number[Args[a]](
                    Self.element[i, taken.dtype](loaded[i], lane)
                )
            else:
                values[a] = as_number[Args[a]](
                    unpack[Self.dtype[i], taken.width](loaded[i])
                )
        return call(function, values)

    @always_inline
    def store[i: Int](self, index: Int, words: Words):
        comptime bytes = Self.width * Self.bytes[i]
        store_words[bytes](self.address[i](index), words)

    @always_inline
    def store_masked[
        i: Int
    ](self, index: Int, words: Words, lanes: UInt32, stride: Int = 1):
        comptime Bits = unsigned[Self.bytes[i]]
        var first = in_global[Bits](self.address[i](index))
        comptime for lane in range(Self.width):
            if lanes & (1 << UInt32(lane)):
                first[unsafe_offset=lane * stride] = element[Bits, Bits](
                    words, lane
                )

    @always_inline
    @staticmethod
    def pack_output[
        Result: Movable, //, i: Int
    ](results: Array[Result, Self.width]) -> Words:
        """Packs output `i` of each lane's result into one vector."""
        comptime returned = output_type[Result, i]().dtype
        var values = SIMD[returned, Self.width]()
        comptime for lane in range(Self.width):
            values[lane] = output_at[i, returned](results[lane])
        return pack(convert[Self.dtype[i]](values))

    @always_inline
    def store_result[Result: AnyType](self, index: Int, result: Result):
        """Stores one element of each output."""
        self.store_result(
            StaticTuple[Int, Self.signature.count](fill=index), result
        )

    @always_inline
    def store_result[
        Result: AnyType
    ](self, offsets: StaticTuple[Int, Self.signature.count], result: Result):
        comptime for i in range(Self.signature.outputs):
            self.as_scalars().store[i](
                offsets[i], pack(output_at[i, Self.dtype[i]](result))
            )


@always_inline
def bounds_mask[width: Int](index: Int, length: Int) -> UInt32:
    """Returns a mask of the in-bounds elements of the vector at `index`."""
    var before = UInt32(min(max(-index, 0), width))
    var end = UInt32(min(max(length - index, 0), width))
    return ((1 << end) - 1) >> before << before


@fieldwise_init
struct VectorSplit[width: Int](TrivialRegisterPassable):
    """A range, split into an unaligned head, aligned vectors, and an unaligned tail.
    """

    var head: Int
    var vectors: Int
    var ragged: Int
    """The number of elements in the head and the tail together."""

    @always_inline
    def __init__(out self, length: Int, *, skew: Int, has_margins: Bool):
        """With `has_margins`, the head and the tail each get at least one vector's elements.

        `load_unaligned` needs that, since it reads past both sides of a vector.
        """
        var margin = Self.width if has_margins else 0
        self.head = min((-skew & (Self.width - 1)) + margin, length)
        self.vectors = max(length - self.head - margin, 0) // Self.width
        self.ragged = length - self.vectors * Self.width

    @always_inline
    def ragged_index(self, i: Int) -> Int:
        """Returns the index of the `i`th element outside the vectors."""
        return i if i < self.head else i + self.vectors * Self.width

    @always_inline
    def vector_index(self, i: Int) -> Int:
        """Returns the index of the first element of the `i`th vector."""
        return self.head + i * Self.width
