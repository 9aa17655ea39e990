"""The functions of arguments.mojo, for a Tensor, a TensorList and a RandomKey.

A list is passed as its length, and then its tensors. A key is an integer, or an array of two Int32.
"""

from rune.gpu import RandomKey, Tensor, TensorList
from rune.gpu._view import View
from rune.gpu.shape import MAX_RANK
from std.sys import size_of

from .arguments import Type, describe_array
from .convention import RUNE_INT, RUNE_UNSIGNED
from .foreign import StackPointer, Text
from .numbers import dlpack_type
from .reader import MAX_AXIS, Reader


def is_passable[T: AnyType](declared: Type[T]) -> Bool:
    return True


@always_inline
def read[
    dtype: DType, origin: Origin
](mut reader: Reader, storage: StackPointer[Tensor[dtype, origin]]):
    var view = _read_view(reader, dlpack_type[dtype], size_of[dtype]())
    storage[] = {_view = view}


def describe[
    dtype: DType, origin: Origin
](mut text: Text, storage: StackPointer[Tensor[dtype, origin]]):
    describe_array(text, dlpack_type[dtype], origin.mut)
    text.add(', "kind": "view"}')


@always_inline
def read[
    dtype: DType, origin: Origin
](mut reader: Reader, storage: StackPointer[TensorList[dtype, origin]]):
    """The caller must destroy the list."""
    var views = Pointer(to=storage[]._views)
    views.unsafe_write([])
    var count = reader.integer(0, UInt64(reader.count))
    while len(views[]) < count and reader.refused_at < 0:
        views[].append(_read_view(reader, dlpack_type[dtype], size_of[dtype]()))


def describe[
    dtype: DType, origin: Origin
](mut text: Text, storage: StackPointer[TensorList[dtype, origin]]):
    describe_array(text, dlpack_type[dtype], origin.mut)
    text.add(', "kind": "list"}')


@no_inline
def read(mut reader: Reader, storage: StackPointer[RandomKey]):
    storage.unsafe_write(RandomKey(0))
    if reader.next_is(RUNE_INT) or reader.next_is(RUNE_UNSIGNED):
        storage[]._seed = UInt64(reader.integer(0, UInt64.MAX))
    else:
        var array = reader.array(dlpack_type[DType.int32], 1)
        _ = reader.extent(array, 0, 2, 2), reader.dense_length(array)
        storage[]._address = array.data


def describe(mut text: Text, storage: StackPointer[RandomKey]):
    describe_array(text, dlpack_type[DType.int32], False)
    text.add(', "kind": "key"}')


@no_inline
def _read_view(mut reader: Reader, dtype: UInt32, element_bytes: Int) -> View:
    var array = reader.array(dtype, -1)
    var view = View(array.data, element_bytes, length=0)
    if UInt32(array.rank) > MAX_RANK:
        reader.refuse("must have 0 to 8 axes")
    view.shape.rank = min(Int(array.rank), MAX_RANK)
    for axis in range(view.shape.rank):
        view.extent(axis) = reader.extent(array, axis, 0, MAX_AXIS)
        view.stride(axis) = reader.stride(array, axis, -MAX_AXIS, MAX_AXIS)
    return view
