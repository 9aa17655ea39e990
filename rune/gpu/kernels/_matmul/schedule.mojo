"""Numbering the tasks of a product, so that each block can find its own."""

from std.bit import bit_width
from std.math import align_up

from rune.gpu import ceildiv

from .plan import Plan, Problem

# The blocks that run at one time then cover a rough square, and share operands in the L2 cache.
comptime BAND_ROWS = 2048


def part_unit(element_bytes: Int) -> Int:
    """Parts begin on multiples of this, which are whole slices of every kernel for that type.
    """
    return 64 if element_bytes == 2 else 16


def part_depth(k: Int, splits: Int, element_bytes: Int) -> Int:
    """Returns how much of K each part takes, but for the last."""
    return align_up(ceildiv(max(k, 1), splits), part_unit(element_bytes))


struct _Divisor(TrivialRegisterPassable):
    """It divides numbers below 2^31 by multiplying. A GPU's own division takes 200 cycles.
    """

    var value: UInt32
    var _multiplier: UInt32
    var _shift: UInt32

    @no_inline
    def __init__(out self, value: Int):
        var divisor = UInt(max(value, 1))
        var shift = 31 + bit_width(divisor - 1)
        self.value, self._shift = UInt32(value), UInt32(shift)
        self._multiplier = UInt32(((1 << shift) + divisor - 1) // divisor)

    @always_inline
    def split(self, number: UInt32) -> Tuple[UInt32, UInt32]:
        """Returns the quotient and the remainder."""
        var product = UInt64(number) * UInt64(self._multiplier)
        var quotient = UInt32(product >> UInt64(self._shift))
        return quotient, number - quotient * self.value


@fieldwise_init
struct Task(TrivialRegisterPassable):
    """One tile of one product, over `depth` steps of K from `start`."""

    var batch: Int32
    var top: Int32
    var left: Int32
    var start: Int32
    var depth: Int32
    var part: Int32
    """Its place in scratch memory, or a negative number if it takes all of K."""

    @always_inline
    def transposed(self) -> Self:
        var other = self
        other.top, other.left = self.left, self.top
        return other


struct Schedule(TrivialRegisterPassable):
    """Whole tiles come first. Then come the first parts of all the other tiles, and so on.

    Within a product, the tiles go to and fro along bands of tile rows.
    """

    var height: UInt32
    var width: UInt32
    var tasks: UInt32
    var whole: UInt32
    var split_tiles: UInt32
    var splits: UInt32
    var _columns: UInt32
    var _whole_bands: UInt32
    var _turn_tiles: _Divisor
    var _product_tiles: _Divisor
    var _band_tiles: _Divisor
    var _band_rows: _Divisor
    var _last_band_rows: _Divisor
    var _k: UInt32
    var _part_depth: UInt32

    @no_inline
    def __init__(out self, problem: Problem, plan: Plan) raises:
        var height, width = plan.height * plan.down, plan.width * plan.across
        var depth = part_depth(problem.k, plan.splits, problem.element_bytes)
        var splits = ceildiv(problem.k, depth)
        var tiles = plan.tiles(problem)
        var whole = tiles if splits == 1 else min(plan.whole, tiles)
        var tasks = whole + (tiles - whole) * splits
        if max(tasks, tiles) > Int(Int32.MAX):
            raise Error("matmul: the batch is too large for one launch")
        self.height, self.width = UInt32(height), UInt32(width)
        self.tasks, self.whole = UInt32(tasks), UInt32(whole)
        self.split_tiles, self.splits = UInt32(tiles - whole), UInt32(splits)
        var rows, columns = ceildiv(problem.m, height), ceildiv(
            problem.n, width
        )
        var bands = max((problem.m + BAND_ROWS // 2) // BAND_ROWS, 1)
        var band_rows = ceildiv(rows, bands)
        self._columns, self._whole_bands = UInt32(columns), UInt32(
            rows // band_rows
        )
        self._turn_tiles = _Divisor(tiles - whole)
        self._product_tiles = _Divisor(rows * columns)
        self._band_tiles = _Divisor(band_rows * columns)
        self._band_rows = _Divisor(band_rows)
        self._last_band_rows = _Divisor(rows % band_rows)
        self._k, self._part_depth = UInt32(problem.k), UInt32(depth)

    @always_inline
    def depth(self, index: UInt32) -> Int32:
        """Returns `task(index).depth`, with less work."""
        if index < self.whole:
            return Int32(self._k)
        var start = (
            self._turn_tiles.split(index - self.whole)[0] * self._part_depth
        )
        return Int32(min(self._part_depth, self._k - start))

    @always_inline
    def task(self, index: UInt32) -> Task:
        var tile, start = index, UInt32(0)
        if index >= self.whole:
            var turn, among_split = self._turn_tiles.split(index - self.whole)
            tile, start = self.whole + among_split, turn * self._part_depth
        var batch, in_product = self._product_tiles.split(tile)
        var band, in_band = self._band_tiles.split(in_product)
        var is_whole = band < self._whole_bands
        var rows = self._band_rows if is_whole else self._last_band_rows
        var column, row = rows.split(in_band)
        row += band * self._band_rows.value
        if band % 2:
            column = self._columns - 1 - column
        return Task(
            Int32(batch),
            Int32(row * self.height),
            Int32(column * self.width),
            Int32(start),
            self.depth(index),
            Int32(index) - Int32(self.whole),
        )
