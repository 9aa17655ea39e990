"""Prefetching, loading and storing one row of all the arrays of `transform_rows`."""

from rune.gpu import StaticTuple, size_of
from rune.gpu._arch.control import opaque
from rune.gpu._convert import convert

from .._core.index_map import Offsets
from .._core.numbers import Number, as_number, output_at
from .._core.words import Words, pack
from .config import ALIGNED, LONG, RAGGED, SHORT
from .function import Roles
from .params import RowArrays, RowCall, RowFragment
from .row import Row
from .team import Team

comptime _Loaded[roles: Roles] = StaticTuple[
    RowFragment[roles].Vectors, roles.signature.count
]


@always_inline
def prefetch_rows[roles: Roles](call: RowCall[roles], first: Int, team: Team):
    """The team's blocks prefetch consecutive ranges into L2, starting at element `first`.
    """
    var params = call.params
    var start = first + Int(team.block_rank) * params.prefetch_length
    var end = min(start + params.prefetch_length, params.rows * params.columns)
    comptime for i in range(roles.signature.outputs, roles.signature.count):
        comptime if roles.is_matrix(i):
            if call.strides.is_contiguous[i]():
                call.arrays.prefetch[i](start, end)


@fieldwise_init
struct _PendingLoads[roles: Roles, variant: Int](TrivialRegisterPassable):
    """A thread's loads of one row, which may still be in flight."""

    var vectors: _Loaded[Self.roles]
    var column_zero: StaticTuple[Words, Self.roles.signature.count]

    @always_inline
    def padded(self, fragment: RowFragment[Self.roles]) -> _Loaded[Self.roles]:
        """Pads a ragged row's head and tail, which waits for the loads."""
        comptime signature = Self.roles.signature
        var vectors = self.vectors
        comptime for i in range(signature.outputs, signature.count):
            comptime if Self.variant in (RAGGED, LONG) and Self.roles.is_matrix(
                i
            ):
                comptime bytes = RowArrays[Self.roles].bytes[i]
                fragment.pad_edge[bytes](vectors[i], self.column_zero[i])
        return vectors


@always_inline
def load_row[
    roles: Roles, variant: Int
](
    call: RowCall[roles], fragment: RowFragment[roles], index: Int
) -> _PendingLoads[roles, variant]:
    var arrays, params = call.arrays, call.params
    var loaded = _Loaded[roles](fill=RowFragment[roles].Vectors(fill=0))
    var starts = call.strides.starts[variant](index, params.columns)
    var is_inner = UInt(index - 1) < UInt(params.inner_rows)
    var column_zero = StaticTuple[Words, roles.signature.count](fill=0)
    comptime inputs = range(roles.signature.outputs, roles.signature.count)
    comptime for i in inputs:
        comptime if roles.is_per_row(i):
            loaded[i][0] = arrays.as_scalars().load[i](starts[i])
        elif variant == ALIGNED or variant == SHORT:
            comptime is_matrix = roles.is_matrix(i)
            var start = starts[i] if is_matrix else 0
            comptime if variant == SHORT:
                loaded[i] = fragment.load_short[i](arrays, start)
            else:
                loaded[i] = fragment.load_aligned[i](arrays, start)
        elif roles.is_per_column(i):
            loaded[i] = fragment.load_aligned[i](
                arrays, call.shifts().start(index)
            )
        else:
            if params.columns:
                column_zero[i] = arrays.as_scalars().load[i](starts[i])
    comptime for i in inputs:
        comptime if variant in (RAGGED, LONG) and roles.is_matrix(i):
            loaded[i] = fragment.load_ragged[i](
                arrays,
                starts[i],
                column_zero[i],
                stride=call.strides.of_columns[i, variant](),
                is_inner=is_inner & call.strides.is_contiguous[i](),
            )
    return {loaded, column_zero}


@always_inline
def as_arguments[
    Args: TypeList[Trait=Number, ...], roles: Roles
](loaded: _Loaded[roles]) -> Tuple[*Args]:
    comptime width = roles.width()
    var values = Tuple[*Args]()
    comptime for a in range(len(Args)):
        comptime i = roles.signature.outputs + a
        comptime simd_type = roles.types[i]
        var vectors = loaded[i]
        var items = SIMD[simd_type.dtype, simd_type.width]()
        comptime for item in range(simd_type.width):
            items[item] = RowArrays[roles].element[i, simd_type.dtype](
                vectors[item // width], item % width
            )
        values[a] = as_number[Args[a]](items)
    return values


@always_inline
def store_offsets[
    roles: Roles, variant: Int
](call: RowCall[roles], fragment: RowFragment[roles], index: Int) -> Offsets[
    roles.signature.count
]:
    """Returns where this thread's first vector goes in each matrix, or a row's single result.

    If they were computed at the store, all their terms would stay live until then.
    """
    var offsets = call.strides.starts[variant](index, call.params.columns)
    comptime first = roles.first_matrix()
    comptime for i in range(roles.signature.outputs):
        comptime if roles.is_matrix(i) and (
            i == first or roles.signature.has_shapes()
        ):
            var stride = call.strides.of_columns[i, variant]()
            offsets[i] = opaque(offsets[i] + fragment.bounds.first * stride)
        elif roles.is_matrix(i):
            offsets[i] = offsets[first]
    return offsets


@always_inline
def store_row[
    Result: AnyType, //, roles: Roles, variant: Int
](
    call: RowCall[roles],
    fragment: RowFragment[roles],
    mut row: Row,
    offsets: Offsets[roles.signature.count],
    result: Result,
):
    if call.params.is_in_place and not row._has_reduced:
        # Other threads must have copied their padding before it is overwritten.
        row._team.synchronize()
    store_per_row[roles](call, row._team, offsets, result)
    comptime for i in range(roles.signature.outputs):
        comptime if roles.is_matrix(i):
            comptime leads = i == roles.first_matrix() and not roles.signature.has_shapes()
            fragment.store[i, leads=leads](
                call.arrays,
                offsets[i],
                call.strides.of_columns[i, variant](),
                packed_output[roles, i](result),
            )


@always_inline
def store_per_row[
    Result: AnyType, //, roles: Roles
](
    call: RowCall[roles],
    team: Team,
    offsets: Offsets[roles.signature.count],
    result: Result,
):
    comptime for i in range(roles.signature.outputs):
        comptime if roles.is_per_row(i):
            if team.thread_rank == 0:
                call.arrays.as_scalars().store[i](
                    offsets[i],
                    pack(output_at[i, RowArrays[roles].dtype[i]](result)),
                )


@always_inline
def packed_output[
    Result: AnyType, //, roles: Roles, i: Int
](result: Result, out vectors: RowFragment[roles].Vectors):
    comptime width = roles.width()
    var items = output_at[i, roles.types[i].dtype, roles.items](result)
    vectors = {fill = 0}
    comptime for vector in range(RowFragment[roles].vectors):
        var values = items.slice[width, offset=vector * width]()
        vectors[vector] = pack(convert[RowArrays[roles].dtype[i]](values))


struct ColumnSums[roles: Roles]:
    """A thread's partial column sums, one for each `PerColumn` output."""

    comptime _Part = SIMD[Self.roles.sum_dtype(), Self.roles.items]

    var _parts: Array[Self._Part, Self.roles.signature.outputs]

    @always_inline
    def __init__(out self):
        self._parts = {fill = 0}

    @always_inline
    def add[Result: AnyType](mut self, result: Result):
        comptime for i in range(Self.roles.signature.outputs):
            comptime if Self.roles.is_column_sum(i):
                self._parts[i] += output_at[
                    i, Self._Part.dtype, Self.roles.items
                ](result)

    @always_inline
    def save(
        self,
        arrays: RowArrays[Self.roles],
        fragment: RowFragment[Self.roles],
        team: Team,
        *,
        accumulate: Bool,
    ):
        """Saves the sums to the team's row of scratch memory."""
        comptime for i in range(Self.roles.signature.outputs):
            comptime if Self.roles.is_column_sum(i):
                var row_bytes = (
                    fragment.bounds.columns * size_of[Self._Part.dtype]()
                )
                var address = arrays.addresses[i] + team.index * row_bytes
                fragment.save(address, self._parts[i], accumulate=accumulate)
