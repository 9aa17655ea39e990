"""Converting numbers in a kernel, by one rule for 8-bit floats on every architecture."""

from rune.gpu import bitcast
from rune.gpu._launching.device import COMPUTE_CAPABILITY

# Only on these architectures does Mojo convert an 8-bit float in one instruction.
comptime _CASTS_FLOAT8 = COMPUTE_CAPABILITY >= 9.0 and COMPUTE_CAPABILITY < 11.0
# From here up, a number rounds to float8_e5m2's infinity.
comptime _E5M2_OVERFLOW = 61440


@always_inline
def convert[
    dtype: DType, width: SIMDLength, //, to: DType
](values: SIMD[dtype, width]) -> SIMD[to, width]:
    """Casts like `SIMD.cast`, with faster and more exact paths for 8-bit floats.
    """
    comptime if dtype == .float8_e5m2 and to != dtype:
        # A float8_e5m2 is the upper byte of a Float16. On some architectures Mojo's own cast is
        # a long routine, which spills registers.
        var bits = bitcast[DType.uint8, width](values).cast[DType.uint16]() << 8
        return bitcast[DType.float16, width](bits).cast[to]()
    elif dtype == .float8_e4m3fn and to != dtype and not _CASTS_FLOAT8:
        # Moved into a Float16, its fields give a value 256 times too small, and its NaN
        # needs a full exponent.
        var bits = bitcast[DType.uint8, width](values).cast[DType.uint16]()
        var magnitude = bits & 0x7F
        var half = (bits & 0x80) << 8 | magnitude.eq(0x7F).select(
            magnitude << 8, magnitude << 7
        )
        var wide = bitcast[DType.float16, width](half).cast[DType.float32]()
        return (wide * 256).cast[to]()
    elif to == .float8_e5m2 and to != dtype:
        # Mojo's own cast saturates, even an infinity.
        var wide = values.cast[DType.float32]()
        var bits = bitcast[DType.uint8, width](wide.cast[to]())
        var overflows = abs(wide).ge(_E5M2_OVERFLOW)
        return bitcast[to, width](overflows.select(bits & 0x80 | 0x7C, bits))
    else:
        return values.cast[to]()
