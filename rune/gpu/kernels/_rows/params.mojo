"""The parameters that the host passes to the kernel of `transform_rows`."""

from .._core.arrays import Arrays
from .._core.index_map import IndexMap, Offsets
from .._core.operands import Operands
from .config import ALIGNED, SHORT
from .fragment import Fragment
from .function import Roles
from .shifted import Shifts
from .team import TeamLayout

comptime RowArrays[roles: Roles] = Arrays[roles.signature, roles.width()]
comptime RowFragment[roles: Roles] = Fragment[roles.items, roles.width()]


@fieldwise_init
struct RowParams(TrivialRegisterPassable):
    """The kernel's scalar parameters. Teams loop over the rows with a stride of `teams`.
    """

    var rows: Int
    var columns: Int
    var row_stride: Int
    """That of the first matrix, along its innermost leading axis."""
    var inverse_columns: Float32
    var inner_rows: Int
    """The number of rows after the first with at least a vector of the matrix on each side."""
    var teams: Int
    var chunks: Int
    var layout: TeamLayout
    var signals: Int
    """The address of the blocks' signals, or 0."""
    var prefetch_distance: Int
    """How many elements ahead to prefetch."""
    var prefetch_length: Int
    """How many elements each block prefetches at a time."""
    var is_in_place: Bool


struct RowStrides[roles: Roles](Copyable):
    """Where each array's rows and columns are. For flat arrays it is empty."""

    comptime _count = Self.roles.signature.count
    comptime _has_shapes = Self.roles.signature.has_shapes()

    var _rows: Array[IndexMap[Self._count], Int(Self._has_shapes)]
    var _columns: Array[Int, Self._count * Int(Self._has_shapes)]
    var _contiguous: Array[Bool, Self._count * Int(Self._has_shapes)]

    @always_inline
    def __init__(out self, operands: Operands, leading: Operands):
        """`leading` holds the arrays' simplified leading axes."""
        self._rows = {uninitialized = True}
        self._columns = {uninitialized = True}
        self._contiguous = {uninitialized = True}
        comptime if Self._has_shapes:
            self._rows.unsafe_ptr().unsafe_write({leading})
            for i in range(Self._count):
                self._columns[i] = operands[i].last_stride()
                self._contiguous[i] = operands[i].is_contiguous()

    @always_inline
    def starts[
        variant: Int
    ](self, index: Int, columns: Int) -> Offsets[Self._count]:
        """Returns where a row starts in each matrix, and its element of each per-row array.
        """
        comptime if Self._has_shapes and variant != SHORT:
            return self._rows.unsafe_ptr()[].offsets(index)
        var starts = Offsets[Self._count](fill=index)
        comptime for i in range(Self._count):
            comptime if Self.roles.is_matrix(i):
                starts[i] *= columns
        return starts

    @always_inline
    def of_columns[i: Int, variant: Int](self) -> Int:
        comptime if Self._has_shapes and variant != ALIGNED:
            return self._columns[i]
        return 1

    @always_inline
    def is_contiguous[i: Int](self) -> Bool:
        comptime if Self._has_shapes:
            return self._contiguous[i]
        return True


struct RowCall[roles: Roles](Copyable):
    """All that a kernel is given but the function."""

    var arrays: RowArrays[Self.roles]
    var params: RowParams
    var strides: RowStrides[Self.roles]

    @always_inline
    def __init__(
        out self, operands: Operands, leading: Operands, params: RowParams
    ):
        self.arrays = {operands}
        self.params = params
        self.strides = {operands, leading}

    @always_inline
    def shifts(self) -> Shifts[Self.roles.width()]:
        var skew = self.arrays.skew[Self.roles.first_matrix()]()
        return {self.params.columns, self.params.row_stride, skew}
