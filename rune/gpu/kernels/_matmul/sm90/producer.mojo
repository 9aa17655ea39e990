"""The two threads that fill the ring, one with each operand.

Small tiles take a stage every 150 cycles or so, which is quicker than one thread could
start the copies of both. An operand's lines are the rows of A, or the columns of B.
"""

from rune.gpu._arch.control import force_compute, opaque
from rune.gpu._launching.pdl import wait_for_prior_grid

from ..params import GemmParams
from .arguments import DESCRIPTOR_BYTES
from .layout import Layout
from .ring import Place, Ring, await_barriers
from .sums import DEPTH, MOST_WIDTH
from .tma import BOX_COLUMNS, BOX_ROW_BYTES, Box, CachePolicy


@always_inline
def produce[
    along_k: Bool
](
    descriptors: Int64,
    params: GemmParams,
    layout: Layout,
    ring: Ring,
    *,
    is_b: Bool,
):
    """Fills a stage for each slice of each of the block's tasks.

    A line past the operand's edge takes longer to fill with zeros than to load, so those are
    left out. The operand's second descriptor has a box for the lines of a ragged tile.
    """
    var place = Place()
    var producer = _Producer[along_k](layout, ring, place, is_b=is_b)
    var is_batched = (params.b if is_b else params.a).batch_stride != 0
    var extent = Int32(
        params.results.c.columns if is_b else params.results.c.rows
    )
    var size = Int32(layout.width if is_b else layout.height)
    var is_first, is_forwards = UInt32(1), True
    while True:
        var task = params.schedule.task(place.task)
        var top, left = place.corner(task, layout)
        var batch, line = task.batch if is_batched else 0, left if is_b else top
        var lines = max(min(extent - line, size), 0)
        producer.descriptor = descriptors
        if along_k and lines < size:
            producer.descriptor += DESCRIPTOR_BYTES
        producer.lines = UInt32(
            lines if along_k else (lines + BOX_COLUMNS - 1) & -BOX_COLUMNS
        )
        var last = task.k_start + ((task.k_length - 1) & -DEPTH)
        var first, step = task.k_start, Int32(DEPTH)
        if not is_forwards:
            first, last, step = last, first, -step
        if opaque(is_first):
            # All of the above overlaps the waits, so the first copy starts as soon as they end.
            force_compute(batch | line | first | Int32(producer.lines))
            await_barriers(layout)
            wait_for_prior_grid()
        if producer.sharers > 1:
            producer.fill[is_shared=True](batch, line, first, last, step)
        else:
            producer.fill[is_shared=False](batch, line, first, last, step)
        place.advance()
        if place.task >= params.schedule.tasks:
            break
        # Turning round starts on the part of A that is still in L2.
        is_first, is_forwards = 0, not is_forwards
    if is_b and layout.cluster() > 1:
        producer.await_all_stages()


struct _Producer[along_k: Bool](TrivialRegisterPassable):
    var sharers: UInt32
    """So many blocks of the cluster need the same lines. They take turns to load them for all."""
    var descriptor: Int64
    var lines: UInt32
    var _mask: UInt16
    var _policy: CachePolicy
    var _turns_to_wait: UInt32
    var _offset: UInt32
    var _layout: Layout
    var _ring: Ring

    @always_inline
    def __init__(
        out self, layout: Layout, ring: Ring, place: Place, *, is_b: Bool
    ):
        self.sharers = layout.down if is_b else layout.across
        self._turns_to_wait = place.row if is_b else place.column
        # A block's rank counts down the cluster's columns.
        var in_column = (1 << layout.down) - 1
        # The product has a bit for the top of each of four columns. A division would delay the first copy.
        var step = UInt32(1) << layout.down
        var in_cluster = (1 << layout.cluster()) - 1
        var in_row = ((1 + step) * (1 + step * step)) & in_cluster
        if is_b:
            self._mask = UInt16(in_column << (place.column * layout.down))
        else:
            self._mask = UInt16(in_row << place.row)
        self._offset = layout.a_lines * BOX_ROW_BYTES if is_b else 0
        self._policy = CachePolicy(
            streams=layout.b_streams if is_b else layout.a_streams
        )
        self.descriptor, self.lines = 0, 0
        self._layout, self._ring = layout, ring

    @always_inline
    def fill[
        *, is_shared: Bool
    ](
        mut self,
        batch: Int32,
        line: Int32,
        first: Int32,
        last: Int32,
        step: Int32,
    ):
        var depth = first
        while True:
            self._ring.empty().wait(self._ring.lap ^ 1)
            self._ring.full().arrive_expecting(self.lines * BOX_ROW_BYTES)
            if not is_shared or self._turns_to_wait == 0:
                self._load[is_shared](batch, line, depth)
                self._turns_to_wait = self.sharers
            self._turns_to_wait -= 1
            self._ring.advance(self._layout)
            if depth == last:
                return
            depth += step

    @always_inline
    def _load[is_shared: Bool](self, batch: Int32, line: Int32, depth: Int32):
        """Lines that run along K make one box. Otherwise a box holds 64 of them.
        """
        comptime for i in range(
            0, 1 if Self.along_k else MOST_WIDTH, BOX_COLUMNS
        ):
            if UInt32(i) >= self.lines:
                return
            var row, column = depth, line + Int32(i)
            comptime if Self.along_k:
                swap(row, column)
            Box(self.descriptor, batch, row, column).load[is_shared](
                self._ring.address + self._offset + UInt32(i * BOX_ROW_BYTES),
                self._ring.full(),
                self._mask,
                self._policy,
            )

    @always_inline
    def await_all_stages(mut self):
        """A block may not leave while others have still to signal its barriers.
        """
        var waited = UInt32(0)
        while waited < self._layout.stages:
            self._ring.empty().wait(self._ring.lap ^ 1)
            self._ring.advance(self._layout)
            waited += 1
