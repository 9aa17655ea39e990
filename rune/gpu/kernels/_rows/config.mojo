"""The launch configuration for a row length. It needs no GPU, so host tests cover it."""

from std.bit import next_power_of_two
from std.math import align_up

from rune.gpu import WARP_SIZE, ceildiv

# The kernel variants. Each is more general than the one before.
comptime ALIGNED = 0  # Every row of every array is whole, aligned vectors.
comptime RAGGED = 1
comptime LONG = 2  # A row takes several chunks.
# A special case of RAGGED, for rows of a few vectors.
comptime SHORT = 3

comptime MAX_SHORT_LANES = 4

# Maximum block size for long rows.
comptime MAX_LONG_THREADS = 512

# Unless rows are aligned, the head and the tail each occupy one vector.
comptime EDGES = 2

# Several blocks of this size share an SM, so some load while others compute.
comptime _SMALL_BLOCK = 256
comptime SHORT_ROW_BLOCK = 128


@fieldwise_init
struct TeamLimits(TrivialRegisterPassable):
    """Upper bounds on a team's size."""

    var threads: Int
    """The maximum block size. An SM can always hold this many threads."""
    var cluster_blocks: Int
    """The maximum cluster size, or 1 without clusters."""
    var signal_multiprocessors: Int
    """The SMs that a team may fill if it communicates through signals, or 0."""


def threads_with_edges(columns: Int, width: Int, vectors: Int) -> Int:
    """Returns the threads needed for a row at any alignment, at `vectors` per thread.
    """
    return max(ceildiv(columns // width + EDGES, vectors), EDGES)


def short_row_lanes(columns: Int, width: Int, vectors: Int) -> Int:
    """Returns the team size of the SHORT variant, or 0 if the rows are too long for it.
    """
    # The tail takes a vector, and there is no head.
    var lanes = next_power_of_two(ceildiv(columns // width + 1, vectors))
    # Each warp's rows must start on a vector.
    return lanes if lanes <= min(MAX_SHORT_LANES, WARP_SIZE // width) else 0


def signal_multiprocessors(multiprocessors: Int) -> Int:
    """Such a team's blocks spin until all are resident. So it takes at most an eighth of the
    stream's SMs, which leaves room for the partly resident teams of other streams.
    """
    return multiprocessors // 8


def prefers_signals(needed: Int, limits: TeamLimits) -> Bool:
    """Signals are slower than distributed shared memory, but let the blocks stay small.
    """
    if limits.cluster_blocks == 1:
        return needed > limits.threads
    var each = align_up(ceildiv(needed, limits.cluster_blocks), WARP_SIZE)
    # Some block sizes would give low occupancy.
    return 2 * each > limits.threads or (
        each > _SMALL_BLOCK and limits.threads % each > limits.threads // 8
    )


struct RowConfig(TrivialRegisterPassable, Writable):
    """A team is `blocks` blocks of `threads` threads, and processes its row in `chunks` pieces.

    With one chunk, the whole row stays in registers.
    """

    var threads: Int
    var blocks: Int
    var uses_signals: Bool
    """If False, a team of several blocks is a cluster."""
    var chunks: Int
    var lanes: Int
    """The lanes in a shuffle group. A team has at most this many groups in a block."""
    var teams_in_block: Int

    def __init__(out self, *, needed: Int, limits: TeamLimits):
        """Configures for a row that fills the registers of `needed` threads."""
        var wanted = ceildiv(needed, _SMALL_BLOCK)
        # One warp gathers the signals, so blocks grow once there are as many as its lanes.
        var signalling = max(1, min(wanted, WARP_SIZE))
        var per_sm = limits.threads // align_up(
            max(1, ceildiv(needed, signalling)), WARP_SIZE
        )
        self.uses_signals = (
            prefers_signals(needed, limits)
            and signalling <= limits.signal_multiprocessors * per_sm
        )
        self.blocks = signalling if self.uses_signals else max(
            1, min(wanted, limits.cluster_blocks)
        )
        self.chunks = max(1, ceildiv(needed, self.blocks * limits.threads))
        var each = max(1, ceildiv(needed, self.blocks * self.chunks))
        self.lanes = min(next_power_of_two(each), WARP_SIZE)
        # Idle threads cost as much as active ones, so shrink the groups if over a quarter are idle.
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
            self.teams_in_block = SHORT_ROW_BLOCK // self.threads

    def block_threads(self) -> Int:
        return self.threads * self.teams_in_block

    def cluster(self) -> Int:
        return 1 if self.uses_signals else self.blocks

    def grid(self, teams: Int) -> Int:
        return ceildiv(teams, self.teams_in_block) * self.blocks

    def resident_teams(self, multiprocessors: Int, threads_per_sm: Int) -> Int:
        """Returns how many teams are resident at once."""
        var blocks = multiprocessors * (threads_per_sm // self.block_threads())
        if self.cluster() > 2:
            # A cluster cannot span GPCs, so some SMs stay partly empty.
            blocks = blocks * 7 // 8
        return max(1, blocks // self.blocks) * self.teams_in_block
