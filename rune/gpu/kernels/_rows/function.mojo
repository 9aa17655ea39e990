"""The role of each array, as inferred from the user's function, and the call to that function."""

from rune.gpu import StaticTuple
from rune.gpu._launching.device import HAS_CLUSTERS

from .._core.numbers import Number, SimdType, output_type, simd_type_of
from .._core.signature import Signature
from .._core.words import VECTOR_BYTES, bytes_of
from .config import LONG, MAX_LONG_THREADS
from .row import Row
from .shapes import RoleMasks


struct Roles(TrivialRegisterPassable):
    """Classifies each array as a matrix, a per-row value, a per-column input or a column sum.

    `types` holds the SIMD type in which the function takes or returns each array.
    """

    var signature: Signature
    var types: StaticTuple[SimdType, 16]
    var items: Int
    var words: Int
    """The registers needed for the packed inputs and the column sums."""

    def __init__(out self, signature: Signature):
        self.signature = signature
        self.types = {fill = SimdType(.int, 1)}
        self.items, self.words = 1, 0

    def is_per_row(self, i: Int) -> Bool:
        return self.types[i].width == 1

    def is_per_column(self, i: Int) -> Bool:
        return self.signature.kinds[i].is_per_column

    def is_matrix(self, i: Int) -> Bool:
        return not self.is_per_row(i) and not self.is_per_column(i)

    def is_column_sum(self, i: Int) -> Bool:
        return i < self.signature.outputs and self.is_per_column(i)

    def is_column_input(self, i: Int) -> Bool:
        return i >= self.signature.outputs and self.is_per_column(i)

    def has_vectors(self, i: Int) -> Bool:
        return not self.is_per_row(i) and not self.is_column_sum(i)

    def masks(self) -> RoleMasks:
        var masks = RoleMasks(0, 0)
        for i in range(self.signature.count):
            masks.matrices |= Int(self.is_matrix(i)) << i
            masks.per_row |= Int(self.is_per_row(i)) << i
        return masks

    def column_sum_count(self) -> Int:
        var count = 0
        for i in range(self.signature.outputs):
            count += Int(self.is_column_sum(i))
        return count

    def sum_dtype(self) -> DType:
        """Returns one type that is wide enough for every sum's terms and its output.
        """
        var has_floats, is_wide, is_signed = False, False, False
        for i in range(self.signature.outputs):
            if self.is_column_sum(i):
                var term = self.types[i].dtype
                var output = self.signature.kinds[i].dtype
                has_floats |= term.is_floating_point()
                is_signed |= term.is_signed()
                is_wide |= max(bytes_of(term), bytes_of(output)) >= 8
        if has_floats:
            return DType.float64 if is_wide else DType.float32
        for i in range(self.signature.outputs):
            # Unlike an integer, a float does not wrap round as the sum would.
            var output = self.signature.kinds[i].dtype
            is_wide |= self.is_column_sum(i) and output.is_floating_point()
        if is_wide:
            return DType.int64 if is_signed else DType.uint64
        return DType.int32

    def first_matrix(self) -> Int:
        """Returns the first matrix, whose alignment the vectors follow, or -1.
        """
        for i in range(self.signature.count):
            if self.is_matrix(i):
                return i
        return -1

    def width(self) -> Int:
        var width = self.items
        for i in range(self.signature.count):
            if self.has_vectors(i):
                width = min(
                    width, VECTOR_BYTES // self.signature.kinds[i].bytes
                )
        return width

    def max_threads(self, variant: Int) -> Int:
        """Returns the largest block size that leaves each thread the registers it is likely to need.
        """
        if self.column_sum_count():
            return MAX_LONG_THREADS if self.words <= 60 else 256
        if self.words <= 32 and variant != LONG:
            return 1024
        return MAX_LONG_THREADS if self.words <= 80 else 256

    def may_use_signals(self, variant: Int) -> Bool:
        """Column sums leave too few teams to hide a signal's latency, so they prefer clusters.
        """
        return variant != LONG and not (
            HAS_CLUSTERS and self.column_sum_count() > 0
        )

    def matrix_bytes(self) -> Int:
        """Returns the size of one element of each matrix that is read."""
        var bytes = 0
        for i in range(self.signature.outputs, self.signature.count):
            bytes += self.signature.kinds[i].bytes * Int(self.is_matrix(i))
        return bytes


def roles_of[
    signature: Signature, Args: TypeList[Trait=Number, ...], Result: AnyType
]() -> Roles:
    comptime roles = _roles_of[signature, Args, Result]()
    comptime assert (
        roles.first_matrix() >= 0
    ), "transform_rows: the function must take or return a RowPart of a matrix"
    comptime for i in range(signature.count):
        comptime assert (
            roles.is_per_row(i) or roles.types[i].width == roles.items
        ), "transform_rows: every RowPart must have the same number of items"
        comptime assert not (
            roles.is_per_row(i) and roles.is_per_column(i)
        ), "transform_rows: the function must treat a PerColumn as a RowPart"
        comptime assert (
            not roles.is_column_sum(i)
            or not roles.types[i].dtype.is_integral()
            or roles.sum_dtype().is_integral()
        ), "transform_rows: the sums must be all floats, or all integers"
        comptime assert roles.is_per_row(i) or signature.kinds[i].bytes, (
            "transform_rows: in place of Indices or Coordinates, use"
            " row.columns()"
        )
    return roles


def _roles_of[
    signature: Signature, Args: TypeList[Trait=Number, ...], Result: AnyType
]() -> Roles:
    var roles = Roles(signature)
    comptime for i in range(signature.count):
        comptime simd_type = _simd_type[signature.outputs, Args, Result, i]()
        roles.types[i] = simd_type
        roles.items = max(roles.items, simd_type.width)
        if i >= signature.outputs:
            roles.words += simd_type.width * signature.kinds[i].bytes // 4
    roles.words += (
        roles.column_sum_count()
        * roles.items
        * bytes_of(roles.sum_dtype())
        // 4
    )
    return roles


def _simd_type[
    outputs: Int, Args: TypeList[Trait=Number, ...], Result: AnyType, i: Int
]() -> SimdType:
    comptime if i < outputs:
        return output_type[Result, i]()
    else:
        return simd_type_of[Args[i - outputs]]()


@always_inline
def call[
    Args: TypeList[Trait=Number, ...],
    Result: AnyType,
    //,
    F: def(mut Row, /, * args: * Args) -> Result,
](function: F, mut row: Row, a: Tuple[*Args]) -> Result:
    """Calls `function(row, *a)`, which Mojo cannot write for a tuple."""
    comptime if len(Args) == 1:
        return _call(function, row, a[0])
    elif len(Args) == 2:
        return _call(function, row, a[0], a[1])
    elif len(Args) == 3:
        return _call(function, row, a[0], a[1], a[2])
    elif len(Args) == 4:
        return _call(function, row, a[0], a[1], a[2], a[3])
    elif len(Args) == 5:
        return _call(function, row, a[0], a[1], a[2], a[3], a[4])
    elif len(Args) == 6:
        return _call(function, row, a[0], a[1], a[2], a[3], a[4], a[5])
    elif len(Args) == 7:
        return _call(function, row, a[0], a[1], a[2], a[3], a[4], a[5], a[6])
    else:
        return _call(
            function, row, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]
        )


@always_inline
def _call[
    Args: TypeList[Trait=Number, ...],
    Result: AnyType,
    //,
    F: def(mut Row, /, * args: * Args) -> Result,
    *Given: Number,
](function: F, mut row: Row, *given: *Given) -> Result:
    comptime Pack = VariadicPack[
        origin=given.origin, element_trait=Number, False, *Args
    ]
    return function(row, *rebind[Pack](given))
