"""FlashAttention's forward pass, for any mask and score function. docs/tiles.md explains it."""

from rune.gpu import In, Out, OutField, Queue
from rune.gpu.tile import IS_HOPPER, Block, Mask, MaskedSteps, OnlineSoftmax
from rune.gpu.tile import Pipeline, Tile, TileGrid, TileKernel, TileWriter
from rune.gpu.tile import launch_tiles

from attention_problem import Problem, Score, require_shapes

# A tile's queries and keys for heads of up to 64, and then of up to 128.
comptime TILES = (192, 128, 128, 128) if IS_HOPPER else (128, 128, 128, 64)


@fieldwise_init
struct _Attention[dtype: DType, M: Mask, S: Score, m: Int, n: Int, d: Int](
    TileKernel
):
    comptime Keys = MaskedSteps[Self.M, Self.n]
    comptime Task = Tuple[Self.Keys, Int, Int, Int]
    comptime stages = 256 // Self.d if IS_HOPPER else 2

    var output: TileWriter[Self.dtype]
    var log_sums: OutField[.float32]
    var q: Pipeline[Self.dtype, Self.m, Self.d, 2 if IS_HOPPER else 1]
    var k: Pipeline[Self.dtype, Self.n, Self.d, Self.stages, Self.Keys]
    var v: Pipeline[Self.dtype, Self.n, Self.d, Self.stages, Self.Keys]
    var problem: Problem[Self.M, Self.S]
    var grid: TileGrid

    def load(mut self, task: Int) -> Self.Task:
        var batch, head, tile = self.grid[task]
        var p = self.problem
        var sequence, row, end = p.queries.tile[Self.m, from_end=True](tile)
        var keys = p.keys_of[Self.n](batch, head, sequence, row, end)
        self.q.load(batch, head, row, 0)
        self.k.load(batch, head // p.group, keys, 0)
        # A weight of 0 would not hide a NaN among the next sequence's values.
        self.v.load(batch, head // p.group, keys, 0, end=p.keys[sequence][1])
        return keys, batch, row, end

    def compute(mut self, mut block: Block, task: Self.Task):
        var keys, batch, row, end = task
        var score, scale = self.problem.score, self.problem.scale
        comptime Scores = Tile[.float32, Self.m, Self.n, block.warps]

        def scored(x: Float32, q: Int, k: Int) {imm} -> Float32:
            return score.score(x * scale, keys.batch, keys.head, q, k)

        def masked(block: Block, x: Scores, key: Int) {imm} -> Scores:
            var scores = x if Self.S.IS_PLAIN else keys.map(
                block, scored, x, key
            )
            return keys.apply(block, scores, key, other=Float32.MIN)

        var softmax = OnlineSoftmax[Self.m](
            block, scale if Self.S.IS_PLAIN else 1
        )
        var total = block.zeros[Self.m, Self.d]()
        if self.k:
            var q, k = self.q.next(), self.k.next()
            var key = k.step
            var x = masked(block, block.dot(q, k.transposed()), key)
            var weights = softmax.update(x).cast[Self.dtype]()
            while self.k:
                k = self.k.next()
                key = k.step
                var scores = block.dot_async(q, k.transposed())
                total = softmax.rescale(total)
                var sums = block.dot_async(weights, self.v.next(), total)
                x = masked(block, block.wait(scores^), key)
                # Three warpgroups overlap each other, and gain more by casting amid the softmax.
                comptime if block.warps > 8:
                    total = block.wait(sums^)
                    x = softmax.update(x)
                else:
                    x = softmax.update(x)
                    total = block.wait(sums^)
                weights = x.cast[Self.dtype]()
            total = block.dot(weights, self.v.next(), softmax.rescale(total))
        var output, log_sums = softmax.normalize(total), softmax.log_sums()
        self.output.store(output, batch, keys.head, row, 0, end=end)
        block.store(self.log_sums, log_sums, batch, keys.head, row, end=end)


def attend[
    dtype: DType, M: Mask, S: Score, //, tiles: type_of(TILES) = TILES
](
    queue: Queue,
    output: Out[dtype],
    log_sums: Out[.float32],
    q: In[dtype],
    k: In[dtype],
    v: In[dtype],
    problem: Problem[M, S],
) raises:
    require_shapes(q, k, v, output, log_sums)
    comptime for i in range(2):
        comptime m, n, d = tiles[2 * i], tiles[2 * i + 1], 64 << i
        if q.shape[3] <= d:
            var grid = problem.grid_of_queries(q.shape, k.shape, m)
            var kernel = _Attention[dtype, M, S, m, n, d](
                output, log_sums, q, k, v, problem, grid
            )
            comptime warps = m // 16 if IS_HOPPER else 4
            return launch_tiles[warps](queue, kernel, tasks=len(grid))
