"""Products on the tensor cores: `wgmma` on Hopper, and `mma` elsewhere."""

from rune.gpu import bitcast, mma
from rune.gpu._arch.wgmma import (
    WGMMA_K,
    WGMMA_MAX_N,
    SharedOperand,
    pin,
    wgmma,
    wgmma_commit_group,
    wgmma_wait_group,
)

from ._any_tile import AnyTile
from ._layout import STRIP_ROWS, Thread
from ._register import Tile
from ._shared import SharedTile
from ._swizzle import offset_of
from ._target import IS_HOPPER, WARPGROUP_WARPS

# A wait can leave at most so many later products running.
comptime _MAX_LATER = 3


comptime _Shared[T: AnyTile] = SharedTile[
    T._DTYPE, T._ROWS, T._COLUMNS, T._IS_TRANSPOSED
]
comptime _InRegisters[T: AnyTile, warps: Int] = Tile[
    T._DTYPE, T._ROWS, T._COLUMNS, warps
]
comptime Product[A: AnyTile, B: AnyTile, warps: Int] = Tile[
    .float32, A._ROWS, B._COLUMNS, warps
]


def _error[A: AnyTile, B: AnyTile]() -> String:
    if not B._IS_SHARED:
        return (
            "its second operand must be a SharedTile. A SharedBuffer makes one"
            " from a Tile"
        )
    if A._DTYPE != B._DTYPE or A._DTYPE not in (DType.bfloat16, DType.float16):
        return String(
            t"its operands must both be bfloat16 or both be float16, and are"
            t" {A._DTYPE} and {B._DTYPE}"
        )
    var shapes = String(
        t"cannot multiply {A._ROWS} by {A._COLUMNS} with {B._ROWS} by"
        t" {B._COLUMNS}: "
    )
    if A._COLUMNS != B._ROWS:
        return shapes + "the inner extents differ"
    if A._ROWS == 1 or B._ROWS % WGMMA_K or B._COLUMNS % 16:
        return shapes + "every extent must be a multiple of 16"
    if B._COLUMNS > WGMMA_MAX_N:
        return shapes + String(t"a product has at most {WGMMA_MAX_N} columns")
    return ""


@fieldwise_init
struct Dots(TrivialRegisterPassable):
    """Counts a block's products. The compiler knows the differences, so it costs nothing.
    """

    var started: UInt32
    var _running: UInt32

    @always_inline
    def start(mut self):
        self.started += 1
        self._running += 1

    @always_inline
    def wait_for(mut self, ticket: UInt32):
        """Skips a product that an earlier wait has covered, or ptxas would serialize the kernel.
        """
        var later = self.started - ticket
        if later < self._running:
            _wait_for_all_but[_MAX_LATER](later)
            self._running = later


@explicit_destroy("pass the result of dot_async to block.wait")
struct PendingDot[A: AnyTile, B: AnyTile, warps: Int, accumulates: Bool](
    Deinitable where False, Movable
):
    """A product that `Block.dot_async` has started. Only `Block.wait` can read or discard it.

    Parameters:
        A: The first operand's type.
        B: The second operand's type.
        warps: The block's `warps`.
        accumulates: Whether it adds to an earlier result.
    """

    comptime _Result = Product[Self.A, Self.B, Self.warps]
    # `mma` is synchronous, so it runs when that takes the fewest registers: at once if it frees
    # those of A, and otherwise at the wait.
    comptime _IS_DEFERRED = not IS_HOPPER and Self.A._IS_SHARED

    var _a: Self.A
    var _b: Self.B
    var _total: Self._Result
    var _ticket: UInt32

    @doc_hidden
    @always_inline
    def __init__(
        out self,
        thread: Thread,
        a: Self.A,
        b: Self.B,
        total: Self._Result,
        ticket: UInt32,
    ):
        comptime error = _error[Self.A, Self.B]()
        comptime assert not error, "dot: " + error
        self._a, self._b, self._total, self._ticket = a, b, total, ticket
        comptime if error:
            pass
        elif IS_HOPPER:
            _start_wgmma[Self.accumulates](self._total, thread, a, b)
        elif not Self._IS_DEFERRED:
            _run_mma(self._total, thread, a, b)

    @always_inline
    def _finish(deinit self, thread: Thread, mut dots: Dots) -> Self._Result:
        comptime if IS_HOPPER:
            dots.wait_for(self._ticket)
            comptime for strip in range(Self._Result._layout.strips()):
                var registers = _accumulators[strip](self._total)
                pin(registers)
                _set_accumulators[strip](self._total, registers)
        elif Self._IS_DEFERRED and not _error[Self.A, Self.B]():
            _run_mma(self._total, thread, self._a, self._b)
        _ = self._a^
        _ = self._b^
        return self._total


@always_inline
def _wait_for_all_but[limit: Int](later: UInt32):
    """The count is an immediate. The compiler knows `later`, and keeps one branch.
    """
    comptime if limit:
        if later < UInt32(limit):
            return _wait_for_all_but[limit - 1](later)
    wgmma_wait_group[limit]()


@always_inline
def _accumulators[
    strip: Int, spare: Int = 0
](total: Tile[.float32, ...]) -> Array[UInt32, total.columns // 2 + spare]:
    comptime count = total.columns // 2
    var registers = Array[UInt32, total.columns // 2 + spare](
        uninitialized=True
    )
    comptime for i in range(count):
        registers[i] = bitcast[.uint32](total._values[strip * count + i])
    return registers^


@always_inline
def _set_accumulators[
    strip: Int
](mut total: Tile[.float32, ...], registers: Array[UInt32, _]):
    comptime count = total.columns // 2
    comptime for i in range(count):
        total._values[strip * count + i] = bitcast[.float32](registers[i])


def _in_shared[T: AnyTile](*, is_k_major: Bool) -> SharedOperand:
    comptime panels = _Shared[T]._panels
    return {panels.row_bytes(), panels.panel_bytes(), is_k_major}


@always_inline
def _start_wgmma[
    A: AnyTile, B: AnyTile, //, accumulates: Bool
](mut total: Tile[.float32, ...], thread: Thread, a: A, b: B):
    """The first strips of four warps are 64 adjacent rows, and so are their second strips.
    """
    comptime n, k = B._COLUMNS, B._ROWS
    comptime a_words = 1 if A._IS_SHARED else k // 4
    comptime a_layout = _in_shared[A](
        is_k_major=not A._IS_TRANSPOSED
    ) if A._IS_SHARED else SharedOperand.IN_REGISTERS
    comptime b_layout = _in_shared[B](is_k_major=B._IS_TRANSPOSED)
    comptime for strip in range(total._layout.strips()):
        var registers = _accumulators[strip, 1 + a_words](total)
        registers[n // 2] = rebind[_Shared[B]](b)._address >> 4
        comptime if A._IS_SHARED:
            var row = STRIP_ROWS * (
                thread.warp // WARPGROUP_WARPS * WARPGROUP_WARPS
                + UInt32(strip * total.warps)
            )
            var offset = offset_of[_Shared[A]._panels](
                0 if A._IS_TRANSPOSED else row, row if A._IS_TRANSPOSED else 0
            )
            registers[n // 2 + 1] = rebind[_Shared[A]](a)._address + offset >> 4
        else:
            var values = rebind[_InRegisters[A, total.warps]](a)._values
            comptime for i in range(a_words):
                registers[n // 2 + 1 + i] = bitcast[.uint32, 1](
                    values.slice[2, offset=2 * (strip * a_words + i)]()
                )
        wgmma[A._DTYPE, n, k, a_layout, b_layout, accumulates=accumulates](
            registers
        )
        _set_accumulators[strip](total, registers)
    wgmma_commit_group()


@always_inline
def _run_mma[
    A: AnyTile, B: AnyTile
](mut total: Tile[.float32, ...], thread: Thread, a: A, b: B):
    """Each fragment of B serves all of a warp's strips."""
    comptime layout = total._layout
    comptime Fragment = SIMD[A._DTYPE, 8]
    var b_rows = rebind[_Shared[B]](b).transposed()
    var b_first = b_rows._lane_address[across_first=True](0, thread.lane)
    comptime for k in range(0, B._ROWS, 16):
        var left = Array[Fragment, layout.strips()](fill=0)
        comptime for strip in range(layout.strips()):
            left[strip] = _left_fragment[total.warps, strip, k](thread, a)
        comptime for column in range(0, B._COLUMNS, 16):
            var right = rebind[Fragment](b_rows._fragment[column, k](b_first))
            comptime for strip in range(layout.strips()):
                comptime for half in range(2):
                    comptime r, c = 2 * strip, column // 4 + 2 * half
                    var before = total._slice[r, c, 4]()
                    var after = before
                    mma(
                        after,
                        left[strip],
                        right.slice[4, offset=4 * half](),
                        before,
                    )
                    total._insert[r, c](after)


@always_inline
def _left_fragment[
    A: AnyTile, //, warps: Int, strip: Int, k: Int
](thread: Thread, a: A) -> SIMD[A._DTYPE, 8]:
    comptime if A._IS_SHARED:
        ref tile = rebind[_Shared[A]](a)
        return tile._fragment[strip * STRIP_ROWS * warps, k](
            tile._lane_address(thread.strip(), thread.lane)
        )
    else:
        return rebind[_InRegisters[A, warps]](a)._slice[2 * strip, k // 4, 8]()
