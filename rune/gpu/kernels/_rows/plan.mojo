"""Choosing how many threads share a row. It is a pure function, so a test can check it."""

from std.bit import next_power_of_two
from std.math import align_up

from rune.gpu import WARP_SIZE, ceildiv

# How rows fit a team's registers. Each has a kernel, and each is more general than the last.
comptime EVEN = 0  # Every row of every array is whole, aligned vectors.
comptime RAGGED = 1
comptime LONG = 2  # A row takes several chunks.

# Blocks this small leave room for others, which load while this one computes.
comptime _CLUSTERED_THREADS = 256
comptime _SHORT_ROW_BLOCK = 128


struct Plan(TrivialRegisterPassable, Writable):
    """A row's team is `threads` in each of `blocks`, and takes it in so many `chunks`.

    With one chunk, the whole row stays in registers.
    """

    var threads: Int
    var blocks: Int
    var chunks: Int
    var lanes: Int
    """A team is groups of so many neighbours in a warp, and has at most so many groups."""
    var teams_in_block: Int

    def __init__(out self, *, needed: Int, most_threads: Int, most_blocks: Int):
        """Plans for a row that fills the registers of `needed` threads."""
        var wanted = ceildiv(needed, min(most_threads, _CLUSTERED_THREADS))
        self.blocks = max(1, min(wanted, most_blocks))
        self.chunks = max(1, ceildiv(needed, self.blocks * most_threads))
        var each = max(1, ceildiv(needed, self.blocks * self.chunks))
        self.lanes = min(next_power_of_two(each), WARP_SIZE)
        # An idle thread computes as much as any other, so more than a quarter would show.
        if (
            3 * align_up(each, self.lanes) > 4 * each
            and each > 8
            and self.blocks == 1
        ):
            while (self.lanes // 2) ** 2 >= each:
                self.lanes //= 2
        self.threads = align_up(each, self.lanes)
        self.teams_in_block = WARP_SIZE // self.lanes
        if self.threads == self.lanes:
            self.teams_in_block = _SHORT_ROW_BLOCK // self.threads

    def block_threads(self) -> Int:
        return self.threads * self.teams_in_block

    def resident_teams(self, multiprocessors: Int, threads_each: Int) -> Int:
        """Returns how many teams run at once, if a multiprocessor holds so many threads.
        """
        var blocks = multiprocessors * (threads_each // self.block_threads())
        if self.blocks > 2:
            # A cluster cannot span two groups of multiprocessors, so some places stay empty.
            blocks = blocks * 7 // 8
        return max(1, blocks // self.blocks) * self.teams_in_block
