"""Storing a consumer warp's 16 rows of a tile.

The tensor cores wait meanwhile, and each scheduler has only one or two warps to run, so
every instruction counts. Each kind of destination therefore has a short way of its own.
"""

from rune.gpu import bitcast, elect_one_sync, st_matrix, syncwarp, thread_idx

from ..._arrays import opaque
from ..._vectors import Words
from ..results import Epilogue, Results, put
from ..schedule import Task
from ..shared import shared
from ..slab import Slab
from . import sums, tma
from .ring import OUT_BOX_BYTES, WARP_ROWS, Layout
from .sums import MOST_WIDTH
from .tma import BOX_COLUMNS, BOX_ROW_BYTES, Box

comptime _BOXES = MOST_WIDTH // BOX_COLUMNS


struct Piece(TrivialRegisterPassable):
    """A warp's part of a tile. Its first row is inside C, and so are `width` columns.
    """

    var results: Results
    var task: Task
    var top: Int32
    var left: Int32
    var width: Int32

    @always_inline
    def __init__(
        out self,
        results: Results,
        task: Task,
        top: Int32,
        left: Int32,
        width: UInt32,
    ):
        self.results, self.task, self.top, self.left = results, task, top, left
        self.width = min(Int32(width), Int32(results.c.columns) - left)

    @always_inline
    def zero(self) -> UInt32:
        """The sums leave few registers, so ptxas must not work addresses out early and hold them.

        Adding this to one prevents that, since ptxas cannot tell that `left` is never negative.
        """
        return UInt32(opaque(self.left)) >> 31

    @always_inline
    def lane(self) -> UInt32:
        return UInt32(thread_idx.x) % 32 + self.zero()

    @always_inline
    def has_row(self, row: Int32) -> Bool:
        return row < Int32(self.results.c.rows)

    @always_inline
    def finished[
        F: Epilogue, //, result: DType, pair: Int
    ](self, epilogue: F, lane: UInt32) -> SIMD[result, 2]:
        """Returns one of a thread's pairs. If that is outside, the epilogue gets a place inside.
        """
        var row = self.top + Int32(lane // 4) + Int32(pair % 2 * 8)
        return self.results.finish[result](
            epilogue,
            self.task,
            min(row, Int32(self.results.c.rows) - 1),
            self.left + Int32(lane % 4 * 2),
            sums.read[2 * pair, 2](),
            further=Int(UInt32(min(Int32(pair // 2 * 8), self.width - 8))),
        )


@fieldwise_init
struct Outbox(TrivialRegisterPassable):
    """A warp's shared memory for results. Bulk stores take its boxes in turn.
    """

    var address: UInt32
    var turn: UInt32

    @always_inline
    def store[
        F: Epilogue, //, result: DType
    ](mut self, c: Int64, piece: Piece, epilogue: F, layout: Layout):
        if piece.width <= 0:
            return
        if piece.task.part >= 0:
            _store_floats[is_part=True](piece, epilogue)
        elif not (layout.has_aligned_results and piece.width % 8 == 0):
            self._store_through_slab[result](piece, epilogue)
        else:
            comptime if result == .float32:
                _store_floats[is_part=False](piece, epilogue)
            else:
                self._store_boxes[result](c, piece, epilogue, layout)

    @always_inline
    def _store_boxes[
        F: Epilogue, //, result: DType
    ](mut self, c: Int64, piece: Piece, epilogue: F, layout: Layout):
        """Whole boxes leave in bulk, while the warp goes on."""
        var lane, box = piece.lane(), self.address
        comptime for i in range(_BOXES):
            var values = Array[SIMD[result, 8], BOX_COLUMNS // 16](fill=0)
            comptime for j in range(BOX_COLUMNS // 4):
                values[j // 4] = values[j // 4].insert[offset=j % 4 * 2](
                    piece.finished[result, 16 * i + j](epilogue, lane)
                )
            box = self.address + self.turn * OUT_BOX_BYTES
            if layout.out_boxes == 2:
                _await_boxes(still_reading=1)
            comptime for j in range(BOX_COLUMNS // 16):
                var place = in_box(lane % 16, UInt32(2 * j) + lane // 16)
                st_matrix[4](
                    shared[result](box + place), bitcast[.float32, 4](values[j])
                )
            if piece.width < Int32((i + 1) * BOX_COLUMNS):
                break
            tma.publish_to_copies()
            # The copy may start only when every lane has written its part.
            syncwarp()
            if elect_one_sync():
                var left = piece.left + Int32(i * BOX_COLUMNS)
                Box(c, piece.task.batch, piece.top, left).store(box)
            self.turn = (self.turn + 1) & (layout.out_boxes - 1)
            if piece.width == Int32((i + 1) * BOX_COLUMNS):
                return
        _store_last_box(piece, box, lane)

    @always_inline
    def _store_through_slab[
        F: Epilogue, //, result: DType
    ](self, var piece: Piece, epilogue: F):
        var slab = Slab[WARP_ROWS, BOX_COLUMNS](self.address)
        var done = Int32(0)
        _await_boxes(still_reading=0)
        while done < piece.width:
            var lane = piece.lane()
            comptime for box in range(_BOXES):
                if done == Int32(box * BOX_COLUMNS):
                    comptime for i in range(BOX_COLUMNS // 4):
                        slab.put(
                            lane // 4,
                            lane % 4 * 2,
                            sums.read[32 * box + 2 * i, 2](),
                            down=i % 2 * 8,
                            further=i // 2 * 8,
                        )
            slab.drain[result, may_use_quads=False](
                piece.results,
                epilogue,
                piece.task,
                piece.top,
                piece.left,
                lane,
                piece.width - done,
            )
            done += BOX_COLUMNS
            piece.left += BOX_COLUMNS


@always_inline
def _store_floats[F: Epilogue, //, *, is_part: Bool](piece: Piece, epilogue: F):
    """Four lanes' pairs fill a sector, so they go straight from the registers.
    """
    var lane = piece.lane()
    var row = piece.top + Int32(lane // 4)
    var upper, row_bytes = piece.results.locate(
        piece.task, row, piece.left + Int32(lane % 4 * 2)
    )
    comptime for pair in range(MOST_WIDTH // 4):
        if pair % 2 == 0 and Int32(4 * pair) >= piece.width:
            return
        var values: SIMD[.float32, 2]
        comptime if is_part:
            values = sums.read[2 * pair, 2]()
        else:
            values = piece.finished[.float32, pair](epilogue, lane)
        if piece.has_row(row + Int32(pair % 2 * 8)):
            put(upper + pair % 2 * 8 * row_bytes + pair // 2 * 32, values)


@always_inline
def _store_last_box(piece: Piece, box: UInt32, lane: UInt32):
    """A bulk store of a box that is not full would reach into the next tile."""
    var row, vector = lane // 8, lane % 8
    var column = (piece.width & -BOX_COLUMNS) + Int32(8 * vector)
    var top = piece.top + Int32(row)
    var address, row_bytes = piece.results.locate(
        piece.task, top, piece.left + column
    )
    # Every lane must have written its part of the box.
    syncwarp()
    var vectors = Array[Words, WARP_ROWS // 4](uninitialized=True)
    comptime for i in range(WARP_ROWS // 4):
        var place = box + in_box(row + UInt32(4 * i), vector)
        vectors[i] = shared[.uint32](place).unsafe_load[width=4, alignment=16]()
    comptime for i in range(WARP_ROWS // 4):
        if column < piece.width and piece.has_row(top + Int32(4 * i)):
            put(address + 4 * i * row_bytes, vectors[i])


@always_inline
def in_box(row: UInt32, vector: UInt32) -> UInt32:
    return row * BOX_ROW_BYTES + 16 * (vector ^ row % 8)


@always_inline
def _await_boxes(*, still_reading: Int32):
    tma.await_stores(still_reading=still_reading)
    # No lane may refill a box that a copy, or another lane, is still reading.
    syncwarp()
