"""Kernel arguments: describing their types to Python, and building them from 64-bit words.

A scalar is one word: an integer, or the bits of a Float64. A pointer is one word. A
tensor is its address, then its extents, then its strides in elements.
"""

from layout import Coord, CoordLike, TileTensor
from layout.tile_layout import Layout
from std.memory import bitcast
from std.sys import size_of

comptime Words = Pointer[Int64, ImmUntrackedOrigin]

comptime UNSUPPORTED = "null"

comptime ArgumentsOf[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
] = Declared


@fieldwise_init
struct Type[T: AnyType](TrivialRegisterPassable):
    """A type as a value, so that overloads can take it apart."""

    pass


# The variadic makes this the overload of last resort.
def describe[T: AnyType](declared: Type[T], *unused: Int) -> String:
    return UNSUPPORTED


def describe[dtype: DType](declared: Type[Scalar[dtype]]) -> String:
    comptime if dtype == .int or dtype == .uint:
        return UNSUPPORTED
    return String(t'{{"kind": "scalar", "dtype": "{dtype}"}}')


def describe[
    dtype: DType, origin: Origin
](declared: Type[Pointer[Scalar[dtype], origin]]) -> String:
    return String(
        t'{{"kind": "pointer", "dtype": "{dtype}", "writable":'
        t' {Int(origin.mut)}}}'
    )


def describe[
    dtype: DType,
    origin: Origin,
    Shape: TypeList[Trait=CoordLike, ...],
    Stride: TypeList[Trait=CoordLike, ...],
](declared: Type[TileTensor[dtype, Layout[Shape, Stride], origin]]) -> String:
    return String(
        t'{{"kind": "tensor", "dtype": "{dtype}", "writable":'
        t' {Int(origin.mut)}, "shape": {_static_values[Shape]()}, "strides":'
        t' {_static_values[Stride]()}}}'
    )


def _static_values[Axes: TypeList[Trait=CoordLike, ...]]() -> List[Int]:
    var values = List[Int]()
    comptime for i in range(len(Axes)):
        comptime if Axes[i].is_tuple:
            values.append(-2)
        elif Axes[i].is_static_value:
            values.append(Axes[i].static_value)
        else:
            values.append(-8 * size_of[Axes[i]]())
    return values^


def take[
    T: AnyType
](mut words: Words, declared: Type[T], *unused: Int) -> UInt8:
    """Stands in for an unsupported type, so that the module builds and Python can name it.
    """
    return 0


@always_inline
def take[
    dtype: DType
](mut words: Words, declared: Type[Scalar[dtype]]) -> Scalar[dtype]:
    var word = words[]
    words = words.unsafe_offset(1)
    comptime if dtype.is_floating_point():
        return bitcast[.float64](word).cast[dtype]()
    else:
        return word.cast[dtype]()


@always_inline
def take[
    dtype: DType, origin: Origin
](mut words: Words, declared: Type[Pointer[Scalar[dtype], origin]]) -> Pointer[
    Scalar[dtype], origin
]:
    return Pointer[Scalar[dtype], origin](
        unsafe_from_address=Int(take(words, Type[Int64]()))
    )


@always_inline
def take[
    dtype: DType,
    origin: Origin,
    Shape: TypeList[Trait=CoordLike, ...],
    Stride: TypeList[Trait=CoordLike, ...],
](
    mut words: Words,
    declared: Type[TileTensor[dtype, Layout[Shape, Stride], origin]],
) -> TileTensor[dtype, Layout[Shape, Stride], origin]:
    var data = take(words, Type[Pointer[Scalar[dtype], origin]]())
    var shape = _take_axes[Shape](words)
    var stride = _take_axes[Stride](words)
    return TileTensor(data, Layout(shape, stride))


@always_inline
def _take_axes[
    Axes: TypeList[Trait=CoordLike, ...]
](mut words: Words) -> Coord[*Axes]:
    var axes = Coord[*Axes]()
    comptime for i in range(len(Axes)):
        var value = take(words, Type[Scalar[Axes[i].DTYPE]]())
        comptime if not Axes[i].is_static_value:
            axes[i] = rebind[Axes[i]](value)
    return axes
