"""Tensors with any leading axes, as one or more batches of matrices."""

from rune.gpu import Shape
from rune.gpu._overlap import may_overlap, may_self_overlap
from rune.gpu._view import View

from .._core.axes import keep_axes, simplify
from .._core.operands import Operands
from .arguments import in_view
from .product import Product


struct Batches(Movable):
    """The innermost leading axes that have one stride are a batch. The others count launches.
    """

    var count: Int
    var _name: StaticString
    var _matrices: Array[View, 3]
    var _leading: Operands

    @no_inline
    def __init__(
        out self, name: StaticString, var c: View, var a: View, var b: View
    ) raises:
        """Checks the shapes as NumPy's `matmul` does."""
        var given = [c.shape, a.shape, b.shape]
        if b.shape.rank == 1:
            b.insert_axis(1, 1, 1)
            c.insert_axis(c.shape.rank, 1, 1)
        if a.shape.rank == 1 and c.shape.rank:
            a.insert_axis(0, 1, 1)
            c.insert_axis(c.shape.rank - 1, 1, 1)
        var matches = min(a.shape.rank, b.shape.rank, c.shape.rank) >= 2
        matches &= a.shape[-1] == b.shape[-2] and a.shape[-2] == c.shape[-2]
        matches &= b.shape[-1] == c.shape[-1]
        if not (matches and _broadcast(a, c.shape) and _broadcast(b, c.shape)):
            raise Error(
                t"{name}: cannot multiply {given[1]} and {given[2]} into"
                t" {given[0]}"
            )
        self._name = name
        self._matrices = [c, a, b]
        self._leading = Operands(name, 1)
        var axes = c.shape.rank - 2
        for view in self._matrices:
            self._leading.append(view)
        keep_axes(self._leading, (1 << axes) - 1)
        simplify(self._leading)
        var shape = self._leading[0].shape
        self.count = shape.size() // max(shape[-1], 1)
        # `Product` checks only within a launch.
        if self.count > 1 and may_self_overlap(c):
            raise Error(t"{name}: c's strides make its elements overlap")
        if self.count > 1 and (may_overlap(c, a) or may_overlap(c, b)):
            raise Error(t"{name}: c overlaps an operand")
        for i in range(3):
            ref view = self._matrices[i]
            for _ in range(axes):
                view.remove_axis(0)
            view.insert_axis(0, shape[-1], self._leading[i].last_stride())

    @no_inline
    def __getitem__(self, var index: Int) raises -> Product:
        var views = self._matrices.copy()
        var shape = self._leading[0].shape
        for axis in reversed(range(shape.rank - 1)):
            for i in range(3):
                var offset = index % shape[axis] * self._leading[i].stride(axis)
                views[i].address += offset * views[i].element_bytes
            index //= shape[axis]
        return {
            in_view(views[0]),
            in_view(views[1]),
            in_view(views[2]),
            self._name,
        }

    @no_inline
    def only(self) raises -> Product:
        """Returns the one batch that an epilogue's rows can count through."""
        if self.count > 1:
            raise Error(
                t"{self._name}: with an epilogue or scales, the leading axes"
                t" must flatten to one in each tensor"
            )
        return self[0]


def _broadcast(mut operand: View, var shape: Shape) -> Bool:
    """Gives an operand the leading axes of `shape`."""
    shape._at(shape.rank - 2) = operand.shape[-2]
    shape._at(shape.rank - 1) = operand.shape[-1]
    return operand.broadcast(shape)
