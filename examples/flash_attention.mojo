"""FlashAttention's forward pass, for any mask and score function. docs/tiles.md explains it."""

from rune.gpu import In, Out, OutField, Queue, Shape, rsqrt
from rune.gpu.tile import IS_HOPPER, Block, Interval, Mask, MaskedSteps
from rune.gpu.tile import OnlineSoftmax, Pipeline, Sequences, Tile, TileGrid
from rune.gpu.tile import TileKernel, TileWriter, launch_tiles

comptime Offsets = Optional[In[.int32]]
# A tile's queries and keys for heads of up to 64, and then of up to 128.
comptime TILES = (192, 128, 128, 128) if IS_HOPPER else (128, 128, 128, 64)
comptime _L2_BYTES = 2**24


trait Score(Deinitable, ImplicitlyCopyable):
    def score(self, x: Float32, b: Int, h: Int, q: Int, k: Int, /) -> Float32:
        return x


@fieldwise_init
struct PlainScore(Score):
    pass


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
    var mask: Self.M
    var score: Self.S
    var scale: Float32
    var queries: Sequences
    var keys: Sequences
    var grid: TileGrid
    var group: Int

    def load(mut self, task: Int) -> Self.Task:
        var batch, head, tile = self.grid[task]
        var sequence, row, end = self.queries.tile[Self.m](tile)
        var key, key_end = self.keys[sequence]
        # A sequence's last query has the position of its last key.
        var shift = key_end - key - self.queries[sequence][1]
        var positions = Interval(start=row, end=end) + shift
        var number = batch * len(self.queries) + sequence
        var keys = Self.Keys(self.mask, number, head, positions, key, key_end)
        self.q.load(batch, head, row, 0)
        self.k.load(batch, head // self.group, keys, 0)
        # A weight of 0 would not hide a NaN among the next sequence's values.
        self.v.load(batch, head // self.group, keys, 0, end=key_end)
        return keys, batch, row, end

    def compute(mut self, mut block: Block, task: Self.Task):
        var keys, batch, row, end = task
        var score, scale = self.score, self.scale
        comptime Scores = Tile[.float32, Self.m, Self.n, block.warps]
        comptime is_plain = Self.S == PlainScore

        def scored(x: Float32, q: Int, k: Int) {imm} -> Float32:
            return score.score(x * scale, keys.batch, keys.head, q, k)

        def masked(block: Block, x: Scores, key: Int) {imm} -> Scores:
            var scores = x if is_plain else keys.map(block, scored, x, key)
            return keys.apply(block, scores, key, other=Float32.MIN)

        var softmax = OnlineSoftmax[Self.m](block, scale if is_plain else 1)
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
                x = softmax.update(masked(block, block.wait(scores^), key))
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
    mask: M,
    score: S,
    scale: Optional[Float32] = None,
    query_offsets: Offsets = None,
    key_offsets: Offsets = None,
) raises:
    """The axes are batch, head, position and channel. Offsets pack the third.
    """
    var batch, heads, size = q.shape[0], q.shape[1], q.shape[3]
    var queries = Sequences(q.shape[2], query_offsets)
    var keys = Sequences(k.shape[2], key_offsets)
    var group = heads // max(1, k.shape[1])
    var factor = scale.or_else(rsqrt(Float32(size)))
    if q.shape != Shape(batch, k.shape[1] * group, q.shape[2], size) or not (
        k.shape == v.shape == Shape(batch, k.shape[1], k.shape[2], size)
    ):
        raise Error(t"q {q.shape}, k {k.shape} and v {v.shape} do not match")
    if output.shape != q.shape or log_sums.shape != q.select(3, 0).shape:
        raise Error(
            t"the results must have the shape of q {q.shape} and its rows"
        )
    if size > 128 or not factor > 0:
        raise Error(
            "a head has at most 128 channels, and the scale is positive"
        )
    if len(queries) != len(keys):
        raise Error("queries and keys must have the same number of sequences")
    # So many heads keep their keys and values in the L2 cache together.
    var cached = group * max(1, _L2_BYTES // max(1, 4 * size * k.shape[2]))
    comptime for i in range(2):
        comptime m, n, d = tiles[2 * i], tiles[2 * i + 1], 64 << i
        var grid = TileGrid(heads, queries.tiles(m), batch=batch, group=cached)
        if size <= d:
            # fmt: off
            var kernel = _Attention[dtype, M, S, m, n, d](
                output, log_sums, q, k, v, mask, score, factor, queries, keys, grid, group
            )
            # fmt: on
            comptime warps = m // 16 if IS_HOPPER else 4
            return launch_tiles[warps](queue, kernel, tasks=len(grid))
