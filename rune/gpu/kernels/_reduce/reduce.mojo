"""`reduce`, of whole arrays or along an axis, and `transform_reduce`."""

from rune.gpu import Queue
from rune.gpu._vendor import require_nvidia
from rune.gpu._warp import Value

from .._core.numbers import Number, output_count, require_scalars
from .._core.operands import Operands
from .._core.operators import pass_through
from .._core.signature import signature_of
from .axis import enqueue_along_axis
from .kernel import enqueue_reduce


def reduce[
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
    """Enqueues the reduction of `map(inputs[i])` over every `i`, for any shapes and strides.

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
        identity: The identity element of `combine`. It is the result for empty inputs.
        arrays: The outputs, of one element each, then the inputs, which are broadcast together.

    Raises:
        If the shapes do not match, or a launch fails.
    """
    require_nvidia["reduce"]()
    require_scalars["reduce", Args]()
    comptime signature = signature_of[
        "reduce", output_count[T](), len(Args), *Given
    ]()
    enqueue_reduce[signature, "reduce"](
        queue,
        map,
        combine,
        identity,
        Operands("reduce", signature.outputs, *arrays),
    )


def reduce[
    T: Number, Combine: def(T, T) -> T, Dst: AnyType, Src: AnyType, //
](
    queue: Queue,
    ref[ImmutAnyOrigin] combine: Combine,
    identity: T,
    dst: Dst,
    src: Src,
) raises:
    """Enqueues the reduction of one input, whose elements are cast to `T`.

    Parameters:
        T: The accumulator's type.
        Combine: The type of `combine`.
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        combine: An associative and commutative operator.
        identity: The identity element of `combine`.
        dst: An array of one element, for the result.
        src: The values.

    Raises:
        If `dst` is not one element long, or a launch fails.
    """
    require_nvidia["reduce"]()
    reduce(queue, pass_through[T], combine, identity, dst, src)


def reduce[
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
    axis: Int,
) raises:
    """Enqueues the reduction along one `axis` of the inputs. A negative one counts from the end.

    The outputs have the inputs' shape, without that axis or with an extent of 1 there.
    """
    require_nvidia["reduce"]()
    require_scalars["reduce", Args]()
    comptime signature = signature_of[
        "reduce", output_count[T](), len(Args), *Given
    ]()
    var operands = Operands("reduce", signature.outputs, *arrays)
    enqueue_along_axis[signature, "reduce"](
        queue, map, combine, identity, operands^, axis
    )


def reduce[
    T: Number, Combine: def(T, T) -> T, Dst: AnyType, Src: AnyType, //
](
    queue: Queue,
    ref[ImmutAnyOrigin] combine: Combine,
    identity: T,
    dst: Dst,
    src: Src,
    *,
    axis: Int,
) raises:
    """Enqueues the reduction of one input along an `axis`."""
    require_nvidia["reduce"]()
    reduce(queue, pass_through[T], combine, identity, dst, src, axis=axis)


def transform_reduce[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    T: Value,
    F: def(* args: * Args) -> Result,
    Combine: def(T, T) -> T,
    //,
    *Given: AnyType,
](
    queue: Queue,
    ref[ImmutAnyOrigin] function: F,
    combine: Combine,
    identity: T,
    *arrays: *Given,
) raises:
    """Enqueues a `transform` and a `reduce` as one pass over the arrays.

    Parameters:
        Args: The types that the function takes. Each input is cast to its argument's type.
        Result: A tuple of an element for each output, and then the value to reduce.
        T: That value's type: a number, or a tuple with one for each total.
        F: The function's type.
        Combine: The type of `combine`.
        Given: The types of the arrays.

    Args:
        queue: The queue or context to enqueue on.
        function: Takes one element of each input.
        combine: An associative and commutative operator.
        identity: The identity element of `combine`.
        arrays: The outputs, then the totals, of one element each, and then the inputs. An
            output may be one of the inputs.

    Raises:
        If the shapes do not match, the arrays overlap in any other way, or a launch fails.
    """
    require_nvidia["transform_reduce"]()
    comptime name = "transform_reduce"
    require_scalars[name, Args]()
    comptime stored = output_count[Result]() - 1
    comptime assert stored > 0, (
        "transform_reduce: the function must return a tuple of each output's"
        " element, and then the value to reduce"
    )
    comptime signature = signature_of[
        name, stored + output_count[T](), len(Args), *Given
    ]()
    enqueue_reduce[signature, name, stored=stored](
        queue,
        function,
        combine,
        identity,
        Operands(name, signature.outputs, *arrays),
    )
