"""Arrays that take no memory, and a marker for the arrays of `transform_rows`."""

from rune.gpu import Shape
from rune.gpu._view import ArrayKind, View, Viewable


@fieldwise_init
struct Indices(TrivialRegisterPassable, Viewable):
    """A virtual input whose element `i` is the number `i`. It takes no memory.

    Beside tensors of its length, it numbers their elements in row-major order.
    """

    var length: Int
    """The number of elements."""

    @staticmethod
    def _rune_kind() -> ArrayKind:
        return {.int, 0, False, False}

    @always_inline
    def _rune_view(self) -> View:
        return {0, 0, length = self.length}


struct Coordinates(ImplicitlyCopyable, Viewable):
    """A virtual input whose every element is its own index along one axis. It takes no memory.
    """

    var _view: View

    @no_inline
    def __init__(out self, shape: Shape, axis: Int) raises:
        """Makes the coordinates.

        Args:
            shape: Their shape.
            axis: The axis. A negative one counts from the end.

        Raises:
            If the shape lacks the axis.
        """
        self._view = View(0, 0, shape, {fill = 0})
        self._view.stride(shape._axis(axis)) = 1

    @staticmethod
    def _rune_kind() -> ArrayKind:
        return {.int, 0, False, True}

    @always_inline
    def _rune_view(self) -> View:
        return self._view


@fieldwise_init
struct PerColumn[T: ImplicitlyCopyable & Deinitable](ImplicitlyCopyable):
    """Marks an array of `transform_rows` as having one element for each column.

    An input is broadcast to every row. An output receives the sum over the rows.

    Parameters:
        T: The array's type.
    """

    var array: Self.T
    """The array."""
