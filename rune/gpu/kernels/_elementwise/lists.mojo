"""`transform_lists`: a user's function, applied to each element of many tensors.

The kernel's parameters hold a table of the tensors, so that one launch serves many and a CUDA
graph can capture it. A block finds its tensor by a binary search. Contiguous and strided tensors
have a kernel each.
"""

from rune.gpu import Queue, StaticTuple, block_idx, ceildiv, size_of, thread_idx
from rune.gpu._arch.control import no_unroll
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._launching.names import kernel_name
from rune.gpu._overlap import first_overlap
from rune.gpu._vendor import require_nvidia
from rune.gpu._view import View
from rune.gpu.tensor_list import Listed

from .._core.arrays import Arrays, VectorSplit
from .._core.axes import are_contiguous, leader_of, simplify
from .._core.closures import Captured, capture, restore
from .._core.kernel_launch import launch_body
from .._core.numbers import Number, output_count, require_scalars
from .._core.operands import Operands
from .._core.signature import Signature, signature_of
from .._core.traversal import ALIGNED, STRIDED, Traversal
from .kernel import THREADS, blocks_for, first_vector, steps, transform_tile

comptime _SMALL_PARAMETERS = 4032
# Mojo's PTX for sm_75 is too old for large parameters.
comptime _LARGE_PARAMETERS = 32704 if COMPUTE_CAPABILITY >= 8.0 else _SMALL_PARAMETERS

comptime _NAME = "transform_lists"
comptime _Views = Span[View, ImmUntrackedOrigin]


@fieldwise_init
struct _Entry[signature: Signature](TrivialRegisterPassable):
    """One tensor of each list."""

    var arrays: Arrays[Self.signature, Self.signature.width()]
    var length: Int

    @always_inline
    def blocks(self) -> Int:
        comptime vectors = THREADS * steps[Self.signature, ALIGNED]
        return ceildiv(self.length, vectors * self.arrays.width)

    @always_inline
    def split(self) -> VectorSplit[Self.signature.width()]:
        """Arrays that are misaligned relative to each other have no vectors."""
        var skew = self.arrays.skew()
        if self.arrays.are_aligned(-skew):
            return {self.length, skew = skew, has_margins = False}
        return {self.length, 0, self.length}


struct _Table[F: AnyType, Entry: Copyable & Deinitable, bytes: Int](Movable):
    """It takes at most `bytes`, unless that would not hold one entry."""

    comptime capacity = max(
        (Self.bytes - size_of[Captured[Self.F]]() - 32)
        // (size_of[Self.Entry]() + 4),
        1,
    )

    var captured: Captured[Self.F]
    var first_blocks: Array[Int32, Self.capacity]
    var entries: Array[Self.Entry, Self.capacity]
    var count: Int

    @always_inline
    def __init__(out self, function: Self.F):
        self.captured, self.count = capture(function), 0
        self.first_blocks = {uninitialized = True}
        self.entries = {uninitialized = True}

    @always_inline
    def find(self) -> Tuple[Int32, Int]:
        """Returns this block's entry, and its rank among that entry's blocks.
        """
        var first_blocks = self.first_blocks.unsafe_ptr()
        var low, high = Int32(0), Int32(self.count)
        while high - low > 1:
            var middle = (low + high) >> 1
            if first_blocks[unsafe_offset=middle] <= Int32(block_idx.x):
                low = middle
            else:
                high = middle
        return low, block_idx.x - Int(first_blocks[unsafe_offset=low])


comptime _DenseTable[F: AnyType, signature: Signature] = _Table[
    F, _Entry[signature], _LARGE_PARAMETERS
]
comptime _StridedTable[F: AnyType, signature: Signature] = _Table[
    F, Traversal[signature, STRIDED], _SMALL_PARAMETERS
]


comptime _ItemOf[L: Listed]: AnyType = L._Item


def transform_lists[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(* args: * Args) -> Result,
    //,
    *Given: Listed,
](queue: Queue, ref[ImmutAnyOrigin] function: F, *arrays: *Given) raises:
    """Enqueues a `transform` of the tensors at each index of several lists, in one launch.

    A launch holds several hundred contiguous tensors, or several strided ones.

    Parameters:
        Args: The types that the function takes. Each input is cast to its argument's type.
        Result: A number, or a tuple with one for each output. Each is cast to its output's dtype.
        F: The function's type.
        Given: The types of the lists.

    Args:
        queue: The queue or context to enqueue on.
        function: Takes one element of each input.
        arrays: A `TensorList` for each output, and then for each input. An output may be one
            of the inputs.

    Raises:
        If the lengths or the shapes do not match, tensors overlap in any other way, or a launch
        fails.
    """
    require_nvidia["transform_lists"]()
    require_scalars[_NAME, Args]()
    comptime signature = signature_of[
        _NAME, output_count[Result](), len(Args), *Given.map[_ItemOf]()
    ]()
    var lists = List[_Views]()
    comptime for i in range(len(Given)):
        lists.append(arrays[i]._rune_views())
    var dense = List[Tuple[_Entry[signature], Int]]()
    var strided = List[Tuple[Traversal[signature, STRIDED], Int]]()
    for index in range(_checked_count(lists, signature.outputs)):
        var operands = _checked_operands(lists, signature.outputs, index)
        if operands.length(0) == 0:
            continue
        if are_contiguous(operands):
            var entry = _Entry[signature]({operands}, operands.length(0))
            dense.append((entry, entry.blocks()))
        else:
            var elements = Traversal[signature, STRIDED](operands)
            var blocks = blocks_for[THREADS](elements)
            strided.append((elements^, blocks))
    _launch_tables[_transform_dense[F, signature], kernel_name[F](_NAME)](
        queue, function, dense
    )
    _launch_tables[
        _transform_strided[F, signature], kernel_name[F](_NAME + "_strided")
    ](queue, function, strided)


@always_inline
def _launch_tables[
    F: AnyType,
    Entry: Copyable & Deinitable,
    bytes: Int,
    //,
    body: def(_Table[F, Entry, bytes]) thin capturing -> None,
    name: String,
](queue: Queue, function: F, entries: List[Tuple[Entry, Int]]) raises:
    """Each entry comes with its number of blocks."""
    var table = _Table[F, Entry, bytes](function)
    var blocks = 0
    for index in range(len(entries)):
        table.entries[table.count] = entries[index][0].copy()
        table.first_blocks[table.count] = Int32(blocks)
        table.count += 1
        blocks += entries[index][1]
        if table.count == table.capacity or index == len(entries) - 1:
            launch_body[body, name, THREADS, min_blocks_per_sm=4](
                queue, table, grid=blocks
            )
            table.count, blocks = 0, 0


@no_inline
def _checked_count(lists: List[_Views], outputs: Int) raises -> Int:
    var count = len(lists[0])
    var names = Operands(_NAME, outputs)
    for i in range(len(lists)):
        if len(lists[i]) != count:
            raise Error(
                t"{_NAME}: {names.describe(i)} has {len(lists[i])} tensors,"
                t" and {names.describe(0)} has {count}"
            )
    var pair = first_overlap(lists, outputs)
    if pair:
        var a, b = pair.value()
        raise Error(
            t"{_NAME}: tensor {a % count} of {names.describe(a // count)}"
            t" overlaps tensor {b % count} of {names.describe(b // count)}"
        )
    return count


@no_inline
def _checked_operands(
    lists: List[_Views], outputs: Int, index: Int
) raises -> Operands:
    var operands = Operands(_NAME, outputs)
    for views in lists:
        operands.append(views[index])
    try:
        operands.match[has_shapes=True]()
        operands.require_no_overlap(allow_in_place=True)
    except error:
        raise Error(t"{error}, in tensor {index} of the lists")
    if not are_contiguous(operands):
        simplify(operands, leader_of(operands))
    return operands^


@always_inline
def _transform_dense[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    //,
    F: def(* args: * Args) -> Result,
    signature: Signature,
](table: _DenseTable[F, signature]):
    var index, block = table.find()
    var entry = table.entries.unsafe_ptr()[unsafe_offset=index]
    var elements = Traversal[signature, ALIGNED](entry.arrays, entry.split())
    ref function = restore[F](table.captured)
    var first = first_vector[signature, ALIGNED, THREADS](block)
    transform_tile[THREADS](function, elements, first)
    var i = block * THREADS + thread_idx.x
    while i < elements.split.ragged:
        no_unroll()
        _ = elements.map_ragged(function, i)
        i += entry.blocks() * THREADS


@always_inline
def _transform_strided[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    //,
    F: def(* args: * Args) -> Result,
    signature: Signature,
](table: _StridedTable[F, signature]):
    var index, block = table.find()
    transform_tile[THREADS](
        restore[F](table.captured),
        table.entries.unsafe_ptr()[unsafe_offset=index],
        first_vector[signature, STRIDED, THREADS](block),
    )
