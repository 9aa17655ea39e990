"""The functions of arguments.mojo, for a TileTensor. They are apart because `layout` is slow to
import, and a module with no tensor need not wait for it.
"""

from layout import Coord, CoordLike, TileTensor
from layout.tile_layout import Layout
from std.sys import size_of

from .arguments import Type, describe_array
from .foreign import StackPointer, Text
from .numbers import dlpack_type
from .reader import MAX_AXIS, Reader

comptime _Axes = TypeList[Trait=CoordLike, ...]


# A tensor in shared memory, say, takes these overloads of last resort.


def is_passable[T: AnyType](declared: Type[T], *unused: Int) -> Bool:
    return False


def read[
    T: AnyType
](mut reader: Reader, storage: StackPointer[T], *unused: Int):
    pass


def describe[
    T: AnyType
](mut text: Text, storage: StackPointer[T], *unused: Int):
    text.add("null")


def is_passable[
    dtype: DType, origin: Origin, Shape: _Axes, Stride: _Axes
](declared: Type[TileTensor[dtype, Layout[Shape, Stride], origin]]) -> Bool:
    return _is_flat[Shape]()


@always_inline
def read[
    dtype: DType, origin: Origin, Shape: _Axes, Stride: _Axes
](
    mut reader: Reader,
    storage: StackPointer[TileTensor[dtype, Layout[Shape, Stride], origin]],
):
    var array = reader.array(dlpack_type[dtype], len(Shape))
    var shape, stride = Coord[*Shape](), Coord[*Stride]()
    comptime for i in range(len(Shape)):
        comptime Extent = Shape[i]
        comptime Step = Stride[i]
        var extent = reader.extent(
            array, i, max(0, _lowest[Extent]), _highest[Extent]
        )
        var step = reader.stride(array, i, _lowest[Step], _highest[Step])
        comptime if not Extent.is_static_value:
            shape[i] = rebind[Extent](Scalar[Extent.DTYPE](extent))
        comptime if not Step.is_static_value:
            stride[i] = rebind[Step](Scalar[Step.DTYPE](step))
    var data = Pointer[Scalar[dtype], origin](unsafe_from_address=array.data)
    storage[] = TileTensor(data, Layout(shape, stride))


def describe[
    dtype: DType, origin: Origin, Shape: _Axes, Stride: _Axes
](
    mut text: Text,
    storage: StackPointer[TileTensor[dtype, Layout[Shape, Stride], origin]],
):
    """Lists the minimum and maximum of each extent and of each stride."""
    comptime if _is_flat[Shape]():
        describe_array(text, dlpack_type[dtype], origin.mut)
        text.add(', "axes": [')
        comptime for i in range(len(Shape)):
            text.add(", [" if i else "[")
            text.add_number(max(0, _lowest[Shape[i]]))
            for bound in [
                _highest[Shape[i]],
                _lowest[Stride[i]],
                _highest[Stride[i]],
            ]:
                text.add(", ")
                text.add_number(bound)
            text.add("]")
        text.add("]}")
    else:
        text.add("null")


def _is_flat[Axes: _Axes]() -> Bool:
    comptime for i in range(len(Axes)):
        comptime if Axes[i].is_tuple:
            return False
    return True


comptime _highest[
    Axis: CoordLike
] = Axis.static_value if Axis.is_static_value else (
    MAX_AXIS if size_of[Axis]() >= 8 else (1 << 8 * size_of[Axis]() - 1) - 1
)

comptime _lowest[
    Axis: CoordLike
] = Axis.static_value if Axis.is_static_value else (
    -_highest[Axis] if Axis.DTYPE.is_signed() else 0
)
