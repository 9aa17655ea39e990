"""The tiles that the tensor cores' kernel is compiled for."""

from ..plan import Problem


struct TileConfig(TrivialRegisterPassable):
    """On Hopper the tile is a maximum, and there are as many stages as fit."""

    var tile_m: Int
    var tile_n: Int
    var k_bytes: Int
    var stages: Int
    var warps: Int
    var blocks_per_sm: Int
    var is_swapped: Bool

    def __init__(
        out self,
        tile_m: Int,
        tile_n: Int,
        *,
        warps: Int,
        k_bytes: Int = 128,
        stages: Int = 3,
        blocks_per_sm: Int = 1,
        is_swapped: Bool = False,
    ):
        self.tile_m, self.tile_n, self.k_bytes = tile_m, tile_n, k_bytes
        self.stages, self.warps = stages, warps
        self.blocks_per_sm, self.is_swapped = blocks_per_sm, is_swapped

    def may_gate(self) -> Bool:
        return not self.is_swapped

    def may_store(self, result_bytes: Int) -> Bool:
        """Only 16-bit results can be stored transposed."""
        return result_bytes == 2 or not self.is_swapped

    def suits(self, problem: Problem) -> Bool:
        if problem.is_gated():
            return self.may_gate()
        return self.may_store(problem.result_bytes)


def tile_configs(is_hopper: Bool, is_fp8: Bool) -> List[TileConfig]:
    var count = (5 if is_fp8 else 3) if is_hopper else 2
    return [tile_config(index, is_hopper, is_fp8) for index in range(count)]


@always_inline
def tile_config(index: Int, is_hopper: Bool, is_fp8: Bool) -> TileConfig:
    """Before Hopper, two blocks of 48 kB share an SM on every architecture.

    An FP8 product needs registers for one or two more sets of accumulators.
    """
    if index == 0:
        var is_wide = is_hopper and not is_fp8
        return {64, 128 if is_wide else 64, warps = 4, blocks_per_sm = 2}
    if is_fp8:
        var warps = 8 if index <= 2 else 12
        return {16 * warps, 128, warps = warps, is_swapped = index % 2 == 0}
    if not is_hopper:
        return {128, 128, warps = 4, k_bytes = 64, blocks_per_sm = 2}
    return {128, 256, warps = 8, is_swapped = index == 2}
