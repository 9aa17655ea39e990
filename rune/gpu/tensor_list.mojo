"""`TensorList`, for an optimizer's many tensors."""

from ._view import View
from .tensor import Tensor

comptime InList[dtype: DType] = TensorList[dtype, ImmutAnyOrigin]
"""A `TensorList` that an op only reads.

Parameters:
    dtype: The element type.
"""

comptime OutList[dtype: DType] = TensorList[dtype, MutAnyOrigin]
"""A `TensorList` that an op may write.

Parameters:
    dtype: The element type.
"""


trait Listed:
    comptime _Item: AnyType

    def _rune_views(self) -> Span[View, ImmUntrackedOrigin]:
        ...


struct TensorList[mut: Bool, //, dtype: DType, origin: Origin[mut=mut]](
    Copyable, Listed, Sized
):
    """Tensors of one dtype and of any shapes. `transform_lists` runs on all of them in one launch.

    Parameters:
        mut: Whether they may be written.
        dtype: The element type.
        origin: `MutAnyOrigin` or `ImmutAnyOrigin`, as in `OutList` and `InList`.
    """

    comptime _Item: AnyType = Tensor[Self.dtype, Self.origin]

    var _views: List[View]

    def __init__(out self, *tensors: Tensor[Self.dtype, Self.origin]):
        """Makes a list.

        Args:
            tensors: Its first tensors, if any.
        """
        self._views = [tensor._rune_view() for tensor in tensors]

    @doc_hidden
    @implicit
    def __init__(out self: InList[Self.dtype], tensors: OutList[Self.dtype]):
        self._views = tensors._views.copy()

    def append(mut self, tensor: Tensor[Self.dtype, Self.origin]):
        """Adds a tensor at the end.

        Args:
            tensor: The tensor.
        """
        self._views.append(tensor._rune_view())

    def __len__(self) -> Int:
        """Counts the tensors.

        Returns:
            How many there are.
        """
        return len(self._views)

    def __getitem__(self, index: Int) raises -> Tensor[Self.dtype, Self.origin]:
        """Returns one tensor.

        Args:
            index: Its place in the list.

        Returns:
            The tensor.

        Raises:
            If the index is out of range.
        """
        if not 0 <= index < len(self):
            raise Error(t"a list of {len(self)} tensors has no index {index}")
        return {_view = self._views[index]}

    def slice(
        self, axis: Int, start: Int, end: Int = Int.MAX, step: Int = 1
    ) raises -> Self:
        """Takes `start:end:step` along one axis of each tensor.

        Args:
            axis: The axis.
            start: The first index.
            end: The index to stop before.
            step: The distance between the indices.

        Returns:
            The views.

        Raises:
            If a tensor lacks the axis, or `step` is 0.
        """
        var sliced = self.copy()
        for ref view in sliced._views:
            view.slice(view.shape._axis(axis), Slice(start, end, step))
        return sliced^

    @always_inline
    def _rune_views(self) -> Span[View, ImmUntrackedOrigin]:
        var first = self._views.unsafe_ptr().unsafe_origin_cast[
            ImmUntrackedOrigin
        ]()
        return {unsafe_ptr = first, length = len(self)}
