"""Causal linear attention, a chunk at a time. docs/attention.md explains it.

For each chunk:

    output = scale * (q @ state + tril(q @ k.T) @ v)      state += k.T @ v

A task keeps some columns of a head's state in registers, from chunk to chunk. If that leaves SMs
idle, each sequence is cut into segments, and a first kernel finds what each adds to the state.
"""

from rune.gpu import (
    In,
    InField,
    Out,
    OutField,
    Queue,
    Shape,
    Tensor,
    ceildiv,
    rsqrt,
    sqrt,
)
from rune.gpu.tile import IS_HOPPER, Block, Pipeline, Sequences, SharedBuffer
from rune.gpu.tile import (
    Tile,
    TileGrid,
    TileKernel,
    TileWriter,
    launch_tiles,
    multiprocessors,
)

comptime _CHUNK, _WIDTH = 64, 64
comptime _STAGES = 4 if IS_HOPPER else 2
# The state and the scores can leave float16's range while the output stays in it. So each is
# scaled by a power of two, which keeps it below the limit. What underflows at the largest scale is
# too small for the output to hold.
comptime _LIMIT, _MAX_SCALE = Float32(2**15), Float32(2**24)


@fieldwise_init
struct _Segment(ImplicitlyCopyable):
    var batch: Int
    var head: Int
    var column: Int
    var state: Int
    var index: Int
    var start: Int
    var end: Int


@fieldwise_init
struct _Segments(ImplicitlyCopyable):
    """A task has `_WIDTH` of a head's value channels, in one of a sequence's `count` segments.
    """

    var sequences: Sequences
    var count: Int
    var grid: TileGrid
    var parts: TileGrid

    def find(self, task: Int, back: Int = 0) -> _Segment:
        var batch, head, part = self.grid[task]
        var sequence, index, column = self.parts[part]
        var start, end = self.sequences[sequence]
        var rows = (
            Int(ceildiv(UInt32(end - start), UInt32(self.count * _CHUNK)))
            * _CHUNK
        )
        var first = start + (index - back) * rows
        var state = batch * len(self.sequences) + sequence
        return {
            batch,
            head,
            column * _WIDTH,
            state,
            index,
            max(start, first),
            min(end, first + rows),
        }


@fieldwise_init
struct _Increments[dtype: DType, d: Int](TileKernel):
    """Gives each segment what the previous one adds to the state, and the first the initial state.
    """

    comptime Task = _Segment

    var increments: OutField[.float32]
    var initial: InField[.float32]
    var k: Pipeline[Self.dtype, _CHUNK, Self.d, _STAGES]
    var v: Pipeline[Self.dtype, _CHUNK, _WIDTH, _STAGES]
    var segments: _Segments

    def load(mut self, task: Int) -> _Segment:
        var s = self.segments.find(task, back=1)
        self.k.load(
            s.batch, s.head, range(s.start, s.end, _CHUNK), 0, end=s.end
        )
        self.v.load(
            s.batch, s.head, range(s.start, s.end, _CHUNK), s.column, end=s.end
        )
        return s

    def compute(mut self, mut block: Block, s: _Segment):
        var total = block.load[Self.d, _WIDTH](
            self.initial, s.state, s.head, s.index, 0, s.column
        )
        while self.k:
            total = block.dot(self.k.next().transposed(), self.v.next(), total)
        block.store(
            self.increments, total, s.state, s.head, s.index, 0, s.column
        )


def _scale_for(amax: Float32) -> Float32:
    """Returns the power of two that takes `amax` to just below `_LIMIT`."""
    var exponent = amax.to_bits[.uint32]() & 0x7F800000
    return min(_LIMIT / 2 / Float32(from_bits=exponent), _MAX_SCALE)


@fieldwise_init
struct _Chunks[dtype: DType, d: Int](TileKernel):
    comptime Task = _Segment
    comptime needs_scaling = Self.dtype == .float16

    var output: TileWriter[Self.dtype]
    var final: OutField[.float32]
    var increments: InField[.float32]
    var q: Pipeline[Self.dtype, _CHUNK, Self.d, _STAGES]
    var k: Pipeline[Self.dtype, _CHUNK, Self.d, _STAGES]
    var v: Pipeline[Self.dtype, _CHUNK, _WIDTH, _STAGES]
    var buffer: SharedBuffer[Self.dtype, Self.d, _WIDTH, 2 if IS_HOPPER else 1]
    var segments: _Segments
    var scale: Float32

    def load(mut self, task: Int) -> _Segment:
        var s = self.segments.find(task)
        var chunks = range(s.start, s.end, _CHUNK)
        self.q.load(s.batch, s.head, chunks, 0)
        self.k.load(s.batch, s.head, chunks, 0, end=s.end)
        self.v.load(s.batch, s.head, chunks, s.column, end=s.end)
        return s

    def compute(mut self, mut block: Block, s: _Segment):
        var state = block.zeros[Self.d, _WIDTH]()
        for i in range(s.index + 1):
            state += block.load[Self.d, _WIDTH](
                self.increments, s.state, s.head, i, 0, s.column
            )
        var is_seen = (
            block.column_indices[_CHUNK]() <= block.row_indices[_CHUNK]()
        )
        var state_scale = self.fit_scale(block, _MAX_SCALE, state)
        var shared = self.buffer.share(state * (self.scale * state_scale))
        while self.q:
            var q, k, v = self.q.next(), self.k.next(), self.v.next()
            var row = q.step
            var scores = block.dot_async(q, k.transposed())
            var past = block.dot_async(q, shared)
            var updated = block.dot_async(k.transposed(), v, state)
            var exact = is_seen.select(block.wait(scores^) * self.scale, 0)
            var row_scales = block.full[_CHUNK, 1](Float32(1))
            comptime if Self.needs_scaling:
                row_scales = abs(exact).row_max().map(_scale_for)
                exact *= row_scales
            var weights = exact.cast[Self.dtype]()
            var total = block.wait(past^)
            comptime if Self.needs_scaling:
                var residual = exact - weights.cast[.float32]()
                total *= row_scales / state_scale
                total = block.dot(residual.cast[Self.dtype](), v, total)
            var sums = block.dot_async(weights, v, total)
            state = block.wait(updated^)
            state_scale = self.fit_scale(block, state_scale, state)
            shared = self.buffer.share(state * (self.scale * state_scale))
            var output = block.wait(sums^) * (1 / row_scales)
            self.output.store(output, s.batch, s.head, row, s.column, end=s.end)
        if s.index == self.segments.count - 1:
            block.store(self.final, state, s.state, s.head, 0, s.column)

    def fit_scale(
        self, block: Block, var state_scale: Float32, state: Tile[.float32, ...]
    ) -> Float32:
        """Lowers the state's scale until the state fits float16."""
        comptime if not Self.needs_scaling:
            return 1
        # No scale fits an infinity, and trying would flush the other columns to zero. Zero times
        # an infinity is NaN, which `row_max` ignores.
        var amax = (abs(state) + 0 * state).row_max() * abs(self.scale)
        while block.any(amax * state_scale > _LIMIT):
            state_scale /= 16
        return state_scale


def linear_attention[
    dtype: DType
](
    queue: Queue,
    output: Out[dtype],
    state: Out[.float32],
    q: In[dtype],
    k: In[dtype],
    v: In[dtype],
    initial: Optional[In[.float32]] = None,
    scale: Optional[Float32] = None,
    offsets: Optional[In[.int32]] = None,
) raises:
    """The axes are batch, head, position and channel. Offsets pack the third.

    `state` gets each sequence's last state, and may also be `initial`. Its axes are sequence, head,
    key channel and value channel.
    """
    var batch, heads, length = q.shape[0], q.shape[1], q.shape[2]
    var size, values = q.shape[3], v.shape[3]
    var sequences = Sequences(length, offsets)
    var states = batch * len(sequences)
    if not (
        q.shape == k.shape == Shape(batch, heads, length, size)
        and v.shape == output.shape == Shape(batch, heads, length, values)
    ):
        raise Error(
            t"q {q.shape}, k {k.shape}, v {v.shape} and the output"
            t" {output.shape} do not match"
        )
    var wanted = Shape(states, heads, size, values)
    if state.shape != wanted or initial.or_else(state).shape != wanted:
        raise Error(t"a state must have the shape {wanted}")
    if not 0 < size <= 128:
        raise Error("a key has 1 to 128 channels")
    var columns = ceildiv(values, _WIDTH)
    var idle = multiprocessors(queue) // max(1, states * heads * columns)
    # A segment adds up the increments before it, and each takes about as long as a chunk.
    var count = max(1, min(idle, Int(sqrt(Float32(length // _CHUNK)))))
    var parts = TileGrid(count, columns, batch=len(sequences), group=1)
    var grid = TileGrid(heads, len(parts), batch=batch, group=1)
    var segments = _Segments(sequences, count, grid, parts)
    # Whatever lies outside a tensor reads as zero.
    var given = initial.or_else(state[:0]).unsqueeze(2)
    var kept = Shape(states, heads, count if count > 1 else 0, size, values)
    var memory = queue.scratch[.float32](kept.size())
    var increments = Tensor(memory).reshape(kept)
    var factor = scale.or_else(rsqrt(Float32(size)))
    comptime for d in [64, 128]:
        if size <= d:
            if count > 1:
                var first = _Increments[dtype, d](
                    increments, given, k, v, segments
                )
                launch_tiles(queue, first, tasks=len(grid))
                given = increments
            var chunks = _Chunks[dtype, d](
                output, state, given, q, k, v, {}, segments, factor
            )
            return launch_tiles(queue, chunks, tasks=len(grid))
