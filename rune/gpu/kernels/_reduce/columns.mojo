"""`reduce_columns`: a map and a reduction down each column of a matrix."""

from rune.gpu import Queue, Shape
from rune.gpu._vendor import require_nvidia
from rune.gpu._warp import Value

from .._core.numbers import Number, output_count, require_scalars
from .._core.operands import Operands
from .._core.operators import pass_through
from .._core.signature import Signature, signature_of
from .axis import split_axes
from .axis_kernel import launch_axis_reduce


def reduce_columns[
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
    *arrays: *Given,
) raises:
    """Enqueues, for each column, the reduction of `map(inputs[row, column])` over the rows.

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
        identity: The identity element of `combine`. It is the result if there are no rows.
        arrays: The outputs, with one element for each column, then the inputs. Every
            axis of a tensor but its last counts rows, and a flat array is a row-major matrix.

    Raises:
        If the shapes do not match, an output overlaps another array, or a launch fails.
    """
    require_nvidia["reduce_columns"]()
    require_scalars["reduce_columns", Args]()
    comptime signature = signature_of[
        "reduce_columns", output_count[T](), len(Args), *Given
    ]()
    enqueue_columns[signature, signature.width(signature.outputs)](
        queue,
        map,
        combine,
        identity,
        Operands("reduce_columns", signature.outputs, *arrays),
    )


def reduce_columns[
    T: Number, Combine: def(T, T) -> T, Dst: AnyType, Src: AnyType, //
](
    queue: Queue,
    ref[ImmutAnyOrigin] combine: Combine,
    identity: T,
    dst: Dst,
    src: Src,
) raises:
    """Enqueues the reduction of each column of one input, whose elements are cast to `T`.

    Parameters:
        T: The accumulator's type.
        Combine: The type of `combine`.
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        combine: An associative and commutative operator.
        identity: The identity element of `combine`.
        dst: An array with one element for each column.
        src: The matrix.

    Raises:
        If `src` is not whole rows, the two overlap, or a launch fails.
    """
    require_nvidia["reduce_columns"]()
    reduce_columns(queue, pass_through[T], combine, identity, dst, src)


@always_inline
def enqueue_columns[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    //,
    signature: Signature,
    width: Int,
](
    queue: Queue,
    map: Map,
    combine: Combine,
    identity: T,
    var operands: Operands,
) raises:
    """Each thread takes `width` columns."""
    var shape = _matrix_shape(operands)
    var reduced = split_axes(operands, shape, (1 << shape.rank - 1) - 1)
    launch_axis_reduce[signature, "reduce_columns", width, along_reduced=False](
        queue, map, combine, identity, operands, reduced
    )


@no_inline
def _matrix_shape(mut operands: Operands) raises -> Shape:
    var first, inputs = operands.outputs, operands.input_mask()
    var shape, columns = operands.common_shape(inputs), operands.length(0)
    if shape.rank < 2:
        shape = Shape(operands.rows_in(shape.size(), columns), columns)
        for i in range(first, operands.count):
            if operands.length(i) == shape.size():
                operands[i] = operands[i].reshaped(shape)
    operands.broadcast(inputs, shape)
    return shape
