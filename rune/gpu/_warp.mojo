"""Warp shuffles, scans and reductions for values of any type, with any operator."""

from max.gpu import WARP_SIZE, lane_id
from max.gpu.primitives import warp
from std.bit import count_trailing_zeros
from std.math import ceildiv
from std.memory import unsafe_stack_allocation
from std.sys import is_nvidia_gpu, size_of

from ._arch.control import opaque
from ._numeric import Numeric

# What an operator combines: a number, or a tuple or a struct of numbers.
comptime Value = ImplicitlyCopyable & Deinitable
comptime word_count[T: AnyType] = ceildiv(size_of[T](), 4)
comptime WordsOf[T: AnyType] = Array[UInt32, word_count[T]]
comptime LANE_BITS = count_trailing_zeros(WARP_SIZE)


@always_inline
def to_words[T: Value](value: T) -> WordsOf[T]:
    var words = WordsOf[T](fill=0)
    var copy = value
    # Words take fewer instructions, but a struct's padding would leave one undefined.
    comptime is_words = conforms_to(T, Numeric) and size_of[T]() >= 4
    comptime Unit = Scalar[DType.uint32 if is_words else DType.uint8]
    comptime Units = Array[Unit, size_of[T]() // size_of[Unit]()]
    Pointer(to=words).unsafe_bitcast[Units]()[] = (
        Pointer(to=copy).unsafe_bitcast[Units]()[].copy()
    )
    return words^


@always_inline
def from_words[T: Value](words: WordsOf[T]) -> T:
    return Pointer(to=words).unsafe_bitcast[T]()[]


@always_inline
def opaque_value[T: Value](value: T) -> T:
    """Forces `value` to be computed here. The compiler might defer it, and keep its operands live.
    """
    return from_words[T](_opaque_words(to_words(value)))


@always_inline
def _opaque_words(var words: Array[UInt32, _]) -> type_of(words):
    """Moves each word into a register of its own, with a `mov` that the compiler must keep.
    """
    comptime if is_nvidia_gpu():
        comptime for i in range(words.length):
            words[i] = opaque(words[i])
    return words^


struct SharedValues[T: Value, count: Int](TrivialRegisterPassable):
    """Shared memory for `count` values, stored word by word to avoid bank conflicts.
    """

    var _words: Pointer[UInt32, MutUntrackedOrigin, address_space=.SHARED]

    @always_inline
    def __init__(out self):
        self._words = unsafe_stack_allocation[
            Self.count * word_count[Self.T], UInt32, address_space=.SHARED
        ]()

    @always_inline
    def write(self, index: Int, value: Self.T):
        # Without the moves, CUDA 13.0 compiles a store of half a Float64's register as a
        # conversion.
        var words = _opaque_words(to_words(value))
        comptime for i in range(word_count[Self.T]):
            self._words[unsafe_offset=i * Self.count + index] = words[i]

    @always_inline
    def read(self, index: Int) -> Self.T:
        var words = WordsOf[Self.T](fill=0)
        comptime for i in range(word_count[Self.T]):
            words[i] = self._words[unsafe_offset=i * Self.count + index]
        return from_words[Self.T](words)


@always_inline
def shfl_idx[T: Value](value: T, lane: Int) -> T:
    """Returns the value that `lane` holds."""
    var words = to_words(value)
    comptime for i in range(word_count[T]):
        words[i] = warp.shuffle_idx(words[i], UInt32(lane))
    return from_words[T](words)


@always_inline
def shfl_up[T: Value](value: T, distance: Int) -> T:
    """Returns the value of the lane `distance` below, or this lane's if there is none.
    """
    var words = to_words(value)
    comptime for i in range(word_count[T]):
        words[i] = warp.shuffle_up(words[i], UInt32(distance))
    return from_words[T](words)


@always_inline
def shfl_xor[T: Value](value: T, bit: Int) -> T:
    """Returns the value of the lane whose index is this lane's XOR `bit`."""
    var words = to_words(value)
    comptime for i in range(word_count[T]):
        words[i] = warp.shuffle_xor(words[i], UInt32(bit))
    return from_words[T](words)


@always_inline
def warp_scan[
    T: Value, //, Combine: def(T, T) -> T
](combine: Combine, value: T) -> T:
    """Returns the inclusive scan across the warp, in lane order."""
    var total = value
    comptime for step in range(LANE_BITS):
        var below = shfl_up(total, 1 << step)
        if lane_id() >= 1 << step:
            total = combine(below, total)
    return total


@always_inline
def warp_reduce[
    T: Value, //, Combine: def(T, T) -> T
](combine: Combine, value: T) -> T:
    """Reduces across the warp in lane order, and returns the result in every lane.
    """
    return shfl_idx(warp_scan(combine, value), WARP_SIZE - 1)


@always_inline
def butterfly_reduce[
    T: Value, Combine: def(T, T) -> T, //, lanes: Int
](combine: Combine, value: T) -> T:
    """Reduces within each aligned group of `lanes` lanes. The operator must be commutative.
    """
    var total = value
    comptime for step in range(count_trailing_zeros(lanes)):
        total = combine(total, shfl_xor(total, 1 << step))
    return total
