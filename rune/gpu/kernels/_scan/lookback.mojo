"""Decoupled look-back: each tile gets the total of all earlier tiles, within one launch.

Each block publishes its tile's aggregate as soon as it has it. Tiles form groups of 32, so that
one warp reads a whole group at once. The last tile of a group publishes the group's aggregate,
and later its inclusive prefix.

A tile reads the earlier tiles of its own group, and the 32 groups before it. It starts from the
nearest inclusive prefix, and adds the later aggregates from left to right. Every prefix is
built in that same order, so the result is bitwise reproducible whichever prefix was ready.

A block waits only for blocks with lower indices, which the GPU starts first.
"""

from std.bit import count_trailing_zeros

from rune.gpu import WARP_SIZE, DeviceBuffer, Queue, ceildiv, lane_id, vote
from rune.gpu._arch.control import nanosleep
from rune.gpu._launching.signals import (
    SIGNAL_BYTES,
    load_signal,
    new_signals,
    store_signal,
)
from rune.gpu._warp import (
    Value,
    WordsOf,
    from_words,
    shfl_idx,
    to_words,
    warp_reduce,
    word_count,
)


comptime _INVALID = UInt32(0)
comptime _AGGREGATE = UInt32(1)
comptime _INCLUSIVE_PREFIX = UInt32(2)
comptime _BACKOFF_NS = 100


struct TileStatusBuffer[T: Value](Movable):
    """Owns the scratch memory of a `TileStatus`. Keep it until the kernel is enqueued.
    """

    var status: TileStatus[Self.T]
    var _memory: Optional[DeviceBuffer[.uint64]]

    def __init__(out self, queue: Queue, tiles: Int) raises:
        self.status, self._memory = {0, tiles}, None
        if tiles > 1:
            var words = (tiles + ceildiv(tiles, WARP_SIZE)) * word_count[Self.T]
            var memory = new_signals(queue, words)
            self.status.address = Int(memory.unsafe_ptr())
            self._memory = memory^


@fieldwise_init
struct TileStatus[T: Value](TrivialRegisterPassable):
    """The published values: one slot for each tile, then one for each group.

    Each 32 bits of a value are one signal, whose tag is the slot's state.
    """

    var address: Int
    var tiles: Int

    @always_inline
    def look_back[
        Combine: def(Self.T, Self.T) -> Self.T
    ](
        self, combine: Combine, identity: Self.T, tile: Int, total: Self.T
    ) -> Self.T:
        """Publishes a tile's `total`, and returns its exclusive prefix. One whole warp calls it.
        """
        if self.tiles == 1:
            return identity
        var index_in_group = tile & (WARP_SIZE - 1)
        var group_slot = self.tiles + (tile >> 5)
        var is_last = index_in_group == WARP_SIZE - 1
        if not is_last:
            self._publish(tile, total, _AGGREGATE)

        # Each lane polls one tile and one group. Before group 0, the prefix is the identity.
        var tile_value, group_value = identity, identity
        var watched_group = group_slot - 1 - lane_id()
        var tile_state = _INVALID if lane_id() < index_in_group else _AGGREGATE
        var group_state = (
            _INVALID if watched_group >= self.tiles else _INCLUSIVE_PREFIX
        )
        while True:
            if tile_state == _INVALID:
                tile_state = self._read(
                    tile - index_in_group + lane_id(), tile_value
                )
            if group_state == _INVALID:
                group_state = self._read(watched_group, group_value)
            if not vote[.uint32](tile_state == _INVALID):
                break
            nanosleep[_BACKOFF_NS]()
        var in_group = warp_reduce(combine, tile_value)
        var group_total = combine(in_group, total)
        if is_last:
            self._publish(group_slot, group_total, _AGGREGATE)

        # Find the nearest inclusive prefix that has no invalid group after it.
        var nearest: Int
        while True:
            var prefixes = vote[.uint32](group_state == _INCLUSIVE_PREFIX)
            var missing = vote[.uint32](group_state == _INVALID)
            nearest = Int(count_trailing_zeros(prefixes))
            if nearest < Int(count_trailing_zeros(missing)):
                break
            nanosleep[_BACKOFF_NS]()
            if lane_id() < nearest and (
                group_state == _INVALID or not prefixes
            ):
                group_state = self._read(watched_group, group_value)
        # Add the aggregates after it, from left to right.
        var prefix = shfl_idx(group_value, nearest)
        for lane in reversed(range(nearest)):
            prefix = combine(prefix, shfl_idx(group_value, lane))
        if is_last:
            self._publish(
                group_slot, combine(prefix, group_total), _INCLUSIVE_PREFIX
            )
        return combine(prefix, in_group)

    @always_inline
    def _word(self, slot: Int, i: Int) -> Int:
        return self.address + SIGNAL_BYTES * (slot * word_count[Self.T] + i)

    @always_inline
    def _publish(self, slot: Int, value: Self.T, state: UInt32):
        var words = to_words(value)
        if lane_id() == 0:
            comptime for i in range(word_count[Self.T]):
                store_signal(self._word(slot, i), state, words[i])

    @always_inline
    def _read(self, slot: Int, mut value: Self.T) -> UInt32:
        """Reads a slot into `value` and returns its state, which is invalid while half written.
        """
        var words = WordsOf[Self.T](fill=0)
        var state = _INVALID
        comptime for i in range(word_count[Self.T]):
            var tag, bits = load_signal(self._word(slot, i))
            words[i] = bits
            state = tag if i == 0 or tag == state else _INVALID
        value = from_words[Self.T](words)
        return state
