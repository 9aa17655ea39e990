"""The 16-bit product on Hopper's warpgroup tensor cores.

The tensor cores bound it, and at full rate so does the card's power limit, so the
design keeps them fed while moving as few bytes as it can:

- A block stays on its multiprocessor and takes tile after tile.
- One warp only produces: it starts bulk copies into a ring of stages, and runs on
  into the next tile while the others still store this one.
- Two warpgroups only consume. Each multiplies 64 rows of the tile straight from
  shared memory, and 64 by 256 is the most that its registers hold.
- Two blocks, one above the other, form a cluster. Each loads half of their common
  slice of B for both, which takes a third off the traffic from L2.

Narrower tiles serve the products that are too small to give every block a wide one.
"""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    Queue,
    Dim,
    StaticTuple,
    TMADescriptor,
    WGMMADescriptor,
    barrier,
    bitcast,
    block_idx,
    cluster_sync,
    fence_mbarrier_init,
    grid_dim,
    inlined_assembly,
    syncwarp,
    thread_idx,
    warp,
    wgmma_async,
    wgmma_commit_group_sync,
    wgmma_fence_aligned,
    wgmma_wait_group_sync,
    st_matrix,
)

from .._overlap import await_earlier_work, overlapped
from .._vectors import Output
from . import tma
from .matrix import Matrix, Result
from .shared import dynamic_shared, shared
from .tiling import TileGrid, busiest_area
from .tma import BOX_ROW_BYTES, Barrier

comptime _HEIGHT = 128
comptime _BOX = BOX_ROW_BYTES // 2
comptime _DEPTH = _BOX
comptime _CONSUMER_WARPS = 8
comptime _THREADS = 32 * (_CONSUMER_WARPS + 1)
comptime _WARP_ROWS = _HEIGHT // _CONSUMER_WARPS

comptime _A_BYTES = _HEIGHT * BOX_ROW_BYTES
comptime _B_BOX_BYTES = _DEPTH * BOX_ROW_BYTES
comptime _C_BOX_BYTES = _WARP_ROWS * BOX_ROW_BYTES
# The swizzle repeats every eight rows, and each box must start where it does.
comptime _SWIZZLE_BYTES = 8 * BOX_ROW_BYTES
comptime _RING_BYTES = 192 * 1024
comptime _OUTBOX_BYTES = 2 * _C_BOX_BYTES * _CONSUMER_WARPS
comptime _SHARED_BYTES = _SWIZZLE_BYTES + _RING_BYTES + _OUTBOX_BYTES + 256


@fieldwise_init
struct _Shape(TrivialRegisterPassable):
    """A tile's width, the blocks in a cluster, and its speed in percent of the best.
    """

    var width: Int
    var cluster: Int
    var speed: Int

    def stage_bytes(self) -> Int:
        return _A_BYTES + self.width // _BOX * _B_BOX_BYTES


# Tile rows in a band, so that the 132 tiles in flight on an H100 form a rough square.
comptime _BAND_ROWS = 12
comptime WIDE = _Shape(256, 2, 100)
comptime MEDIUM = _Shape(128, 1, 88)
comptime NARROW = _Shape(64, 1, 55)
comptime _Tiles[shape: _Shape] = TileGrid[
    _HEIGHT * shape.cluster,
    shape.width,
    _BAND_ROWS // shape.cluster,
]
comptime _Sums[shape: _Shape] = SIMD[.float32, shape.width // 2]


def wgmma_cost[shape: _Shape](m: Int, n: Int, workers: Int) -> Int:
    comptime height = _HEIGHT * shape.cluster
    var area = busiest_area[height, shape.width](m, n, workers // shape.cluster)
    return area * 100 // (shape.cluster * shape.speed)


def wgmma_matmul[
    shape: _Shape, result: DType, dtype: DType
](
    queue: Queue,
    c: Matrix[result],
    a: Matrix[dtype],
    b: Matrix[dtype],
    workers: Int,
) raises:
    """Multiplies operands whose rows are aligned, with at most `workers` blocks.
    """
    var tiles = _Tiles[shape](m=Int32(c.rows), n=Int32(c.columns))
    var in_bulk = result == dtype and c.has_aligned_rows()
    queue.enqueue_function[_wgmma_kernel[shape, result, dtype]](
        tma.describe(a, _HEIGHT),
        tma.describe(b, _DEPTH),
        tma.describe(c, _WARP_ROWS) if in_bulk else TMADescriptor(),
        c.buffer,
        Int32(c.rows),
        Int32(c.columns),
        Int32(a.columns),
        Int32(in_bulk),
        grid_dim=min(Int(tiles.count()), workers // shape.cluster)
        * shape.cluster,
        block_dim=_THREADS,
        cluster_dim=Dim(shape.cluster),
        shared_mem_bytes=_SHARED_BYTES,
        attributes=overlapped(),
    )


struct _Ring[shape: _Shape](TrivialRegisterPassable):
    """A place in the ring of stages. Shared memory holds the ring, the outboxes, then the barriers.
    """

    comptime stages = UInt32(_RING_BYTES // Self.shape.stage_bytes())

    var start: UInt32
    var stage: UInt32
    var lap: UInt32

    @always_inline
    def __init__(out self):
        self.start = (
            dynamic_shared[_SHARED_BYTES]() + _SWIZZLE_BYTES - 1
        ) & ~UInt32(_SWIZZLE_BYTES - 1)
        self.stage = 0
        self.lap = 0

    @always_inline
    def a(self) -> UInt32:
        return self.start + self.stage * UInt32(Self.shape.stage_bytes())

    @always_inline
    def b(self) -> UInt32:
        return self.a() + _A_BYTES

    @always_inline
    def full(self) -> Barrier:
        return Barrier(
            self.start + _RING_BYTES + _OUTBOX_BYTES + 16 * self.stage
        )

    @always_inline
    def empty(self) -> Barrier:
        return Barrier(self.full().address + 8)

    @always_inline
    def advance(mut self):
        self.stage += 1
        if self.stage == Self.stages:
            self.stage = 0
            self.lap ^= 1


@always_inline
def _produce[
    shape: _Shape
](
    mut ring: _Ring[shape],
    a: Int64,
    b: Int64,
    top: Int32,
    left: Int32,
    k: Int32,
    rank: UInt32,
    backwards: Bool,
):
    """Fills a stage for each slice of one tile."""
    comptime boxes = shape.width // _BOX // shape.cluster
    var last = (k - 1) & ~Int32(_DEPTH - 1)
    for step in range(Int32(0), k, Int32(_DEPTH)):
        var depth = last - step if backwards else step
        ring.empty().wait(ring.lap ^ 1)
        ring.full().arrive_expecting(UInt32(shape.stage_bytes()))
        tma.load_box[1](ring.a(), a, top, depth, ring.full())
        comptime for i in range(boxes):
            var box = rank * UInt32(boxes) + UInt32(i)
            tma.load_box[shape.cluster](
                ring.b() + box * _B_BOX_BYTES,
                b,
                depth,
                left + Int32(box * _BOX),
                ring.full(),
            )
        ring.advance()


@always_inline
def _operand[dtype: DType](address: UInt32) -> WGMMADescriptor[dtype]:
    """Describes swizzled boxes, in the format of the PTX manual's "Matrix Descriptor".
    """
    comptime between_boxes = Int64(_B_BOX_BYTES >> 4) << 16
    comptime between_eight_rows = Int64(_SWIZZLE_BYTES >> 4) << 32
    comptime swizzle_128 = Int64(1) << 62
    var start = Int64((address & 0x3FFFF) >> 4)
    return WGMMADescriptor[dtype](
        start | between_boxes | between_eight_rows | swizzle_128
    )


@always_inline
def _consume[
    shape: _Shape, dtype: DType
](mut ring: _Ring[shape], k: Int32, warpgroup: UInt32, lane: UInt32) -> _Sums[
    shape
]:
    """Multiplies this warpgroup's half of one tile, keeping one slice in flight.
    """
    var sums = _Sums[shape](0)
    var previous = ring.empty()
    var depth = Int32(0)
    # A loop that might not run would make the compiler copy `sums` while they are
    # in flight, and ptxas would then wait after every `wgmma`.
    while True:
        ring.full().wait(ring.lap)
        wgmma_fence_aligned()
        comptime for step in range(0, _DEPTH, 16):
            sums = wgmma_async[
                64, shape.width, 16, a_type=dtype, b_type=dtype, layout_b="row"
            ](
                _operand[dtype](
                    ring.a()
                    + warpgroup * UInt32(_A_BYTES // 2)
                    + UInt32(2 * step)
                ),
                _operand[dtype](ring.b() + UInt32(step * BOX_ROW_BYTES)),
                sums,
            )
        wgmma_commit_group_sync()
        wgmma_wait_group_sync[1]()
        if depth > 0 and lane < UInt32(shape.cluster):
            previous.arrive_in_block(lane)
        previous = ring.empty()
        ring.advance()
        depth += Int32(_DEPTH)
        if depth >= k:
            break
    wgmma_wait_group_sync[0]()
    if lane < UInt32(shape.cluster):
        previous.arrive_in_block(lane)
    # The compiler does not know that the wait changed these registers.
    comptime for i in range(shape.width // 2):
        sums[i] = inlined_assembly["", Float32, constraints="=f,0"](sums[i])
    return sums


@always_inline
def _store_in_bulk[
    shape: _Shape, dtype: DType
](
    sums: _Sums[shape],
    c: Int64,
    top: Int32,
    left: Int32,
    outbox: UInt32,
    lane: UInt32,
):
    """Stores a warp's rows a box at a time, through two boxes of shared memory in turn.
    """
    comptime boxes = shape.width // _BOX
    comptime for i in range(boxes):
        var box = outbox + UInt32(i % 2 * _C_BOX_BYTES)
        if lane == 0:
            tma.await_stores(still_reading=Int32(min(1, boxes - 1)))
        # No lane may refill a box that a copy is still reading.
        syncwarp()
        comptime for j in range(_BOX // 16):
            var values = sums.slice[8, offset=32 * i + 8 * j]().cast[dtype]()
            var vector = (UInt32(2 * j) + lane // 16) ^ (lane % 8)
            var place = shared[dtype](
                box + lane % 16 * BOX_ROW_BYTES + 16 * vector
            )
            st_matrix[4](place, bitcast[.float32, 4](values))
        tma.publish_to_copies()
        # The copy may start only when every lane has written its part.
        syncwarp()
        if lane == 0:
            tma.store_box(c, top, left + Int32(i * _BOX), box)


@always_inline
def _store_from_registers[
    shape: _Shape
](sums: _Sums[shape], c: Result, top: Int32, left: Int32, lane: UInt32):
    var row, column = top + Int32(lane // 4), left + Int32(lane % 4 * 2)
    comptime for i in range(shape.width // 4):
        c.store(
            row + Int32(i % 2 * 8),
            column + Int32(i // 2 * 8),
            sums.slice[2, offset=2 * i](),
        )


@__name(t"rune_matmul_wgmma_{shape.width}_{dtype}_{result}")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS))
@__llvm_arg_metadata(a_boxes, `nvvm.grid_constant`)
@__llvm_arg_metadata(b_boxes, `nvvm.grid_constant`)
@__llvm_arg_metadata(c_boxes, `nvvm.grid_constant`)
def _wgmma_kernel[
    shape: _Shape, result: DType, dtype: DType
](
    a_boxes: TMADescriptor,
    b_boxes: TMADescriptor,
    c_boxes: TMADescriptor,
    c: Output[result],
    m: Int32,
    n: Int32,
    k: Int32,
    in_bulk: Int32,
):
    comptime cluster = UInt32(shape.cluster)
    var a, b = Int64(Int(Pointer(to=a_boxes))), Int64(Int(Pointer(to=b_boxes)))
    # The shuffle tells the compiler that the whole warp takes one branch.
    var role = warp.broadcast(UInt32(thread_idx.x) // 32)
    var lane = UInt32(thread_idx.x) % 32
    var rank = UInt32(block_idx.x) % cluster
    var ring = _Ring[shape]()
    if thread_idx.x == 0:
        tma.prefetch(a)
        tma.prefetch(b)
        var place = ring
        comptime for _ in range(_Ring[shape].stages):
            place.full().reset(1)
            place.empty().reset(_CONSUMER_WARPS * cluster)
            place.advance()
        fence_mbarrier_init()
    # No block may signal a barrier before its owner has set it up.
    cluster_sync()
    await_earlier_work()

    var tiles = _Tiles[shape](m=m, n=n)
    var mine = range(
        UInt32(block_idx.x) // cluster,
        tiles.count(),
        UInt32(grid_dim.x) // cluster,
    )
    if role == _CONSUMER_WARPS:
        if lane == 0:
            var backwards = False
            for tile in mine:
                var top, left = tiles.corner(tile)
                _produce(
                    ring,
                    a,
                    b,
                    top + Int32(rank * _HEIGHT),
                    left,
                    k,
                    rank,
                    backwards,
                )
                # Turning round starts on the part of A that is still in L2.
                backwards = not backwards
        syncwarp()
    else:
        var outbox = ring.start + _RING_BYTES + role * 2 * _C_BOX_BYTES
        for tile in mine:
            var sums = _consume[shape, dtype](ring, k, role // 4, lane)
            var top, left = tiles.corner(tile)
            top += Int32(rank * _HEIGHT + role * _WARP_ROWS)
            if result == dtype and in_bulk:
                _store_in_bulk[shape, dtype](
                    sums,
                    Int64(Int(Pointer(to=c_boxes))),
                    top,
                    left,
                    outbox,
                    lane,
                )
            else:
                _store_from_registers[shape](
                    sums, Result(c, rows=m, columns=n), top, left, lane
                )
        tma.await_stores(still_reading=0)
    # No block may leave while its partner can still signal its barriers.
    cluster_sync()
