"""The host side of a reduction along an axis."""

from rune.gpu import Queue, Shape
from rune.gpu._warp import Value

from .._core.axes import keep_axes, leader_of, simplify
from .._core.numbers import Number
from .._core.operands import Operands
from .._core.signature import Signature
from .axis_kernel import launch_axis_reduce


@always_inline
def enqueue_along_axis[
    Args: TypeList[Trait=Number, ...],
    T: Value,
    Map: def(* args: * Args) -> T,
    Combine: def(T, T) -> T,
    //,
    signature: Signature,
    name: StaticString,
](
    queue: Queue,
    map: Map,
    combine: Combine,
    identity: T,
    var kept: Operands,
    axis: Int,
) raises:
    var shape = kept.common_shape(kept.input_mask())
    if not -shape.rank <= axis < shape.rank:
        raise Error(t"{name}: the inputs' shape {shape} has no axis {axis}")
    var reduced = split_axes(kept, shape, 1 << axis % shape.rank)
    comptime width = signature.width(signature.outputs)
    comptime for along_reduced in [False, True]:
        if along_reduced == _is_reduced_inner(kept, reduced):
            return launch_axis_reduce[signature, name, width, along_reduced](
                queue, map, combine, identity, kept, reduced
            )


@no_inline
def split_axes(
    mut operands: Operands, shape: Shape, reduced_axes: Int
) raises -> Operands:
    """Checks the arrays, leaves them their kept axes, and returns the reduced ones, all simplified.

    An output has a stride of 0 along the reduced axes.
    """
    operands.broadcast(operands.input_mask(), shape)
    var dropped, squeezed = shape, shape
    for axis in reversed(range(shape.rank)):
        if reduced_axes >> axis & 1:
            dropped._remove(axis)
            squeezed._at(axis) = 1
    for i in range(operands.outputs):
        if operands[i].shape != squeezed:
            operands.broadcast_one(i, dropped)
        operands.require_no_overlap(i, allow_in_place=False)
        _ = operands[i].reshape(squeezed) and operands[i].broadcast(shape)
    var leader = leader_of(operands, operands.outputs)
    var reduced = operands.copy()
    keep_axes(operands, ~reduced_axes)
    keep_axes(reduced, reduced_axes)
    simplify(operands, leader)
    simplify(reduced, leader)
    return reduced^


@no_inline
def _is_reduced_inner(kept: Operands, reduced: Operands) -> Bool:
    """Tells whether the inputs' elements are closer along the reduced axis than along the others.
    """
    var leader = leader_of(reduced, reduced.outputs)
    if leader < 0 or kept.length(0) == 1:
        return True
    var along = reduced[leader].stride(reduced[0].shape.rank - 1)
    var across = kept[leader].stride(kept[0].shape.rank - 1)
    return reduced.length(0) > 1 and UInt(abs(along) - 1) < UInt(
        abs(across) - 1
    )
