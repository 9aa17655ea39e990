"""Counter-based random numbers, from Salmon, Moraes, Dror and Shaw's Philox4x32-10."""

from std.builtin.device_passable import DevicePassable, DeviceTypeEncoder
from std.math import pi
from std.sys import is_nvidia_gpu

from ._arch.global_memory import ld_global_or
from ._arch.integer import mul_wide
from .math import cos, log, sin, sqrt

comptime _Block = SIMD[.uint32, 4]

# The top bits of the counter, which make the distributions independent of each other.
comptime _BITS = 0
comptime _UNIFORM = 1
comptime _NORMAL = 2


struct RandomKey(DevicePassable, TrivialRegisterPassable):
    """A sequence of random numbers, each of which is a function of its index alone.

    So they do not depend on the launch, and a backward op can compute them again. Capture the key
    by value, and give it each element's index, from `Indices`. It also works on the host.
    """

    var _seed: UInt64
    var _stream: UInt64
    var _address: Int
    """If it is not 0, the seed is two 32-bit words of device memory there."""

    @always_inline
    def __init__(out self, seed: UInt64):
        """Makes a key.

        Args:
            seed: Any number.
        """
        self._seed, self._stream, self._address = seed, 0, 0

    @always_inline
    def fold_in(self, number: Some[Indexer]) -> Self:
        """Derives an independent key, for another step or another draw at the same index.

        Args:
            number: Any integer. Each gives another key.

        Returns:
            The key.
        """
        # SplitMix64's finalizer, which is a bijection.
        var bits = self._stream + UInt64(index(number) + 1) * 0x9E3779B97F4A7C15
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
        var key = self
        key._stream = (bits ^ bits >> 31) + 1
        return key

    @always_inline
    def bits(self, index: Int) -> UInt32:
        """Returns 32 random bits.

        Args:
            index: Which number of the sequence to return.

        Returns:
            The bits.
        """
        return _word(self._block[_BITS](index >> 2), index & 3)

    @always_inline
    def uniform[dtype: DType = .float32](self, index: Int) -> Scalar[dtype]:
        """Returns a uniform number in [0, 1).

        Parameters:
            dtype: Float32, which has 24 random bits, or Float64, which has 53.

        Args:
            index: Which number of the sequence to return.

        Returns:
            The number.
        """
        comptime shift = _block_bits[dtype]()
        var block = self._block[_UNIFORM](index >> shift)
        return _fraction[dtype](block, index & ((1 << shift) - 1))

    @always_inline
    def normal[dtype: DType = .float32](self, index: Int) -> Scalar[dtype]:
        """Returns a standard normal number, by the Box-Muller transform.

        Parameters:
            dtype: Float32 or Float64.

        Args:
            index: Which number of the sequence to return.

        Returns:
            The number.
        """
        comptime shift = _block_bits[dtype]()
        var block, pair = self._block[_NORMAL](index >> shift), index & (
            (1 << shift) - 2
        )
        var radius = sqrt(-2 * log(1 - _fraction[dtype](block, pair)))
        var angle = (_fraction[dtype](block, pair + 1) - 0.5) * (2 * pi)
        return radius * (sin(angle) if index & 1 else cos(angle))

    @always_inline
    def _block[distribution: Int](self, counter: Int) -> _Block:
        """Neighbouring indices share a block, which the compiler computes once for a vector.
        """
        var seed = self._seed
        comptime if is_nvidia_gpu():
            seed = ld_global_or(self._address, seed)
        var low = UInt64(counter) ^ UInt64(distribution) << 62
        var words = _Block(
            UInt32(low),
            UInt32(low >> 32),
            UInt32(self._stream),
            UInt32(self._stream >> 32),
        )
        return philox(words, seed)

    @doc_hidden
    comptime device_type: AnyType = Self

    def _to_device_type(
        self, mut encoder: Some[DeviceTypeEncoder], target: MutOpaquePointer[_]
    ):
        encoder.encode(self, target)

    @doc_hidden
    @staticmethod
    def get_type_name() -> String:
        return "RandomKey"


@always_inline
def philox(counter: _Block, seed: UInt64) -> _Block:
    var a, b, c, d = counter[0], counter[1], counter[2], counter[3]
    var low_key, high_key = UInt32(seed), UInt32(seed >> 32)
    comptime for _ in range(10):
        var first, second = _product(a, 0xD2511F53), _product(c, 0xCD9E8D57)
        a, b = UInt32(second >> 32) ^ b ^ low_key, UInt32(second)
        c, d = UInt32(first >> 32) ^ d ^ high_key, UInt32(first)
        low_key += 0x9E3779B9
        high_key += 0xBB67AE85
    return {a, b, c, d}


@always_inline
def _product(a: UInt32, b: UInt32) -> UInt64:
    comptime if is_nvidia_gpu():
        return mul_wide(a, b)
    else:
        return UInt64(a) * UInt64(b)


def _block_bits[dtype: DType]() -> Int:
    """Returns how many of an index's bits choose within a block."""
    comptime assert (
        dtype == .float32 or dtype == .float64
    ), "random numbers are Float32 or Float64. Cast one for a narrower type"
    return 2 if dtype == .float32 else 1


@always_inline
def _word(block: _Block, i: Int) -> UInt32:
    """Selects, since a run-time index would move the block to local memory."""
    return (block[3] if i & 1 else block[2]) if i & 2 else (
        block[1] if i & 1 else block[0]
    )


@always_inline
def _fraction[dtype: DType](block: _Block, i: Int) -> Scalar[dtype]:
    comptime if dtype == .float32:
        return (_word(block, i) >> 8).cast[dtype]() / (1 << 24)
    else:
        var bits = UInt64(_word(block, 2 * i + 1)) << 32 | UInt64(
            _word(block, 2 * i)
        )
        return (bits >> 11).cast[dtype]() / (1 << 53)
