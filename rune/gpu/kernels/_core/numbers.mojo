"""The types that a user's function takes and returns, found at compile time."""

from std.reflection import reflect

from rune.gpu._convert import convert
from rune.gpu._numeric import Numeric


# What a user's function may take: a SIMD of any width, or a Bool.
comptime Number = TrivialRegisterPassable & Defaultable

comptime WideType[
    dtype: DType
]: DType = dtype if dtype == .float64 else DType.float32
"""The type to compute in for arrays of `dtype`: Float64 for Float64, otherwise Float32.

Parameters:
    dtype: The element type.
"""


@fieldwise_init
struct SimdType(TrivialRegisterPassable):
    """The dtype and the width of a SIMD type."""

    var dtype: DType
    var width: Int


def simd_type_of[T: AnyType]() -> SimdType:
    comptime if T == Bool:
        return {.bool, 1}
    elif conforms_to(T, Numeric):
        comptime assert T._rune_width() <= 32, "a RowPart has at most 32 items"
        return {T._rune_dtype(), T._rune_width()}
    else:
        comptime assert False, String(
            t"a function for the GPU must take and return numbers, not a"
            t" {reflect[T].base_name()}"
        )


@always_inline
def as_number[
    dtype: DType, width: SIMDLength, //, T: Number
](values: SIMD[dtype, width]) -> T:
    """Rebinds `values` to `T`, which has the same dtype and width."""
    comptime if T == Bool:
        return rebind[T](Bool(values[0]))
    else:
        return rebind[T](values)


trait _Outputs:
    """Gives generic code access to the elements of a tuple."""

    @staticmethod
    def _rune_count() -> Int:
        ...

    @staticmethod
    def _rune_type[i: Int]() -> SimdType:
        ...

    def _rune_output[
        i: Int, dtype: DType, width: Int
    ](self) -> SIMD[dtype, width]:
        ...

    def _rune_last[T: ImplicitlyCopyable](self) -> T:
        ...

    def _rune_xor_int32s(mut self, bits: UInt32):
        ...


__extension Tuple(_Outputs):
    @staticmethod
    def _rune_count() -> Int:
        return len(Self.Ts)

    @staticmethod
    def _rune_type[i: Int]() -> SimdType:
        return simd_type_of[Self.Ts[i]]()

    @always_inline
    def _rune_output[
        i: Int, dtype: DType, width: Int
    ](self) -> SIMD[dtype, width]:
        return output_at[0, dtype, width](self[i])

    @always_inline
    def _rune_last[T: ImplicitlyCopyable](self) -> T:
        comptime assert Self.Ts[len(Self.Ts) - 1] == T, (
            "transform_reduce: the function's last result must have the type of"
            " the identity"
        )
        return rebind[T](self[len(Self.Ts) - 1])

    @always_inline
    def _rune_xor_int32s(mut self, bits: UInt32):
        comptime for i in range(len(Self.Ts)):
            xor_int32s(self[i], bits)


@always_inline
def xor_int32s[Result: AnyType](mut result: Result, bits: UInt32):
    """Changes each 32-bit integer in a number or a tuple, and leaves the rest.
    """
    comptime if conforms_to(Result, _Outputs):
        result._rune_xor_int32s(bits)
    else:
        comptime own = simd_type_of[Result]()
        comptime if own.dtype in (DType.int32, DType.uint32):
            ref values = rebind[SIMD[own.dtype, own.width]](result)
            values ^= bits.cast[own.dtype]()


def output_count[Result: AnyType]() -> Int:
    """Returns how many outputs a result has: a tuple's length, 1 for a number, or 0 for None.
    """
    comptime if conforms_to(Result, _Outputs):
        return Result._rune_count()
    else:
        return Int(Result != NoneType and Result != type_of(None))


@always_inline
def last_output[
    Result: AnyType, //, T: ImplicitlyCopyable
](result: Result) -> T:
    comptime assert conforms_to(Result, _Outputs)
    return result._rune_last[T]()


def output_type[Result: AnyType, i: Int]() -> SimdType:
    comptime if conforms_to(Result, _Outputs):
        return Result._rune_type[i]()
    else:
        return simd_type_of[Result]()


@always_inline
def output_at[
    Result: AnyType, //, i: Int, dtype: DType, width: Int = 1
](result: Result) -> SIMD[dtype, width]:
    """Returns output `i` of a result, cast to `dtype`."""
    comptime if conforms_to(Result, _Outputs):
        return result._rune_output[i, dtype, width]()
    elif Result == Bool:
        return SIMD[.bool, width](fill=rebind[Bool](result)).cast[dtype]()
    else:
        comptime own = simd_type_of[Result]().dtype
        return convert[dtype](rebind[SIMD[own, width]](result))


def require_scalars[name: StaticString, Args: TypeList[Trait=Number, ...]]():
    comptime for i in range(len(Args)):
        comptime assert simd_type_of[Args[i]]().width == 1, String(
            t"{name}: the function must take one element of each input, not a"
            t" vector"
        )
