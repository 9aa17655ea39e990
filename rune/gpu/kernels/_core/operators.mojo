"""The operators that the built-in reductions and scans use."""

from std.sys import llvm_intrinsic

from rune.gpu import block_idx
from rune.gpu._convert import convert
from rune.gpu._warp import Value

from .numbers import Number, WideType, xor_int32s


@always_inline
def pass_through[T: Number](value: T) -> T:
    return value


def is_pass_through[Map: AnyType, T: AnyType]() -> Bool:
    comptime if conforms_to(T, Number):
        return Map == type_of(pass_through[T])
    return False


@always_inline
def fusion_barrier[T: Value](var value: T) -> T:
    """Returns a user's value unchanged, ready to be combined.

    For sm_90, ptxas 13.0 and 13.2 drop the negation of a 32-bit integer if they fuse it into a
    three-way minimum or maximum. They cannot see through an XOR with this zero.
    """
    xor_int32s(value, UInt32(block_idx.z))
    return value


@always_inline
def plus[dtype: DType](a: Scalar[dtype], b: Scalar[dtype]) -> Scalar[dtype]:
    comptime if dtype.is_float8():
        return convert[dtype](convert[.float32](a) + convert[.float32](b))
    else:
        return a + b


@always_inline
def either[dtype: DType](a: Scalar[dtype], b: Scalar[dtype]) -> Scalar[dtype]:
    return a | b


# The type in which elements are compared.
comptime CompareType[dtype: DType]: DType = WideType[
    dtype
] if dtype.is_floating_point() else (DType.uint8 if dtype == .bool else dtype)


@always_inline
def extremum[
    is_max: Bool, dtype: DType
](a: Scalar[dtype], b: Scalar[dtype]) -> Scalar[dtype]:
    """Returns the maximum or the minimum. Unlike `max` and `min`, it propagates NaN.
    """
    comptime if not dtype.is_floating_point():
        return max(a, b) if is_max else min(a, b)
    elif is_max:
        return llvm_intrinsic[
            "llvm.maximum", Scalar[dtype], has_side_effect=False
        ](a, b)
    else:
        return -extremum[True](-a, -b)


def extremum_identity[
    dtype: DType, is_max: Bool
]() -> Scalar[CompareType[dtype]]:
    """Returns the identity of `extremum`, for elements of `dtype`."""
    # Not every 8-bit float has an infinity.
    comptime Bounded = Scalar[
        CompareType[dtype] if dtype.is_float8() else dtype
    ]
    return (Bounded.MIN if is_max else Bounded.MAX).cast[CompareType[dtype]]()
