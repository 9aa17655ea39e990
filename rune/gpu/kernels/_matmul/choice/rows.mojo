"""What the length and alignment of an operand's rows cost Hopper's bulk copies in the L2 cache."""

from ..hopper.tma import BOX_COLUMNS
from ..matrix import LINE_BYTES
from ..padding import padded_row_bytes
from ..plan import Problem

comptime STRADDLING = 1.34  # A line that lies across two of the cache's costs this much more.

# Clusters that ask for the very same slice queue for it, each for so long.
comptime _HOT = 0.69
# Rows that straddle add these.
comptime _HOT_ALONG_K = 1.75  # For each 64 lines.
comptime _HOT_ACROSS_K = 0.6  # For each 64 lines.
comptime _HOT_SLICE = 1.55  # Across K, once.
comptime _HOT_CROWDING = 0.18  # Across K, for each row that fits in a line of the cache.
comptime _HALF_SECTORS = 1.9  # What they add grows by this if rows start in the middle of 32 bytes.


struct Rows(TrivialRegisterPassable):
    """An operand's rows in memory as the kernel reads them, which may be from a copy.
    """

    var length: Int
    var alignment: Int
    var along_k: Bool

    @always_inline
    def __init__(out self, lines: Int, k: Int, alignment: Int, along_k: Bool):
        self.length, self.along_k = k if along_k else lines, along_k
        var bits = padded_row_bytes(2 * self.length) | LINE_BYTES
        self.alignment = alignment if alignment >= 16 else bits & -bits

    @staticmethod
    @always_inline
    def of_a(problem: Problem) -> Self:
        return Self(
            problem.m, problem.k, problem.a_alignment, not problem.transpose_a
        )

    @staticmethod
    @always_inline
    def of_b(problem: Problem) -> Self:
        return Self(
            problem.n, problem.k, problem.b_alignment, problem.transpose_b
        )

    @always_inline
    def straddle(self) -> Bool:
        return self.alignment < LINE_BYTES

    @always_inline
    def request_cost(self) -> Float32:
        return Float32(STRADDLING) if self.straddle() else 1

    @always_inline
    def heat(self, lines: SIMD[.float32, _]) -> type_of(lines):
        """Returns the time that each cluster adds by asking for the same slice as the others.
        """
        if not self.straddle():
            return _HOT
        var boxes = lines / BOX_COLUMNS
        var more = _HOT_ALONG_K * boxes
        if not self.along_k:
            more = _HOT_SLICE + _HOT_ACROSS_K * boxes
            more += _HOT_CROWDING * BOX_COLUMNS / Float32(self.length)
        return _HOT + more * Float32(
            _HALF_SECTORS if self.alignment == 16 else 1.0
        )
