"""Decoding: one query for each sequence, against a paged cache. docs/attention.md explains it.

Memory bounds it, so the sequences are split until every SM has keys to read. Only the GPU reads the
lengths and the table, and so a CUDA graph can replay with others.
"""

from std.bit import count_trailing_zeros

from rune.gpu import In, InField, Out, OutField, Queue, Shape, Tensor
from rune.gpu import ceildiv, lane_id, rsqrt, warp
from rune.gpu.tile import IS_HOPPER, Block, OnlineSoftmax, Pipeline, TileGrid
from rune.gpu.tile import TileKernel, launch_tiles, multiprocessors

# A tile's rows are the query heads that share a key head.
comptime _HEADS = 64
comptime _TILE_ELEMENTS = 8192
# Merging takes as long as a block does for so many tiles, and one more for so many splits.
comptime _MERGE_TILES, _MERGE_SPLITS = 5, 16


@fieldwise_init
struct _Splits[n: Int](ImplicitlyCopyable):
    """Gives each sequence one split, and a share of the `spare` ones by its length.
    """

    var lengths: InField[.int32]
    var spare: Int

    def tiles(self, sequence: Int) -> UInt32:
        return ceildiv(
            UInt32(self.lengths.get(sequence, default=0)), UInt32(Self.n)
        )

    def find(self, split: Int) -> Tuple[Int, Int, Int]:
        """Returns a split's sequence, and where its splits start and end. A lane takes a sequence.

        An unused number gets a sequence past the last.
        """
        if not self.spare:
            return split, split, split + 1
        var batch, total, before = self.lengths.shape[0], UInt64(0), UInt32(0)
        for i in range(lane_id(), batch, 32):
            total += UInt64(self.tiles(i))
        total = max(warp.sum(total), 1)
        for start in range(0, batch, 32):
            var tiles = self.tiles(start + lane_id())
            var share = UInt32(UInt64(tiles) * UInt64(self.spare) // total)
            var own = max(min(1 + share, tiles), 1)
            var end = before + warp.prefix_sum(own)
            var later = warp.vote[.uint32](end > UInt32(split))
            if later:
                var lane = count_trailing_zeros(later)
                var first = warp.shuffle_idx(end - own, lane)
                return (
                    start + Int(lane),
                    Int(first),
                    Int(warp.shuffle_idx(end, lane)),
                )
            before = warp.shuffle_idx(end, 31)
        return batch, split, split + 1


@fieldwise_init
struct _Decode[dtype: DType, n: Int, d: Int](TileKernel):
    """A sequence that has one split gets its result. Another gets a part for each.
    """

    comptime Task = Tuple[Int, Int, Int, Int, Int, Int, Int]
    comptime Cache = Pipeline[Self.dtype, Self.n, Self.d, 2, is_paged=True]

    var output: OutField[Self.dtype]
    var parts: OutField[.float32]
    var log_sums: OutField[.float32]
    var ends: OutField[.int32]
    var k: Self.Cache
    var v: Self.Cache
    var q: Pipeline[Self.dtype, _HEADS, Self.d, 1]
    var splits: _Splits[Self.n]
    var scale: Float32
    var grid: TileGrid

    def load(mut self, task: Int) -> Self.Task:
        var split, head, tile = self.grid[task]
        var sequence, first, end = self.splits.find(split)
        var length = Int(self.splits.lengths.get(sequence, default=0))
        var tiles, count = self.splits.tiles(sequence), UInt32(end - first)
        var each, rest = divmod(tiles, count)
        var i = UInt32(split - first)
        var start = Int(i * each + min(i, rest)) * Self.n
        var keys = range(
            start, start + Int(each + UInt32(Int(i < rest))) * Self.n, Self.n
        )
        self.q.load(sequence, head, tile * _HEADS, 0)
        self.k.load(sequence, head, keys, 0, end=length)
        self.v.load(sequence, head, keys, 0, end=length)
        return sequence, head, tile * _HEADS, length, split, first, end

    def compute(mut self, mut block: Block, task: Self.Task):
        var sequence, head, row, length, split, first, end = task
        if sequence >= self.ends.shape[0]:
            return
        var softmax = OnlineSoftmax[_HEADS](block, self.scale)
        var q, total = self.q.next(), block.zeros[_HEADS, Self.d]()
        while self.k:
            var k = self.k.next()
            var exists = block.column_indices[Self.n](k.step) < length
            var scores = exists.select(
                block.dot(q, k.transposed()), Float32.MIN
            )
            var weights = softmax.update(scores).cast[Self.dtype]()
            total = block.dot(weights, self.v.next(), softmax.rescale(total))
        total = softmax.normalize(total)
        self.ends[sequence] = Int32(end)
        if end - first == 1:
            block.store(self.output, total, sequence, head, row, 0)
        else:
            block.store(self.parts, total, split, head, row, 0)
            block.store(self.log_sums, softmax.log_sums(), split, head, row)


@fieldwise_init
struct _Merge[dtype: DType, d: Int](TileKernel):
    """Is attention once more, for one head: the splits' log sums weigh their results.
    """

    var output: OutField[Self.dtype]
    var parts: InField[.float32]
    var log_sums: InField[.float32]
    var ends: InField[.int32]
    var grid: TileGrid

    def compute(mut self, mut block: Block, task: Int):
        comptime n = _MERGE_SPLITS
        var _, sequence, head = self.grid[task]
        var first, end = Int(self.ends.get(sequence - 1, default=0)), Int(
            self.ends[sequence]
        )
        if end - first == 1:
            return
        var softmax, total = (
            OnlineSoftmax[Self.d](block),
            block.zeros[Self.d, 1](),
        )
        for split in range(first, end, n):
            var splits = block.column_indices[n](split)
            splits = (splits < end).select(splits, -1)
            var scores = block.gather[Self.d, n](
                self.log_sums, splits, head, other=Float32.MIN
            )
            var parts = block.gather[Self.d, n](
                self.parts, splits, head, block.row_indices[Self.d]()
            )
            var weights = softmax.update(scores)
            total = softmax.rescale(total) + (weights * parts).row_sum()
        block.store(self.output, softmax.normalize(total), sequence, head, 0)


def _spare_splits(batch: Int, heads: Int, tiles: Int, processors: Int) -> Int:
    """Chooses for sequences of `tiles` each. The unit of time is one block's for a tile.
    """
    var blocks, best, least = max(1, batch * heads), 1, Int.MAX
    for each in range(1, max(1, processors // blocks) + 1):
        var time = ceildiv(tiles, each)
        time += (_MERGE_TILES + each // _MERGE_SPLITS) if each > 1 else 0
        if time < least:
            best, least = each, time
    if best > 1 or tiles <= 8 * _MERGE_TILES:
        return batch * (best - 1)
    # These are too few to cut equal sequences, but spread a long one among short ones.
    return max(0, min(batch - 1, 2 * processors // max(1, heads)))


def paged_attention[
    dtype: DType
](
    queue: Queue,
    output: Out[dtype],
    q: In[dtype],
    k: In[dtype],
    v: In[dtype],
    table: In[.int32],
    lengths: In[.int32],
    scale: Optional[Float32] = None,
) raises:
    """`q` is sequence, head and channel. `k` and `v` are page, head, row and channel.

    A sequence attends to the first `lengths[i]` rows of the pages that `table[i]` lists.
    """
    var batch, heads, size = q.shape[0], q.shape[1], q.shape[2]
    var key_heads, group = k.shape[1], heads // max(1, k.shape[1])
    var factor = scale.or_else(rsqrt(Float32(size)))
    if not (
        q.shape == output.shape == Shape(batch, key_heads * group, k.shape[3])
        and k.shape == v.shape
    ):
        raise Error(
            t"q {q.shape}, k {k.shape}, v {v.shape} and the output"
            t" {output.shape} do not match"
        )
    if table.shape[0] != batch or lengths.shape != Shape(batch):
        raise Error(
            t"the table {table.shape} and the lengths {lengths.shape} must have"
            t" {batch} sequences"
        )
    if size > 128 or not factor > 0:
        raise Error(
            "a head has at most 128 channels, and the scale is positive"
        )
    var grouped, bands = Shape(batch, key_heads, group, size), ceildiv(
        group, _HEADS
    )
    comptime for d in [64, 128]:
        if size <= d:
            comptime n = _TILE_ELEMENTS // d
            var tiles = ceildiv(table.shape[1] * k.shape[2], n)
            var spare = _spare_splits(
                batch, key_heads * bands, tiles, multiprocessors(queue)
            )
            var count = batch + spare
            var parts = queue.scratch[.float32](count * heads * size)
            var log_sums = queue.scratch[.float32](count * heads)
            var ends = queue.scratch[.int32](batch)
            var decode = _Decode[dtype, n, d](
                output.reshape(grouped),
                Tensor(parts).reshape(count, key_heads, group, size),
                Tensor(log_sums).reshape(count, key_heads, group),
                Tensor(ends),
                {k, table},
                {v, table},
                q.reshape(grouped),
                {lengths, spare},
                factor,
                TileGrid(key_heads, bands, batch=count, group=1),
            )
            launch_tiles[blocks_per_sm=2 if IS_HOPPER else 1](
                queue, decode, tasks=len(decode.grid)
            )
            var merge = _Merge[dtype, d](
                output,
                Tensor(parts).reshape(count, heads, size),
                Tensor(log_sums).reshape(count, heads),
                Tensor(ends),
                TileGrid(batch if spare else 0, heads, group=1),
            )
            return launch_tiles[d // 16](queue, merge, tasks=len(merge.grid))
