"""The float32 kernel's tile configurations."""

from rune.gpu import WARP_SIZE


@fieldwise_init
struct FmaConfig(TrivialRegisterPassable):
    """A block's tile, a thread's tile, and the depth and number of the pipeline's stages.

    A warp's lanes form `lane_rows` rows, and each thread's tile is made of 4 by 4 squares.
    """

    var tile_m: Int
    var tile_n: Int
    var thread_m: Int
    var thread_n: Int
    var lane_rows: Int
    var tile_k: Int
    var stages: Int
    var min_blocks_per_sm: Int
    """The number of blocks that fit an SM's registers."""

    def threads(self) -> Int:
        return self.tile_m * self.tile_n // (self.thread_m * self.thread_n)

    def lane_columns(self) -> Int:
        return WARP_SIZE // self.lane_rows


comptime FMA_CONFIGS = [
    FmaConfig(
        128, 256, 8, 16, lane_rows=8, tile_k=8, stages=4, min_blocks_per_sm=1
    ),
    FmaConfig(
        64, 64, 8, 8, lane_rows=8, tile_k=16, stages=3, min_blocks_per_sm=6
    ),
    FmaConfig(
        16, 128, 8, 4, lane_rows=2, tile_k=16, stages=4, min_blocks_per_sm=5
    ),
    FmaConfig(
        128, 16, 8, 4, lane_rows=8, tile_k=16, stages=4, min_blocks_per_sm=5
    ),
    FmaConfig(
        64, 32, 8, 4, lane_rows=8, tile_k=16, stages=4, min_blocks_per_sm=8
    ),
]
