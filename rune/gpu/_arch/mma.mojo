"""Warp matrix multiply-accumulate on FP8, whose two operands may differ in format."""

from std.collections.string.string_span import get_static_string
from std.sys import inlined_assembly
from std.sys.intrinsics import _RegisterPackType


def ptx_type(dtype: DType) -> StaticString:
    """Returns PTX's name for an operand of the tensor cores, or "" if they do not take it.
    """
    if dtype == .bfloat16:
        return "bf16"
    if dtype == .float16:
        return "f16"
    if dtype == .float8_e4m3fn:
        return "e4m3"
    return "e5m2" if dtype == .float8_e5m2 else ""


@always_inline
def mma_m16n8k32[
    left: DType, right: DType
](a: SIMD[.uint32, 4], b: SIMD[.uint32, 2], c: SIMD[.float32, 4]) -> SIMD[
    .float32, 4
]:
    """It needs PTX 8.4."""
    comptime instruction = String(
        t"mma.sync.aligned.m16n8k32.row.col.f32.{ptx_type(left)}.{ptx_type(right)}.f32 "
    ) + "{$0,$1,$2,$3},{$4,$5,$6,$7},{$8,$9},{$10,$11,$12,$13};"
    var d = inlined_assembly[
        get_static_string[instruction](),
        _RegisterPackType[Float32, Float32, Float32, Float32],
        constraints="=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f",
    ](a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1], c[2], c[3])
    return {d[0], d[1], d[2], d[3]}


@always_inline
def cvt_f16x2[dtype: DType](word: UInt32) -> SIMD[.uint32, 2]:
    """Widens four FP8 numbers to two pairs of Float16 (sm_89)."""
    comptime instruction = String(t"cvt.rn.f16x2.{ptx_type(dtype)}x2 $0,$1;")
    var pairs = SIMD[.uint32, 2]()
    comptime for i in range(2):
        pairs[i] = inlined_assembly[
            get_static_string[instruction](),
            UInt32,
            constraints="=r,h",
            has_side_effect=False,
        ](UInt16(word >> UInt32(16 * i)))
    return pairs
