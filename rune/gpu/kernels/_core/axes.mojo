"""Rearranging the axes of arrays that all have one shape, so that a kernel has few to index."""

from .operands import Operands


@no_inline
def are_contiguous(operands: Operands) -> Bool:
    for i in range(operands.count):
        if not operands[i].is_contiguous():
            return False
    return True


@no_inline
def keep_axes(mut operands: Operands, mask: Int):
    """Drops the axes that are not in the mask, as if at their index 0."""
    for axis in reversed(range(operands[0].shape.rank)):
        if not mask >> axis & 1:
            for i in range(operands.count):
                operands[i].remove_axis(axis)


@no_inline
def swap_axes(mut operands: Operands, a: Int, b: Int):
    for i in range(operands.count):
        operands[i].swap_axes(a, b)


@no_inline
def leader_of(operands: Operands, first: Int = 0) -> Int:
    """Returns the array whose layout a kernel should follow, or -1 if none is in memory.

    It is the first from `first` on that is broadcast along the fewest axes.
    """
    var leader, fewest = -1, Int.MAX
    for i in range(first, operands.count):
        ref view = operands[i]
        var repeated = 0
        for axis in range(view.shape.rank):
            repeated += Int(view.extent(axis) > 1 and view.stride(axis) == 0)
        if view.element_bytes and repeated < fewest:
            leader, fewest = i, repeated
    return leader


@no_inline
def simplify(mut operands: Operands, leader: Int = -1) raises:
    """Merges the axes that every array steps through as one. At least one axis is left.

    With a `leader`, the axes are first sorted into the order of its memory.
    """
    var stepped = 0
    for axis in range(operands[0].shape.rank):
        stepped |= Int(operands[0].extent(axis) != 1) << axis
    keep_axes(operands, stepped)
    if leader >= 0:
        _sort_axes(operands, leader)
    for inner in reversed(range(1, operands[0].shape.rank)):
        var extent, can_merge = operands[0].extent(inner), True
        for i in range(operands.count):
            ref view = operands[i]
            can_merge &= view.stride(inner - 1) == extent * view.stride(inner)
        for i in range(operands.count if can_merge else 0):
            operands[i].extent(inner) *= operands[i].extent(inner - 1)
            operands[i].remove_axis(inner - 1)
    for i in range(operands.count if stepped == 0 else 0):
        operands[i].insert_axis(0, 1, 1)


def _sort_axes(mut operands: Operands, leader: Int):
    """An insertion sort by falling stride. A broadcast axis sorts first."""
    for last in range(1, operands[0].shape.rank):
        for axis in range(last, 0, -1):
            var outer = UInt(abs(operands[leader].stride(axis - 1)) - 1)
            if outer < UInt(abs(operands[leader].stride(axis)) - 1):
                swap_axes(operands, axis - 1, axis)
