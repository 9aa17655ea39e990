"""Moving a register tile to and from a tensor, with no shared memory in between.

Each index is an `Int` or an integer `Tile`. A thread first finds the address of each of its rows,
from the indices that do not vary along a row.
"""

from rune.gpu import Atomic, Ordering, Tensor, bitcast, shuffle_xor, size_of
from rune.gpu._arch.control import opaque

from ._any_tile import AnyTile
from ._layout import Layout, Thread
from ._register import Tile

comptime LOAD, STORE, ADD = 0, 1, 2
comptime Global[dtype: DType] = Pointer[
    Scalar[dtype], MutUntrackedOrigin, address_space=.GLOBAL
]


@always_inline
def write[operation: Int](address: Int, values: SIMD):
    """Stores or adds an aligned vector."""
    var place = Global[values.dtype](unsafe_from_address=address)
    comptime if operation == STORE:
        place.unsafe_store[alignment=size_of[type_of(values)]()](values)
    else:
        comptime for i in range(values.length):
            _ = Atomic[Scalar[values.dtype], scope="device"].fetch_add[
                ordering=Ordering.RELAXED
            ](place.unsafe_offset(i), values[i])


@always_inline
def _transfer[
    operation: Int, row_slot: Int, column_slot: Int, width: Int = 1
](mut tile: Tile, address: Int):
    comptime if operation == LOAD:
        comptime alignment = width * size_of[tile.dtype]()
        var place = Global[tile.dtype](unsafe_from_address=address)
        tile._insert[row_slot, column_slot](
            place.unsafe_load[width=width, alignment=alignment]()
        )
    else:
        write[operation](address, tile._slice[row_slot, column_slot, width]())


def _varies_across[T: AnyType]() -> Bool:
    comptime if conforms_to(T, AnyTile):
        return T._COLUMNS > 1
    return False


@always_inline
def _index_at[
    T: AnyType, //, layout: Layout, row_slot: Int, column_slot: Int
](index: T) -> Int:
    comptime if T == Int:
        return rebind[Int](index)
    elif conforms_to(T, AnyTile):
        comptime assert (
            T._DTYPE.is_integral() and not T._IS_SHARED
        ), "an index is an Int, or a Tile of integers"
        comptime assert T._ROWS in (1, layout.rows) and T._COLUMNS in (
            1,
            layout.columns,
        ), String(
            t"a {T._ROWS} by {T._COLUMNS} tile of indices does not broadcast to"
            t" {layout.shape()}"
        )
        ref tile = rebind[Tile[T._DTYPE, T._ROWS, T._COLUMNS, layout.warps]](
            index
        )
        return Int(tile._get[row_slot, column_slot]())
    else:
        comptime assert False, "an index is an Int, or a Tile of integers"


@fieldwise_init
struct _Location(TrivialRegisterPassable):
    var address: Int
    var exists: Bool

    @always_inline
    def along(self, index: Int, extent: Int, stride_bytes: Int) -> Self:
        return {
            self.address + index * stride_bytes,
            self.exists & (UInt(index) < UInt(extent)),
        }

    @always_inline
    def along(self, tensor: Tensor, axis: Int, index: Int) -> Self:
        var stride_bytes = tensor.stride(axis) * size_of[tensor.dtype]()
        return self.along(index, tensor.shape[axis], stride_bytes)


@always_inline
def _origin[
    operation: Int, layout: Layout, rank: Int
](tensor: Tensor, thread: Thread) -> _Location:
    """Several threads hold each element of a row or a column, and only one may write it.
    """
    comptime assert (
        operation == LOAD or tensor.mut
    ), "an In is read-only; declare it as an Out"
    tensor._require_rank(rank)
    var is_owner = (layout.columns > 1 or thread.column() == 0) and (
        layout.rows > 1 or thread.row() == 0
    )
    return {Int(tensor.unsafe_ptr()), operation == LOAD or is_owner}


@always_inline
def access_elements[
    operation: Int, *Ts: AnyType
](
    thread: Thread,
    tensor: Tensor,
    mut tile: Tile[tensor.dtype, ...],
    *index: *Ts,
):
    """Every index is an element's own, as in NumPy's advanced indexing."""
    comptime layout = tile._layout
    var origin = _origin[operation, layout, len(Ts)](tensor, thread)
    comptime for r in range(layout.row_slots()):
        var row = origin
        comptime for axis in range(len(Ts)):
            comptime if not _varies_across[Ts[axis]]():
                row = row.along(
                    tensor, axis, _index_at[layout, r, 0](index[axis])
                )
        comptime for c in range(layout.column_slots()):
            var element = row
            comptime for axis in range(len(Ts)):
                comptime if _varies_across[Ts[axis]]():
                    element = element.along(
                        tensor, axis, _index_at[layout, r, c](index[axis])
                    )
            if element.exists:
                _transfer[operation, r, c](tile, element.address)


@always_inline
def access_block[
    operation: Int, *Ts: AnyType, is_masked: Bool = False
](
    thread: Thread,
    tensor: Tensor,
    mut tile: Tile[tensor.dtype, ...],
    mask: tile._Of[.bool],
    end: Int,
    *index: *Ts,
):
    """The tile's axes of more than one element are the tensor's last, and an `Int` is their start.
    """
    comptime layout, rank = tile._layout, len(Ts)
    comptime column_axis = rank - 1 if layout.columns > 1 else rank
    comptime row_axis = column_axis - 1 if layout.rows > 1 else rank
    comptime assert column_axis >= 0 and row_axis >= 0, String(
        t"a {layout.shape()} tile needs an index for each of its axes"
    )
    var rows = Array[_Location, layout.row_slots()](
        fill=_origin[operation, layout, rank](tensor, thread)
    )
    comptime for r in range(layout.row_slots()):
        comptime for axis in range(column_axis):
            comptime assert not _varies_across[
                Ts[axis]
            ](), "only gather and scatter take indices that vary along a row"
            var i = _index_at[layout, r, 0](index[axis])
            comptime if axis == row_axis and Ts[axis] == Int:
                i += Int(thread.row()) + comptime (layout.row(r))
            rows[r] = rows[r].along(tensor, axis, i)
            rows[r].exists &= axis != row_axis or i < end
    comptime if layout.columns == 1:
        comptime for r in range(layout.row_slots()):
            if rows[r].exists and mask._get[r, 0]():
                _transfer[operation, r, 0](tile, rows[r].address)
    else:
        comptime assert (
            Ts[rank - 1] == Int
        ), "only gather and scatter take a tile of columns"
        var column = rebind[Int](index[rank - 1])
        comptime if not is_masked:
            comptime width = _vector_width(
                operation, size_of[tensor.dtype](), layout.columns
            )
            if _has_vectors[width, rank](tensor, column):
                return _access_vectors[operation, width](
                    thread, tile, rows, column, tensor.shape[rank - 1]
                )
        # Otherwise the compiler would hoist every column's offset out of the kernel's loops.
        var stride = Int(
            opaque(Int64(tensor.stride(rank - 1) * size_of[tensor.dtype]()))
        )
        var first = Int(opaque(Int64(column + Int(thread.column()))))
        comptime for c in range(layout.column_slots()):
            var i = first + comptime (layout.column(c))
            comptime for r in range(layout.row_slots()):
                var element = rows[r].along(i, tensor.shape[rank - 1], stride)
                if element.exists & mask._get[r, c]():
                    _transfer[operation, r, c](tile, element.address)


@always_inline
def _has_vectors[width: Int, rank: Int](tensor: Tensor, column: Int) -> Bool:
    """Whether every vector of a row is aligned, and wholly inside the tensor or outside it.
    """
    var elements = Int(tensor.unsafe_ptr()) // size_of[tensor.dtype]()
    elements |= column | tensor.shape[rank - 1]
    comptime for axis in range(rank - 1):
        elements |= tensor.stride(axis)
    return tensor.stride(rank - 1) == 1 and elements % width == 0


def _vector_width(operation: Int, element_bytes: Int, columns: Int) -> Int:
    """Four lanes' pairs of 16-bit elements are half a sector, so a store first doubles them.
    """
    return (
        4 if operation == STORE
        and element_bytes == 2
        and columns % 16 == 0 else 2
    )


@always_inline
def _access_vectors[
    operation: Int, width: Int
](
    thread: Thread,
    mut tile: Tile,
    rows: Array[_Location, _],
    column: Int,
    extent: Int,
):
    comptime layout, bytes = tile._layout, size_of[tile.dtype]()
    var is_odd = width == 4 and thread.lane % 2 == 1
    var first = column + Int(thread.column()) + (6 if is_odd else 0)
    comptime for r in range(layout.row_slots()):
        comptime for c in range(0, layout.column_slots(), width):
            var vector = rows[r].along(
                first + comptime (layout.column(c)), extent, bytes
            )
            comptime if width == 2:
                if vector.exists:
                    _transfer[operation, r, c, 2](tile, vector.address)
            else:
                # An even lane takes its neighbour's pair of the first 8 columns, and an odd lane
                # its neighbour's pair of the next 8.
                var left = bitcast[.uint32, 1](tile._slice[r, c, 2]())
                var right = bitcast[.uint32, 1](tile._slice[r, c + 2, 2]())
                var other = shuffle_xor(left if is_odd else right, 1)
                var words = other.join(right) if is_odd else left.join(other)
                if vector.exists:
                    Global[.uint32](
                        unsafe_from_address=vector.address
                    ).unsafe_store[alignment=8](words)
