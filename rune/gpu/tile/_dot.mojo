"""Products on the tensor cores: `wgmma` on Hopper, and `mma` elsewhere."""

from rune.gpu import bitcast, mma, size_of
from rune.gpu._arch.mma import cvt_f16x2, mma_m16n8k32, ptx_type
from rune.gpu._arch.wgmma import (
    MAX_FP8_TERMS,
    WGMMA_K_BYTES,
    WGMMA_MAX_N,
    WGMMA_N_STEP,
    WgmmaOperand,
    WgmmaProduct,
    forget,
    pin,
    wgmma,
    wgmma_wait_group,
)
from rune.gpu._launching.device import COMPUTE_CAPABILITY

from ._any_tile import AnyTile
from ._layout import STRIP_ROWS, Thread
from ._register import Tile
from ._shared import Fragment, SharedTile
from ._swizzle import offset_of
from ._target import HAS_FP8, IS_HOPPER, WARPGROUP_WARPS

# A wait can leave at most so many later products running.
comptime _MAX_LATER = 3


comptime _Shared[T: AnyTile] = SharedTile[
    T._DTYPE, T._ROWS, T._COLUMNS, T._IS_TRANSPOSED, T._IS_DYNAMIC
]
comptime _InRegisters[T: AnyTile, warps: Int] = Tile[
    T._DTYPE, T._ROWS, T._COLUMNS, warps
]
comptime Product[A: AnyTile, B: AnyTile, warps: Int] = Tile[
    .float32, A._ROWS, B._COLUMNS, warps
]


def product_error[A: AnyTile, B: AnyTile]() -> String:
    if not B._IS_SHARED:
        return (
            "its second operand must be a SharedTile. A SharedBuffer makes one"
            " from a Tile"
        )
    var is_fp8 = A._DTYPE.is_float8() and B._DTYPE.is_float8()
    if not (
        ptx_type(A._DTYPE)
        and ptx_type(B._DTYPE)
        and (is_fp8 or A._DTYPE == B._DTYPE)
    ):
        return String(
            t"its operands must both be bfloat16, both be float16, or each be"
            t" float8_e4m3fn or float8_e5m2, and are {A._DTYPE} and {B._DTYPE}"
        )
    if is_fp8 and not HAS_FP8:
        return "FP8 needs sm_89 or later"
    if is_fp8 and (
        not A._IS_SHARED or A._IS_TRANSPOSED or not B._IS_TRANSPOSED
    ):
        return (
            "FP8 operands must both be stored along the inner axis: pass two"
            " SharedTiles, and only the second transposed"
        )
    var shapes = String(
        t"cannot multiply {A._ROWS} by {A._COLUMNS} with {B._ROWS} by"
        t" {B._COLUMNS}: "
    )
    if A._COLUMNS != B._ROWS:
        return shapes + "the inner extents differ"
    if A._ROWS == 1 or B._ROWS % 16 or B._COLUMNS % 16:
        return shapes + "every extent must be a multiple of 16"
    if B._COLUMNS > WGMMA_MAX_N:
        return shapes + String(t"a product has at most {WGMMA_MAX_N} columns")
    return ""


@fieldwise_init
struct WgmmaGroups(TrivialRegisterPassable):
    """Counts a block's commit groups, one for each product. The compiler knows the differences, so it costs nothing.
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

    comptime _IS_PROMOTED = Self.A._DTYPE.is_float8() and (
        Self.accumulates or Self.B._ROWS > MAX_FP8_TERMS
    )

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
        comptime error = product_error[Self.A, Self.B]()
        comptime assert not error, "dot: " + error
        self._a, self._b, self._total, self._ticket = a, b, total, ticket
        comptime if error:
            pass
        elif IS_HOPPER:
            # A product that may leave some columns alone starts from zeros.
            comptime adds = Self.accumulates or Self._IS_PROMOTED or Self.B._IS_DYNAMIC
            start_wgmma[adds, Self._IS_PROMOTED](self._total, thread, a, b)
        elif Self._IS_PROMOTED:
            comptime for start in range(0, Self.B._ROWS, MAX_FP8_TERMS):
                comptime end = min(start + MAX_FP8_TERMS, Self.B._ROWS)
                var piece = Self._Result(0)
                _run_mma[start, end](piece, thread, a, b)
                self._total += piece
        elif not Self._IS_DEFERRED:
            _run_mma(self._total, thread, a, b)

    @always_inline
    def _finish(
        deinit self, thread: Thread, mut groups: WgmmaGroups
    ) -> Self._Result:
        comptime if product_error[Self.A, Self.B]():
            pass
        elif IS_HOPPER:
            # A promoted product has ended, but `groups` must not count it as running.
            groups.wait_for(self._ticket)
            comptime if not Self._IS_PROMOTED:
                pin_accumulators(self._total)
        elif Self._IS_DEFERRED and not Self._IS_PROMOTED:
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
    spare: Int = 0
](strip: Tile) -> Array[UInt32, strip.columns // 2 + spare]:
    var registers = Array[UInt32, strip.columns // 2 + spare](
        uninitialized=True
    )
    comptime for i in range(strip.columns // 2):
        registers[i] = bitcast[.uint32](strip._values[i])
    return registers^


@always_inline
def _set_accumulators(mut strip: Tile, registers: Array[UInt32, _]):
    comptime for i in range(strip.columns // 2):
        strip._values[i] = bitcast[strip.dtype](registers[i])


@always_inline
def pin_accumulators(mut total: Tile):
    """Call it after the wait for a product, and before any use of its result.
    """
    comptime for strip in range(total._layout.strips()):
        var own = total._strip[strip]()
        var registers = _accumulators(own)
        pin(registers)
        _set_accumulators(own, registers)
        total._set_strip[strip](own)


@always_inline
def forget_accumulators(mut total: Tile):
    comptime for strip in range(total._layout.strips()):
        var own = total._strip[strip]()
        var registers = _accumulators(own)
        forget(registers)
        _set_accumulators(own, registers)
        total._set_strip[strip](own)


def _operand[T: AnyTile](*, is_k_major: Bool) -> WgmmaOperand:
    if not T._IS_SHARED:
        return {T._DTYPE, 0, 0, True}
    comptime panels = _Shared[T]._panels
    return {T._DTYPE, panels.row_bytes(), panels.panel_bytes(), is_k_major}


@always_inline
def start_wgmma[
    A: AnyTile,
    B: AnyTile,
    //,
    accumulates: Bool,
    is_promoted: Bool = False,
    *,
    may_replace: Bool = False,
](mut total: Tile[.float32, ...], thread: Thread, a: A, b: B, adds: UInt32 = 1):
    """Starts a product, as one commit group. A promoted one also ends.

    One that `may_replace` the total does so if `adds` is 0.
    """
    comptime strips = total._layout.strips()
    comptime for strip in range(strips):
        comptime product = WgmmaProduct(
            B._COLUMNS,
            B._ROWS * size_of[B._DTYPE](),
            _operand[A](is_k_major=not A._IS_TRANSPOSED),
            _operand[B](is_k_major=B._IS_TRANSPOSED),
            accumulates,
            commits=strip == strips - 1,
            is_dynamic=B._IS_DYNAMIC,
            is_promoted=is_promoted,
            may_replace=may_replace,
        )
        var own = total._strip[strip]()
        _start_strip[product, strip](own, thread, a, b, adds)
        total._set_strip[strip](own)


@always_inline
def _start_strip[
    A: AnyTile, B: AnyTile, //, product: WgmmaProduct, strip: Int
](mut total: Tile[.float32, ...], thread: Thread, a: A, b: B, adds: UInt32):
    """The first strips of four warps are 64 adjacent rows, and so are their second strips.
    """
    comptime n = product.n
    comptime a_words = 1 if A._IS_SHARED else product.k_bytes // 8
    var registers = _accumulators[3 + a_words](total)
    registers[n // 2] = _start_field[product.b](
        thread, rebind[_Shared[B]](b)._address
    )
    registers[n // 2 + 1] = (
        rebind[_Shared[B]](b)._loaded_columns() - 1
    ) // WGMMA_N_STEP
    registers[n // 2 + 2] = adds
    comptime if A._IS_SHARED:
        var row = STRIP_ROWS * (
            thread.warp // WARPGROUP_WARPS * WARPGROUP_WARPS
            + UInt32(strip * total.warps)
        )
        var offset = offset_of[_Shared[A]._panels](
            0 if A._IS_TRANSPOSED else row, row if A._IS_TRANSPOSED else 0
        )
        registers[n // 2 + 3] = _start_field[product.a](
            thread, rebind[_Shared[A]](a)._address + offset
        )
    else:
        var values = rebind[_InRegisters[A, total.warps]](a)._values
        comptime for i in range(a_words):
            registers[n // 2 + 3 + i] = bitcast[.uint32, 1](
                values.slice[2, offset=2 * (strip * a_words + i)]()
            )
    wgmma[product](registers)
    _set_accumulators(total, registers)


@always_inline
def _start_field[
    operand: WgmmaOperand
](thread: Thread, address: UInt32) -> UInt32:
    """In a cluster, an address has its block's rank above it. Only a K-major descriptor ignores those bits.
    """
    return (
        address if operand.is_k_major else address & thread.address_mask
    ) >> 4


@always_inline
def _run_mma[
    A: AnyTile, B: AnyTile, //, start: Int = 0, end: Int = B._ROWS
](mut total: Tile[.float32, ...], thread: Thread, a: A, b: B):
    """Each fragment of B serves all of a warp's strips."""
    comptime layout = total._layout
    var b_rows = rebind[_Shared[B]](b).transposed()
    var b_first = b_rows._lane_address[across_first=True](0, thread.lane)
    comptime for k in range(start, end, WGMMA_K_BYTES // size_of[B._DTYPE]()):
        var left = Array[Fragment, layout.strips()](fill=0)
        comptime for strip in range(layout.strips()):
            left[strip] = _left_fragment[total.warps, strip, k](thread, a)
        comptime for column in range(0, B._COLUMNS, 16):
            var right = b_rows._fragment[column, k](b_first)
            comptime for strip in range(layout.strips()):
                comptime for half in range(2):
                    comptime r, c = 2 * strip, column // 4 + 2 * half
                    total._insert[r, c](
                        _mma[A._DTYPE, B._DTYPE](
                            left[strip],
                            right.slice[2, offset=2 * half](),
                            total._slice[r, c, 4](),
                        )
                    )


@always_inline
def _mma[
    left: DType, right: DType
](a: Fragment, b: SIMD[.uint32, 2], c: SIMD[.float32, 4]) -> SIMD[.float32, 4]:
    comptime if left.is_float8() and COMPUTE_CAPABILITY < 9:
        # Mojo writes PTX 8.1 for sm_89, which has no FP8 `mma`. Widening is exact, and permutes
        # both operands along K alike.
        var d = c
        comptime for i in range(2):
            var wide = cvt_f16x2[left](a[2 * i]).interleave(
                cvt_f16x2[left](a[2 * i + 1])
            )
            d = _mma[.float16, .float16](wide, cvt_f16x2[right](b[i]), d)
        return d
    elif left.is_float8():
        return mma_m16n8k32[left, right](a, b, c)
    else:
        var d = c
        mma(d, bitcast[left, 8](a), bitcast[left, 4](b), c)
        return d


@always_inline
def _left_fragment[
    A: AnyTile, //, warps: Int, strip: Int, k: Int
](thread: Thread, a: A) -> Fragment:
    comptime if A._IS_SHARED:
        ref tile = rebind[_Shared[A]](a)
        return tile._fragment[strip * STRIP_ROWS * warps, k](
            tile._lane_address(thread.strip(), thread.lane)
        )
    else:
        return bitcast[.uint32, 4](
            rebind[_InRegisters[A, warps]](a)._slice[2 * strip, k // 4, 8]()
        )
