"""The layout of one operand's K tile in shared memory, and a thread's reads from it.

`mn` indexes the rows of A, or the columns of B. At each `k` a thread needs groups of four
adjacent `mn`, and it reads only whole 16-byte vectors.
"""

from rune.gpu._arch.shared_memory import shared

from ..results import QUAD, Quad
from .configs import FmaConfig


struct SharedTile(TrivialRegisterPassable):
    """A tile is normally MN-major in shared memory, so a K-major operand is transposed by its
    copies.

    That takes one `cp.async` for each element, which a skinny tile has too little arithmetic to
    hide. So the long operand of a skinny tile `stays_k_major`.
    """

    var extent_mn: Int
    var tile_k: Int
    var k_major: Bool
    var stays_k_major: Bool

    def __init__(out self, config: FmaConfig, extent_mn: Int, *, k_major: Bool):
        self.extent_mn = extent_mn
        self.tile_k = config.tile_k
        self.k_major = k_major
        self.stays_k_major = k_major and extent_mn >= 4 * min(
            config.tile_m, config.tile_n
        )

    @always_inline
    def pitch(self) -> Int:
        """Returns a row's size in bytes. Four words of padding put eight rows in different banks.
        """
        if self.stays_k_major:
            return 4 * (self.tile_k + QUAD)
        return 4 * (self.extent_mn + QUAD if self.k_major else self.extent_mn)

    def bytes(self) -> Int:
        if self.stays_k_major:
            return QUAD * self._group_bytes()
        return self.tile_k * self.pitch()

    @always_inline
    def _group_bytes(self) -> Int:
        return self.extent_mn // QUAD * self.pitch() + 64

    @always_inline
    def offset(self, mn: Int, k: Int) -> Int:
        """Returns an element's byte offset.

        A K-major tile groups its rows by `mn % 4`, so that adjacent threads read adjacent rows.
        In a transposed tile, an XOR swizzle keeps `k` from 8 to 15 out of the banks of 0 to 7.
        """
        if self.stays_k_major:
            var row = (mn >> 2) * self.pitch()
            return (mn & 3) * self._group_bytes() + row + 4 * k
        var swizzle = (k >> 3) * 2 if self.k_major else 0
        return k * self.pitch() + 4 * (mn ^ swizzle)


struct FragmentReader[tile: SharedTile, length: Int, lanes: Int]:
    """Reads one thread's `length` values at each `k`. Its quads are `lanes` quads apart.
    """

    var _offset: UInt32
    var _quads: Array[Quad, Self.length]

    @always_inline
    def __init__(out self, start: Int, first_mn: UInt32):
        self._offset = UInt32(start + Self.tile.offset(Int(first_mn), 0))
        self._quads = {fill = 0}

    @always_inline
    def read[k: Int](mut self, stage: UInt32) -> SIMD[.float32, Self.length]:
        """Returns the fragment at `k`. Call it for each `k` in order, since K-major quads serve
        four.
        """
        var values = SIMD[.float32, Self.length]()
        comptime for i in range(Self.length):
            comptime offset = Self.tile.offset(
                i // QUAD * QUAD * Self.lanes + i % QUAD, k
            )
            comptime if not Self.tile.stays_k_major or k % QUAD == 0:
                self._quads[i] = shared[.float32](
                    stage + self._offset + UInt32(offset & -16)
                ).unsafe_load[width=QUAD, alignment=16]()
            values[i] = self._quads[i][offset // 4 % QUAD]
        return values
