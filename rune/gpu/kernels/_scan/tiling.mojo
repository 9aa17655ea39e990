"""How `scan` and `select` divide their arrays among threads.

A block takes one tile, and each warp a contiguous part of it. The warp covers that part in
`steps`, in each of which every lane takes one vector. So loads are coalesced, and elements are
ordered by warp, then by step, then by lane.
"""

from rune.gpu import (
    WARP_SIZE,
    barrier,
    block_idx,
    ceildiv,
    lane_id,
    thread_idx,
    vote,
)
from rune.gpu._arch.control import opaque
from rune.gpu._warp import SharedValues, Value, shfl_idx, shfl_up, warp_scan

from .._core.arrays import Arrays, Loaded, bounds_mask
from .._core.numbers import Number, output_at
from .._core.signature import Signature
from .._core.words import Words
from .lookback import TileStatus

# A thread's elements must fit a 32-bit mask.
comptime MAX_ITEMS_PER_THREAD = 32


@fieldwise_init
struct ScanTiling[threads: Int, steps: Int, width: Int](
    TrivialRegisterPassable
):
    """The tiles of a call. Tile 0 starts `skew` elements before the arrays, to align its vectors.
    """

    var length: Int
    var skew: Int
    var prefetch_ahead: Int
    """The prefetch distance, in elements."""

    comptime warps = Self.threads // WARP_SIZE
    comptime warp_items = WARP_SIZE * Self.steps * Self.width
    comptime size = Self.warps * Self.warp_items

    @always_inline
    def count(self) -> Int:
        return max(1, ceildiv(self.length + self.skew, Self.size))

    @always_inline
    def prefetch[
        signature: Signature
    ](self, arrays: Arrays[signature, Self.width]):
        if thread_idx.x == 0:
            var start = block_idx.x * Self.size + self.prefetch_ahead
            comptime for i in range(signature.outputs, signature.count):
                arrays.prefetch[i](start, min(start + Self.size, self.length))

    @always_inline
    def thread_items(self) -> ThreadItems[Self.steps, Self.width]:
        var start = block_idx.x * Self.size + warp_index() * Self.warp_items
        start -= self.skew
        var first = start + lane_id() * Self.width
        if 0 <= start <= self.length - Self.warp_items:
            return {first, UInt32.MAX, True}
        var in_bounds = bounds_mask[Self.width](first, self.length)
        var remaining = Int32(min(self.length - first, Self.warp_items))
        comptime for step in range(1, Self.steps):
            var lanes = remaining - Int32(step * WARP_SIZE * Self.width)
            var end = UInt32(min(max(lanes, 0), Int32(Self.width)))
            in_bounds |= ((1 << end) - 1) << UInt32(step * Self.width)
        return {first, in_bounds, False}


@fieldwise_init
struct ThreadItems[steps: Int, width: Int](TrivialRegisterPassable):
    """The elements that one thread takes."""

    var _first: Int
    var _in_bounds: UInt32
    """A mask of the elements that are in bounds."""
    var _is_full: Bool
    """Whether all the warp's elements are in bounds."""

    @always_inline
    def map[
        Args: TypeList[Trait=Number, ...],
        T: Value,
        signature: Signature,
        //,
        F: def(* args: * Args) -> T,
    ](
        self,
        function: F,
        loaded: Array[Loaded[signature], Self.steps],
        fill: T,
    ) -> Array[T, Self.steps * Self.width]:
        """Calls the function on each in-bounds element. The others get `fill`.
        """
        var values = Array[T, Self.steps * Self.width](fill=fill)
        comptime for full in [True, False]:
            if full == self._is_full:
                var in_bounds = UInt32.MAX if full else self._mask(0)
                comptime for item in range(Self.steps * Self.width):
                    comptime step = item // Self.width
                    if in_bounds & (1 << UInt32(item)):
                        values[item] = Arrays[signature, Self.width].apply(
                            function, loaded[step], item % Self.width
                        )
        return values^

    @always_inline
    def flags[
        Args: TypeList[Trait=Number, ...],
        Verdict: Number,
        signature: Signature,
        //,
        F: def(* args: * Args) -> Verdict,
    ](self, test: F, loaded: Array[Loaded[signature], Self.steps]) -> UInt32:
        """Returns a mask of the in-bounds elements that pass `test`."""
        var bits = UInt32(0)
        comptime for full in [True, False]:
            if full == self._is_full:
                var in_bounds = UInt32.MAX if full else self._mask(0)
                comptime for item in range(Self.steps * Self.width):
                    if in_bounds & (1 << UInt32(item)):
                        var verdict = Arrays[signature, Self.width].apply(
                            test, loaded[item // Self.width], item % Self.width
                        )
                        if output_at[0, .bool](verdict):
                            bits |= 1 << UInt32(item)
        return bits

    @always_inline
    def load[
        signature: Signature
    ](self, arrays: Arrays[signature, Self.width]) -> Array[
        Loaded[signature], Self.steps
    ]:
        var loaded = Array[Loaded[signature], Self.steps](uninitialized=True)
        comptime for i in range(signature.outputs, signature.count):
            if self._is_full and arrays.is_aligned[i](self._first):
                comptime for step in range(Self.steps):
                    loaded[step][i] = arrays.load[i](self._index(step))
            else:
                comptime for step in range(Self.steps):
                    loaded[step][i] = arrays.load_masked[i](
                        self._index(step), self._mask(step)
                    )
        return loaded^

    @always_inline
    def store[
        signature: Signature, //, i: Int
    ](self, arrays: Arrays[signature, Self.width], step: Int, words: Words):
        if self._is_full and arrays.is_aligned[i](self._first):
            arrays.store[i](self._index(step), words)
        else:
            arrays.store_masked[i](self._index(step), words, self._mask(step))

    @always_inline
    def _index(self, step: Int) -> Int:
        return self._first + step * WARP_SIZE * Self.width

    @always_inline
    def _mask(self, step: Int) -> UInt32:
        return opaque(self._in_bounds) >> UInt32(step * Self.width)


@always_inline
def warp_index() -> Int:
    return thread_idx.x >> 5


struct WarpPrefixes[T: Value, warps: Int](TrivialRegisterPassable):
    """Turns each warp's total into its exclusive prefix over the whole array.

    Every thread calls `start` and then `finish`, and may do other work between them.
    """

    var _values: SharedValues[Self.T, Self.warps]

    @always_inline
    def __init__(out self):
        self._values = {}

    @always_inline
    def start[
        Combine: def(Self.T, Self.T) -> Self.T
    ](
        self,
        combine: Combine,
        identity: Self.T,
        status: TileStatus[Self.T],
        warp_total: Self.T,
    ):
        if lane_id() == 0:
            self._values.write(warp_index(), warp_total)
        # Warp 0 reads every warp's total.
        barrier()
        # The vote tells ptxas that this branch is warp-uniform.
        if vote[.uint32](warp_index() == 0):
            var has_warp = lane_id() < Self.warps
            var inclusive = warp_scan(
                combine, self._values.read(lane_id()) if has_warp else identity
            )
            var tile_prefix = status.look_back(
                combine,
                identity,
                block_idx.x,
                shfl_idx(inclusive, Self.warps - 1),
            )
            var in_tile = shfl_up(inclusive, 1)
            if has_warp:
                self._values.write(
                    lane_id(),
                    combine(tile_prefix, in_tile) if lane_id() else tile_prefix,
                )

    @always_inline
    def finish(self) -> Self.T:
        # Warp 0 must have written the prefixes.
        barrier()
        return self._values.read(warp_index())
