"""The host side of `reduce_segments`."""

from rune.gpu import Queue, Shape
from rune.gpu._vendor import require_nvidia
from rune.gpu._warp import Value

from .._core.axes import keep_axes, simplify
from .._core.numbers import Number, output_count, require_scalars
from .._core.operands import Operands
from .._core.operators import pass_through, plus
from .._core.signature import kind_of, signature_of
from .._reduce.sum import SumType
from .kernel import launch_segments
from .segments import Segments


def reduce_segments[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    //,
    *Given: AnyType,
](
    queue: Queue,
    ref[ImmutAnyOrigin] map: Map,
    combine: Combine,
    identity: T,
    segments: Segments,
    *arrays: *Given,
) raises:
    """Enqueues, for each segment, the reduction of `map(inputs[item])` over its items.

    Parameters:
        Args: The types that `map` takes. Each input is cast to its argument's type.
        T: A number, or a tuple with one for each output. Each is cast to its output's dtype.
        Map: The type of `map`.
        Combine: The type of `combine`.
        Given: The types of the arrays.

    Args:
        queue: The queue or context to enqueue on.
        map: Takes one element of each input.
        combine: An associative and commutative operator.
        identity: The identity element of `combine`. It is the result for an empty segment.
        segments: The segments.
        arrays: The outputs, then the inputs. The inputs' first axis counts items, or their first
            axes have the shape of the ids. The outputs have one axis for the segments in place of
            those.

    Raises:
        If the shapes do not match, an output overlaps another array, or a launch fails.
    """
    require_nvidia["reduce_segments"]()
    comptime name = "reduce_segments"
    require_scalars[name, Args]()
    comptime signature = signature_of[
        name, output_count[T](), len(Args), *Given
    ]()
    var operands = Operands(name, signature.outputs, *arrays)
    var columns = operands.copy()
    var items = operands.copy()
    _split_axes(operands, segments, columns, items)
    if segments.count and columns.length(0):
        launch_segments[signature](
            queue, map, combine, identity, segments, operands, columns, items
        )


def sum_segments[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, segments: Segments, dst: Dst, src: Src) raises:
    """Enqueues the sum of each segment's items, in their `SumType`.

    With segments from ids, it is a scatter-add onto zeros that gives the same bits on every run.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        segments: The segments.
        dst: The sums, shaped as for `reduce_segments`.
        src: The items.

    Raises:
        If the shapes do not match, the arrays overlap, or a launch fails.
    """
    require_nvidia["sum_segments"]()
    comptime T = Scalar[SumType[kind_of[Src]().dtype]]
    reduce_segments(
        queue, pass_through[T], plus[T.dtype], T(0), segments, dst, src
    )


@no_inline
def _split_axes(
    mut operands: Operands,
    segments: Segments,
    mut columns: Operands,
    mut items: Operands,
) raises:
    """Checks the arrays, and gives their axes of columns and of items, both simplified.
    """
    var shape = operands.common_shape(operands.input_mask())
    var item_axes = _item_axes(shape, segments)
    operands.broadcast(operands.input_mask(), shape)
    var result = shape
    for _ in range(item_axes):
        result._remove(0)
    result._insert(0, segments.count)
    for i in range(operands.outputs):
        operands.broadcast_one(i, result)
        operands.require_no_overlap(i, allow_in_place=False)
    columns = operands.copy()
    for i in range(operands.outputs):
        columns[i].remove_axis(0)
        for axis in range(item_axes):
            columns[i].insert_axis(axis, shape[axis], 0)
    items = columns.copy()
    keep_axes(columns, -1 << item_axes)
    keep_axes(items, ~(-1 << item_axes))
    simplify(columns, leader=0)
    simplify(items)


def _item_axes(shape: Shape, segments: Segments) raises -> Int:
    """Returns how many of the inputs' first axes count the items."""
    var ids, matches = segments._id_shape, segments._id_shape.rank <= shape.rank
    for axis in range(ids.rank):
        matches &= ids[axis] == shape[axis]
    if segments._order and matches:
        return ids.rank
    if shape.rank and (not segments._order or shape[0] == ids.size()):
        return 1
    var wanted = String(
        t"the ids' shape {ids}"
    ) if segments._order else "an axis of items"
    raise Error(
        t"reduce_segments: the inputs have shape {shape}, which must start with"
        t" {wanted}"
    )
