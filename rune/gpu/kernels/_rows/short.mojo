"""The kernel of `transform_rows` for ragged rows of a few vectors.

Most elements of such rows are in an edge, and the L2 cache takes a whole write for each one that is
stored alone. So a warp collects its rows in shared memory, and stores them as whole vectors.
"""

from rune.gpu import (
    WARP_SIZE,
    block_idx,
    lane_id,
    syncwarp,
    thread_idx,
    unsafe_stack_allocation,
)
from rune.gpu._arch.control import no_unroll, opaque
from rune.gpu._arch.shared_memory import Shared
from rune.gpu._launching.pdl import wait_for_prior_grid

from .._core.axes import are_contiguous
from .._core.closures import Captured, restore
from .._core.numbers import Number
from .._core.operands import Operands
from .._core.strided import aligned_arrays
from .._core.words import VECTOR_BYTES, element, pack, unsigned
from .config import SHORT, SHORT_ROW_BLOCK
from .function import Roles, call as call_function
from .kernel import fragment_of, row_of
from .load_store import (
    as_arguments,
    load_row,
    packed_output,
    prefetch_rows,
    store_per_row,
)
from .params import RowArrays, RowCall, RowFragment
from .row import Row
from .team import Team

comptime _MAX_SHARED_BYTES = 48 * 1024


def has_short_variant(roles: Roles) -> Bool:
    var bytes = _staged_bytes(roles, roles.signature.outputs)
    return 0 < bytes <= _MAX_SHARED_BYTES and not roles.column_sum_count()


@no_inline
def can_stage(operands: Operands, matrices: Int, width: Int) -> Bool:
    """Tells whether the arrays are contiguous, and the output `matrices` start on a vector.
    """
    var outputs = matrices & ~operands.input_mask()
    var is_aligned = aligned_arrays(operands, width, 0) & outputs == outputs
    return is_aligned and are_contiguous(operands)


def _staged_bytes(roles: Roles, outputs: Int) -> Int:
    """Returns the shared memory that a block needs for its first `outputs`."""
    var bytes = 0
    for i in range(outputs):
        bytes += roles.signature.kinds[i].bytes * Int(roles.is_matrix(i))
    return bytes * roles.items * SHORT_ROW_BLOCK


@always_inline
def transform_short_rows[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    //,
    F: def(mut Row, /, * args: * Args) -> Result,
    roles: Roles,
](job: Tuple[RowCall[roles], Captured[F]]):
    ref call = job[0]
    var team = Team(in_warp=call.params.layout)
    var staging = _StagingBuffer[roles](call)
    wait_for_prior_grid()
    if team.index < call.params.rows:
        _process_row[roles](restore[F](job[1]), call, team, staging)
    # Each team has now read its row, and written its results to shared memory.
    syncwarp()
    comptime for i in range(roles.signature.outputs):
        comptime if roles.is_matrix(i):
            staging.flush[i](call.arrays)


# As in `_process_rows`, LLVM inlines all.
@__llvm_metadata(
    `llvm.flatten`=__mlir_attr.`""`, `llvm.alwaysinline`=__mlir_attr.`""`
)
def _process_row[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(mut Row, /, * args: * Args) -> Result,
    //,
    roles: Roles,
](
    function: F,
    call: RowCall[roles],
    team: Team,
    staging: _StagingBuffer[roles],
):
    var params = call.params
    var first = team.thread_rank * Int32(call.arrays.width)
    var fragment = fragment_of[roles, SHORT](params, team, first)
    var loaded = load_row[roles, SHORT](call, fragment, team.index)
    if thread_idx.x == 0:
        var start = opaque(team.index) * params.columns
        prefetch_rows[roles](call, start + params.prefetch_distance, team)
    var row = row_of(params, team, None, fragment, team.index)
    var result = call_function(
        function, row, as_arguments[Args, roles](loaded.vectors)
    )
    store_per_row[roles](
        call,
        team,
        call.strides.starts[SHORT](team.index, params.columns),
        result,
    )
    comptime for i in range(roles.signature.outputs):
        comptime if roles.is_matrix(i):
            staging.write[i](fragment, packed_output[roles, i](result))


struct _StagingBuffer[roles: Roles](TrivialRegisterPassable):
    """A warp's rows of each output, in shared memory."""

    comptime _width = Self.roles.width()
    comptime _Bits[i: Int] = unsigned[RowArrays[Self.roles].bytes[i]]

    var _memory: Shared[.uint8]
    var _start: Int
    """Where the warp's rows begin in the outputs."""
    var _length: Int32
    var _own_row: Int32

    @always_inline
    def __init__(out self, call: RowCall[Self.roles]):
        comptime bytes = _staged_bytes(Self.roles, Self.roles.signature.outputs)
        self._memory = unsafe_stack_allocation[
            bytes, UInt8, alignment=VECTOR_BYTES, address_space=.SHARED
        ]()
        var layout, columns = call.params.layout, Int32(call.params.columns)
        var first = (
            block_idx.x * SHORT_ROW_BLOCK + Int(Self._first_thread())
        ) >> Int(layout.lane_bits)
        var rows = Int32(WARP_SIZE) >> layout.lane_bits
        self._start = first * Int(columns)
        self._length = Int32(min(call.params.rows - first, Int(rows))) * columns
        self._length = max(self._length, 0)
        self._own_row = (Int32(lane_id()) >> layout.lane_bits) * columns

    @always_inline
    @staticmethod
    def _first_thread() -> Int32:
        return Int32(thread_idx.x) & -Int32(WARP_SIZE)

    @always_inline
    def _of[i: Int](self) -> Shared[Self._Bits[i]]:
        comptime before = _staged_bytes(Self.roles, i)
        return (
            self._memory.unsafe_offset(before)
            .unsafe_bitcast[Scalar[Self._Bits[i]]]()
            .unsafe_offset(Self._first_thread() * Int32(Self.roles.items))
        )

    @always_inline
    def write[
        i: Int
    ](
        self,
        fragment: RowFragment[Self.roles],
        vectors: RowFragment[Self.roles].Vectors,
    ):
        comptime Bits = Self._Bits[i]
        var bounds = fragment.bounds
        var own = self._of[i]().unsafe_offset(
            self._own_row + Int32(bounds.first)
        )
        comptime for vector in range(fragment.vectors):
            if bounds.has_any(vector):
                var first = own.unsafe_offset(bounds.offset(vector))
                var lanes = bounds.lanes(vector)
                comptime for lane in range(Self._width):
                    if lanes & (1 << UInt32(lane)):
                        first[unsafe_offset=lane] = element[Bits, Bits](
                            vectors[vector], lane
                        )

    @always_inline
    def flush[i: Int](self, outputs: RowArrays[Self.roles]):
        comptime width = Int32(Self._width)
        comptime alignment = Self._width * outputs.bytes[i]
        var staged, rows = self._of[i](), outputs.advanced(self._start)
        var whole, index = self._length & -width, Int32(lane_id()) * width
        while index < whole:
            no_unroll()
            var values = staged.unsafe_offset(index).unsafe_load[
                width=Self._width, alignment=alignment
            ]()
            rows.store[i](Int(index), pack(values))
            index += Int32(WARP_SIZE) * width
        index = whole + Int32(lane_id())
        if index < self._length:
            rows.as_scalars().store[i](
                Int(index), pack(staged[unsafe_offset=index])
            )
