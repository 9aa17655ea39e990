"""Which thread holds which element of a register tile.

This is the layout of the accumulators of both `mma` and `wgmma`, and of their A operand. The warps
take strips of 16 rows in turn. Of each 16 by 8 block of a strip, a lane holds two adjacent
elements in one row, and the two that are 8 rows below.
"""

from std.bit import next_power_of_two

from rune.gpu import thread_idx, warp

comptime STRIP_ROWS = 16


@fieldwise_init
struct Layout(TrivialRegisterPassable):
    """A thread's elements form a small matrix of slots. An extent of 1 has one slot.
    """

    var rows: Int
    var columns: Int
    var warps: Int

    def row_slots(self) -> Int:
        return max(1, self.rows // (8 * self.warps))

    def column_slots(self) -> Int:
        return max(1, self.columns // 4)

    def strips(self) -> Int:
        """Returns how many strips each warp has."""
        return self.row_slots() // 2

    def count(self) -> Int:
        return self.row_slots() * self.column_slots()

    def width(self) -> Int:
        """Returns the length of the vector that holds them. The excess costs no register.
        """
        return next_power_of_two(self.count())

    def index(self, row_slot: Int, column_slot: Int) -> Int:
        """Returns a slot's place in that vector. An extent of 1 is broadcast.
        """
        if self.columns == 1:
            return row_slot if self.rows > 1 else 0
        if self.rows == 1:
            return column_slot
        var block = row_slot // 2 * (self.columns // 8) + column_slot // 2
        return 4 * block + 2 * (row_slot % 2) + column_slot % 2

    def row(self, row_slot: Int) -> Int:
        """Returns a slot's distance from `Thread.row`."""
        return row_slot // 2 * STRIP_ROWS * self.warps + row_slot % 2 * 8

    def column(self, column_slot: Int) -> Int:
        """Returns a slot's distance from `Thread.column`."""
        return column_slot // 2 * 8 + column_slot % 2

    def shape(self) -> String:
        return String(self.rows, " by ", self.columns)

    def error(self) -> String:
        var unit = STRIP_ROWS * self.warps
        if self.rows != 1 and (self.rows < 1 or self.rows % unit):
            return String(
                t"a {self.shape()} tile does not divide among"
                t" {self.warps} warps: its rows must be 1 or a multiple of"
                t" {unit}"
            )
        if self.columns != 1 and (self.columns < 1 or self.columns % 8):
            return String(
                t"a {self.shape()} tile's columns must be 1 or a multiple of 8"
            )
        return ""


@fieldwise_init
struct Thread(TrivialRegisterPassable):
    """A thread's place in its block."""

    var warp: UInt32
    var lane: UInt32
    var address_mask: UInt32
    """A constant, which takes its block's rank in any cluster out of a shared address."""

    @always_inline
    def __init__(out self, *, may_cluster: Bool):
        self.address_mask = 2**18 - 1 if may_cluster else UInt32.MAX
        # The shuffle tells ptxas that a warp's lanes agree, so it uses uniform registers.
        self.warp = warp.broadcast(UInt32(thread_idx.x) // 32)
        self.lane = UInt32(thread_idx.x) % 32

    @always_inline
    def strip(self) -> UInt32:
        """Returns the first row of the warp's first strip."""
        return STRIP_ROWS * self.warp

    @always_inline
    def row(self) -> UInt32:
        return self.strip() + self.lane // 4

    @always_inline
    def column(self) -> UInt32:
        return self.lane % 4 * 2
