"""FlashAttention's backward pass, for all that the forward pass takes. docs/attention.md explains it.

With weights P, and delta = sum(dO * O) for each query:

    dS = P * (dO @ V.T - delta)     dQ = scale * dS @ K     dK = scale * dS.T @ Q     dV = P.T @ dO

Two kernels each compute P and dS, so no task adds to another's result.
"""

from std.math.constants import log2e

from rune.gpu import (
    In,
    InField,
    Out,
    OutField,
    Queue,
    Shape,
    Tensor,
    exp2_approx,
)
from rune.gpu.kernels import sum
from rune.gpu.tile import IS_HOPPER, Block, Interval, Mask, MaskedSteps
from rune.gpu.tile import Pipeline, Tile, TileGrid, TileKernel, TileWriter
from rune.gpu.tile import TriBool, launch_tiles

from attention_problem import L2_BYTES, Problem, Score, require_shapes


def _tiles(d: Int, is_plain: Bool) -> Tuple[Int, Int, Int, Int]:
    """Returns the queries and keys of a tile for dQ, and then those for dK and dV.
    """
    if IS_HOPPER and is_plain:
        return (192, 96, 64, 192) if d == 64 else (128, 128, 64, 128)
    if IS_HOPPER:
        # A score's derivatives take registers too.
        return (192, 64, 32, 192) if d == 64 else (128, 96, 32, 128)
    return (128, 64, 64, 64) if d == 64 else (128, 32, 32, 64)


@fieldwise_init
struct _Transposed[M: Mask, S: Score](Mask, Score):
    """Has a row for each key, and a column for each query."""

    comptime IS_PLAIN = Self.S.IS_PLAIN

    var mask: Self.M
    var function: Self.S
    var first_query: Int

    def keeps(self, b: Int, h: Int, k: Interval, q: Interval) -> TriBool:
        return self.mask.keeps(b, h, q + self.first_query, k)

    def score(self, x: Float32, b: Int, h: Int, k: Int, q: Int) -> Float32:
        return self.function.score(x, b, h, q + self.first_query, k)

    def derivative(self, x: Float32, b: Int, h: Int, k: Int, q: Int) -> Float32:
        return self.function.derivative(x, b, h, q + self.first_query, k)


def _weights[
    S: Score
](
    block: Block,
    steps: MaskedSteps,
    step: Int,
    score: S,
    scale: Float32,
    x: Tile[.float32, ...],
    log_sums: Tile[.float32, ...],
) -> Tuple[type_of(x), type_of(x)]:
    """Returns P, and P times the score's derivative."""

    def scored(x: Float32, i: Int, j: Int) {imm} -> Float32:
        return score.score(x * scale, steps.batch, steps.head, i, j)

    def derivative(x: Float32, i: Int, j: Int) {imm} -> Float32:
        return score.derivative(x * scale, steps.batch, steps.head, i, j)

    var scores = x if S.IS_PLAIN else steps.map(block, scored, x, step)
    scores = steps.apply(block, scores, step, other=Float32.MIN)
    scores = scores * ((scale if S.IS_PLAIN else 1) * log2e) - log_sums
    var weights = scores.map[exp2_approx]()
    comptime if S.IS_PLAIN:
        return weights, weights
    return weights, (weights != 0).select(
        weights * steps.map(block, derivative, x, step), 0
    )


@fieldwise_init
struct _QueryGradients[
    dtype: DType, M: Mask, S: Score, m: Int, n: Int, d: Int, padding: Int
](TileKernel):
    """Keeps dQ of `m` queries in registers.

    It also saves their log sums and -delta, with each sequence at a multiple of `padding`.
    """

    comptime stages = 256 // Self.d if IS_HOPPER else 2
    comptime Keys = MaskedSteps[Self.M, Self.n]
    comptime Task = Tuple[Self.Keys, Int, Int, Int, Int]

    var grad_q: TileWriter[Self.dtype]
    var saved: OutField[.float32]
    var grad_output: Pipeline[Self.dtype, Self.m, Self.d, 1]
    var grad_log_sums: InField[.float32]
    var output: InField[Self.dtype]
    var log_sums: InField[.float32]
    var q: Pipeline[Self.dtype, Self.m, Self.d, 1]
    var k: Pipeline[Self.dtype, Self.n, Self.d, Self.stages, Self.Keys]
    var v: Pipeline[Self.dtype, Self.n, Self.d, Self.stages, Self.Keys]
    var problem: Problem[Self.M, Self.S]
    var grid: TileGrid

    def load(mut self, task: Int) -> Self.Task:
        var b, h, tile = self.grid[task]
        var p = self.problem
        var sequence, row, end = p.queries.tile[Self.m, from_end=True](tile)
        var keys = p.keys_of[Self.n](b, h, sequence, row, end)
        self.grad_output.load(b, h, row, 0)
        self.q.load(b, h, row, 0)
        self.k.load(b, h // p.group, keys, 0, end=p.keys[sequence][1])
        self.v.load(b, h // p.group, keys, 0, end=p.keys[sequence][1])
        var place = p.queries.first_tile[Self.padding](sequence) * Self.padding
        return keys, b, row, end, place - p.queries[sequence][0]

    def compute(mut self, mut block: Block, task: Self.Task):
        var keys, b, row, end, shift = task
        var p, h = self.problem, keys.head
        var log_sums = block.load[Self.m, 1](self.log_sums, b, h, row)
        var deltas = block.load[Self.m, 1](self.grad_log_sums, b, h, row)
        var output = block.load[Self.m, Self.d](self.output, b, h, row, 0)
        var grad = self.grad_output.next()
        var terms = block.load(grad).cast[.float32]() * output.cast[.float32]()
        # A query that sees no key would have weights of exp(-inf + inf).
        var sees = log_sums != Float32.MIN
        log_sums = sees.select(log_sums * log2e, 0)
        deltas = sees.select(deltas - terms.row_sum(), 0)
        block.store(self.saved, log_sums, 0, b, h, row + shift, end=end + shift)
        block.store(self.saved, deltas, 1, b, h, row + shift, end=end + shift)
        var q, total = self.q.next(), block.zeros[Self.m, Self.d]()
        while self.k:
            var k = self.k.next()
            var key = k.step
            var scores = block.dot_async(q, k.transposed())
            var products = block.dot_async(grad, self.v.next().transposed())
            var x = block.wait(scores^)
            x = _weights(block, keys, key, p.score, p.scale, x, log_sums)[1]
            x *= block.wait(products^) + deltas
            total = block.dot(x.cast[Self.dtype](), k, total)
        self.grad_q.store(total * p.scale, b, h, row, 0, end=end)


@fieldwise_init
struct _KeyGradients[dtype: DType, M: Mask, S: Score, m: Int, n: Int, d: Int](
    TileKernel
):
    """Keeps dK and dV of `n` keys in registers. Its tiles are P.T and dS.T, which are first operands.
    """

    comptime stages = 256 // Self.d if IS_HOPPER else 2
    comptime Rule = _Transposed[Self.M, Self.S]
    comptime Queries = MaskedSteps[Self.Rule, Self.m]
    comptime Task = Tuple[Self.Queries, Self.Rule, Int, Int, Int]

    var grad_k: TileWriter[Self.dtype, 1]
    var grad_v: TileWriter[Self.dtype, 1]
    var log_sums: Pipeline[.float32, 1, Self.m, Self.stages, Self.Queries]
    var deltas: Pipeline[.float32, 1, Self.m, Self.stages, Self.Queries]
    var grad: Pipeline[Self.dtype, Self.m, Self.d, Self.stages, Self.Queries]
    var q: Pipeline[Self.dtype, Self.m, Self.d, Self.stages, Self.Queries]
    var k: Pipeline[Self.dtype, Self.n, Self.d, 2 if IS_HOPPER else 1]
    var v: Pipeline[Self.dtype, Self.n, Self.d, 2 if IS_HOPPER else 1]
    var problem: Problem[Self.M, Self.S]
    var grid: TileGrid

    def load(mut self, task: Int) -> Self.Task:
        var b, h, tile = self.grid[task]
        var p = self.problem
        var sequence, row, end = p.keys.tile[Self.n](tile)
        var key, key_end = p.keys[sequence]
        var query, query_end = p.queries[sequence]
        var count, number = query_end - query, b * len(p.keys) + sequence
        var rule = Self.Rule(p.mask, p.score, key_end - key - count)
        var rows = Interval(start=row, end=end) - key
        var queries = Self.Queries(rule, number, h, rows, query, query_end)
        var place = p.queries.first_tile[Self.m](sequence) * Self.m
        var places = Self.Queries(rule, number, h, rows, place, place + count)
        self.log_sums.load(b, h, places)
        self.deltas.load(b, h, places)
        self.grad.load(b, h, queries, 0, end=query_end)
        self.q.load(b, h, queries, 0, end=query_end)
        self.k.load(b, h // p.group, row, 0)
        self.v.load(b, h // p.group, row, 0)
        return queries, rule, b, row, end

    def compute(mut self, mut block: Block, task: Self.Task):
        var queries, rule, b, row, end = task
        var k, v, scale = self.k.next(), self.v.next(), self.problem.scale
        var grad_k = block.zeros[Self.n, Self.d]()
        var grad_v = grad_k
        while self.q:
            var q, grad = self.q.next(), self.grad.next()
            var query, deltas = q.step, block.load(self.deltas.next())
            var products = block.dot_async(v, grad.transposed(), deltas)
            var scores = block.dot_async(k, q.transposed())
            var log_sums = block.load(self.log_sums.next())
            var weights, x = _weights(
                block,
                queries,
                query,
                rule,
                scale,
                block.wait(scores^),
                log_sums,
            )
            x *= block.wait(products^)
            var sums = block.dot_async(x.cast[Self.dtype](), q, grad_k)
            grad_v = block.dot(weights.cast[Self.dtype](), grad, grad_v)
            grad_k = block.wait(sums^)
        self.grad_k.store(grad_k * scale, b, queries.head, row, 0, end=end)
        self.grad_v.store(grad_v, b, queries.head, row, 0, end=end)


# fmt: off
def attend_backward[dtype: DType, M: Mask, S: Score, //](
    queue: Queue, grad_q: Out[dtype], grad_k: Out[dtype], grad_v: Out[dtype],
    grad_output: In[dtype], grad_log_sums: In[.float32],
    output: In[dtype], log_sums: In[.float32],
    q: In[dtype], k: In[dtype], v: In[dtype], problem: Problem[M, S],
) raises:
    require_shapes(q, k, v, output, log_sums)
    require_shapes(q, k, grad_k, grad_output, grad_log_sums)
    require_shapes(q, k, grad_v, grad_q, log_sums)
    var batch, heads, group = q.shape[0], q.shape[1], problem.group
    # Query heads that share a key head each write a dK and a dV, which are added up last.
    var each = Shape(batch, heads, k.shape[2], k.shape[3])
    var parts = queue.scratch[dtype](0 if group == 1 else 2 * each.size())
    var part_k = grad_k if group == 1 else Tensor(parts)[: each.size()].reshape(each)
    var part_v = grad_v if group == 1 else Tensor(parts)[each.size() :].reshape(each)
    var cached = L2_BYTES // max(1, 4 * q.shape[2] * q.shape[3])
    comptime for d in [64, 128]:
        comptime m, n, step, keys = _tiles(d, S.IS_PLAIN)
        if (q.shape[3] <= 64) == (d == 64):
            var padded = problem.queries.tiles(step) * step
            var memory = queue.scratch[.float32](2 * batch * heads * padded)
            queue.fill(memory, 0)
            var saved = Tensor(memory).reshape(2, batch, heads, padded)
            var grid = problem.grid_of_queries(q.shape, k.shape, m)
            var by_query = _QueryGradients[dtype, M, S, m, n, d, step](
                grad_q, saved, grad_output, grad_log_sums, output, log_sums, q, k, v, problem, grid
            )
            launch_tiles[m // 16 if IS_HOPPER else 4](queue, by_query, tasks=len(grid))
            grid = TileGrid(heads, problem.keys.tiles(keys), batch=batch, group=cached)
            var by_key = _KeyGradients[dtype, M, S, step, keys, d](
                part_k, part_v, saved.select(0, 0), saved.select(0, 1), grad_output, q, k, v, problem, grid
            )
            launch_tiles[keys // 16 if IS_HOPPER else 4](queue, by_key, tasks=len(grid))
    if group != 1:
        var grouped = Shape(batch, k.shape[1], group, k.shape[2], k.shape[3])
        sum(queue, grad_k, part_k.reshape(grouped), axis=2)
        sum(queue, grad_v, part_v.reshape(grouped), axis=2)
# fmt: on
