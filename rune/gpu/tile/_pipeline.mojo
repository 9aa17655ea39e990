"""Loading tiles ahead of their use.

`load` only records which tiles a task needs. On Hopper a producer warp then walks through them,
and runs on into the next task. Elsewhere the consumers refill the free stages whenever they take
a tile.
"""

from std.collections import OptionalReg
from std.math import align_up

from rune.gpu import (
    In,
    Tensor,
    async_copy_wait_all,
    elect_one_sync,
    size_of,
    syncwarp,
    thread_idx,
)
from rune.gpu._arch.control import force_compute, no_unroll
from rune.gpu._arch.mbarrier import (
    cp_async_mbarrier_arrive,
    mbarrier_arrive,
    mbarrier_arrive_expect_tx,
)
from rune.gpu._failure import fail

from ._aligned_copy import align_rows
from ._copies import (
    clear_rows,
    copy_by_threads,
    copy_by_tma,
    copy_pages_by_threads,
    copy_pages_by_tma,
)
from ._dynamic import MAX_DYNAMIC_STAGES, DynamicCopies
from ._field import AnyPipeline, Place, Preparation
from ._lease import MAX_STAGES, Leases
from ._pages import PageTable
from ._ring import STAGE_HEADER_BYTES, Message, Ring
from ._shared import SharedTile
from ._steps import Range, Steps, Walk
from ._swizzle import MAX_ROW_BYTES, Panels
from ._target import IS_HOPPER, TILE_ALIGNMENT, VECTOR_BYTES
from ._tensor_map import COLUMN, ROW, Coordinates, Matrices, TensorMaps, bits_of

# It is odd, so that a change to one coordinate always changes the hash.
comptime _HASH_MULTIPLIER = 0x9E3779B1


struct Pipeline[
    dtype: DType,
    rows: Int,
    columns: Int,
    stages: Int = 2,
    S: Steps = Range,
    *,
    is_paged: Bool = False,
    is_dynamic: Bool = False,
](AnyPipeline, Boolable, ImplicitlyCopyable):
    """A field of a `TileKernel` that copies a tensor's tiles into shared memory, ahead of their use.

    It is true while the task has tiles left.

    Parameters:
        dtype: The element type, of 1, 2 or 4 bytes.
        rows: A tile's extent along the tensor's second-last axis: 1, or a multiple of 8 up to 256.
        columns: Its extent along the last axis, which must take a multiple of 32 bytes.
        stages: How many tiles it holds at once, from 1 to 8. A dynamic pipeline has as many as fit, and at least so many.
        S: The type of the steps in `load`, if not a `range`.
        is_paged: Whether it finds its rows through a table of pages.
        is_dynamic: Whether its tiles may be smaller, by a choice at run time. It needs Hopper.
    """

    comptime _STAGES = MAX_DYNAMIC_STAGES if Self.is_dynamic else (
        Self.stages + Int(IS_HOPPER)
    )
    comptime _panels = Panels(Self.rows, Self.columns, size_of[Self.dtype]())
    comptime _POOLED_BYTES = Self._panels.bytes() if Self.is_dynamic else 0
    comptime _MIN_POOLED_STAGES = Self.stages if Self.is_dynamic else 0
    comptime _TENSOR_MAPS = Int(IS_HOPPER) + Int(
        Self.is_dynamic and Self._panels.count() == 1
    )
    comptime _Ring = Ring[0 if Self.is_dynamic else Self.stages]
    comptime _Tile = SharedTile[
        Self.dtype, Self.rows, Self.columns, False, Self.is_dynamic
    ]

    var _source: Matrices
    var _table: OptionalReg[PageTable]
    var _dynamic: DynamicCopies[Self._panels]
    var _place: Place
    var _end: Int32
    var _walk: Walk[Self.S]
    var _producer: Self._Ring
    var _consumer: Self._Ring
    var _landing: Ring[1]
    var _has_next: Bool
    var _leases: Leases
    var _is_loading: Bool

    @implicit
    def __init__(out self, tensor: Tensor[Self.dtype, _]) raises:
        """Makes a pipeline from a tensor of 2 to 4 axes, with any strides.

        Unless its last axis is contiguous and its rows are whole, aligned 16-byte vectors, the launch first copies
        it to scratch memory.

        Args:
            tensor: The tensor, which the kernel must not write.

        Raises:
            If it has another rank, or an extent of 2^30 or more.
        """
        comptime assert (
            not Self.is_paged
        ), "a paged Pipeline is made from pages and their table"
        self = {_source = Matrices(tensor._rune_view(), "Pipeline")}
        comptime if Self.is_dynamic:
            self._dynamic = {Self.rows, Self.columns, 1, 1, False}

    def __init__(
        out self,
        tensor: Tensor[Self.dtype, _],
        *,
        height: Int,
        width: Int,
        multicast: Int = 1,
        multicast_stride: Int = 1,
        evict_first: Bool = False,
    ) raises:
        """Makes a dynamic pipeline, which loads only the first `height` by `width` of each tile.

        The rest of a tile is undefined. `dot` skips its second operand's undefined columns.

        Args:
            tensor: The tensor, which the kernel must not write.
            height: The rows to load. They must be all of a tile's, unless its rows take 128 bytes.
            width: The columns to load, which it rounds up to a multiple of 128 bytes.
            multicast: So many tasks load the very same tiles: 1, 2 or 4. They then run in one cluster,
                which reads each tile once.
            multicast_stride: How far apart those tasks are: 1, or 2 for pairs in a cluster of four.
            evict_first: Whether no tile is read again, so that it should leave the L2 cache first.

        Raises:
            If the tensor has another rank or an extent of 2^30 or more, or a number is out of range.
        """
        comptime assert (
            Self.is_dynamic
        ), "a Pipeline that takes its tiles' size needs is_dynamic=True"
        self = {tensor}
        self._dynamic = {
            height,
            width,
            multicast,
            multicast_stride,
            evict_first,
        }

    def __init__(
        out self, pages: Tensor[Self.dtype, _], table: In[.int32]
    ) raises:
        """Makes a paged pipeline, whose indices are a sequence, a head, a position and a channel.

        A tile must start at a multiple of `rows`. The launch fails if a position before `load`'s
        `end` has no page that exists.

        Args:
            pages: The axes are page, head, row and channel. A page may have any number of rows.
            table: Each sequence's pages, in order.

        Raises:
            If either has another rank, or a sequence could have 2^30 positions.
        """
        comptime assert (
            Self.is_paged
        ), "a Pipeline that takes a table needs is_paged=True"
        comptime assert (
            Self.rows > 1 and Self._panels.row_bytes() == MAX_ROW_BYTES
        ), (
            "a paged Pipeline's tile has several rows, of a multiple of 128"
            " bytes"
        )
        self = {_source = Matrices(pages._rune_view(), "Pipeline")}
        self._table = PageTable(table, self._source, Self.rows)

    @doc_hidden
    def __init__(out self, *, _source: Matrices):
        comptime assert (
            size_of[Self.dtype]() <= 4
        ), "a Pipeline's elements take at most 4 bytes"
        comptime assert not Self._panels.error(), Self._panels.error()
        comptime assert (
            1 <= Self.stages <= MAX_STAGES
        ), "a Pipeline has 1 to 8 stages"
        comptime assert not Self.is_dynamic or (
            IS_HOPPER
            and not Self.is_paged
            and Self.rows > 1
            and Self._panels.row_bytes() == MAX_ROW_BYTES
        ), (
            "a dynamic Pipeline needs sm_90, no pages, and several rows of a"
            " multiple of 128 bytes"
        )
        self._source, self._table, self._dynamic = _source, None, {}
        self._place, self._end = {}, 0
        self._walk, self._producer, self._consumer = {}, {0}, {0}
        self._landing, self._has_next = {0}, False
        self._leases, self._is_loading = {}, False

    @always_inline
    def load[
        *Ts: AnyType
    ](
        mut self,
        *index: *Ts,
        end: Int = Int.MAX,
        repeat: OptionalReg[Int] = None,
    ):
        """Names the task's tiles. Only `TileKernel.load` may call it, once for each pipeline.

        Whatever lies outside the tensor reads as zero.

        Parameters:
            Ts: The indices' types.

        Args:
            index: An `Int` for each axis, which together locate a tile's first element. One may be
                a `range(start, end, step)` or an `S` instead, for a tile at each of its values. One
                may be an `OuterLoop`. The column must be a multiple of 16 bytes.
            end: The rows from this one on also read as zero. A dynamic pipeline takes none.
            repeat: How many times to take those steps, in place of an `OuterLoop`.
        """
        self._place.require_set()
        if not self._is_loading or self._walk.has_steps:
            fail[
                "only a TileKernel's load can load a Pipeline, and only once"
            ]()
        self._source.require_rank[len(Ts)]()
        comptime if Self.is_paged:
            self._end = self._table.value().checked_end(end)
        else:
            self._end = self._source.clipped(end)
        if Self.is_dynamic and end != Int.MAX:
            fail["a dynamic Pipeline takes no end"]()
        self._walk.start(repeat, *index)

    @doc_hidden
    @always_inline
    def __bool__(self) -> Bool:
        return self._has_next

    @always_inline
    def next(mut self) -> Self._Tile:
        """Waits for the task's next tile. The whole block must call it, in `TileKernel.compute`.

        The launch fails if there is none, or if the tile from `stages` calls ago is still in use.
        """
        if not self:
            fail["a Pipeline was asked for a tile that was not loaded"]()
        if self._leases.span() >= UInt32(Self.stages):
            fail[
                "a Pipeline has too few stages for the tiles that are in use"
            ]()
        comptime if not IS_HOPPER:
            self._refill()
        var ring = self._consumer
        self._consumer.advance()
        comptime if Self.is_dynamic:
            var step = self._walk.next()[1]
            self._has_next = Bool(self._walk)
            ring.wait_until_full()
            return {
                self._dynamic.address(self._place, ring.stage()),
                self._leases.issue(
                    self._dynamic.release(self._place, ring.empty())
                ),
                Int(step),
                self._dynamic.extents,
            }
        else:
            var message = ring.receive()
            self._has_next = message[1] != 0
            var lease = self._leases.issue({ring.empty(), True, False})
            return {self._address(ring), lease^, Int(message[0])}

    @always_inline
    def _address(self, ring: Self._Ring) -> UInt32:
        comptime bytes = UInt32(Self._panels.aligned_bytes())
        return self._place.memory + bytes * ring.stage()

    @always_inline
    @staticmethod
    def _require_aligned(column: Int32):
        if column % Int32(VECTOR_BYTES // size_of[Self.dtype]()):
            fail["a Pipeline's tile must start at a multiple of 16 bytes"]()

    @always_inline
    def _next_corner(mut self) -> Tuple[Coordinates, Int32]:
        var at, step = self._walk.next()
        Self._require_aligned(at[COLUMN])
        if Self.is_paged and at[ROW] % Int32(Self.rows):
            fail["a paged tile must start at a multiple of its rows"]()
        return at, step

    @always_inline
    def _copy_all[*, is_multicast: Bool](mut self):
        """A small tile takes about 150 cycles, so a dynamic pipeline's loop must be this short.
        """
        var starts = Int32(0)
        while self._walk:
            no_unroll()
            var box = self._source.box(self._walk.next()[0], self._end)
            starts |= box[COLUMN]
            self._dynamic.copy[is_multicast=is_multicast](
                self._place, self._producer, box
            )
            self._producer.advance()
        Self._require_aligned(starts)

    @always_inline
    def _copy_next(mut self):
        var at, step = self._next_corner()
        var message = Message(step, Int32(Int(Bool(self._walk))))
        var ring = self._producer
        self._producer.advance()
        comptime if IS_HOPPER:
            self._copy_by_tma(ring, at, message)
        else:
            var dst, source = self._address(ring), self._source
            comptime if Self.is_paged:
                copy_pages_by_threads[Self._panels](
                    dst, source, self._table.value(), at, self._end, self._place
                )
            else:
                copy_by_threads[Self._panels](
                    dst, source, at, self._end, self._place
                )
            cp_async_mbarrier_arrive(ring.full())
            if (
                self._place.thread.row() == 0
                and self._place.thread.column() == 0
            ):
                ring.send(message)
                mbarrier_arrive(ring.full())

    @always_inline
    def _copy_by_tma(
        mut self, ring: Self._Ring, at: Coordinates, message: Message
    ):
        """TMA stops only at the tensor's edges, so a tile that `end` cuts is cleared once it lands.
        """
        var dst, source = self._address(ring), self._source
        var kept = source.rows_before_end[Self.rows, is_paged=Self.is_paged](
            at[ROW], self._end
        )
        var is_cut = kept < Int32(Self.rows)
        var landed = self._landing.full() if is_cut else ring.full()
        var is_leader = elect_one_sync()
        if is_leader:
            ring.send(message)
            mbarrier_arrive_expect_tx(
                landed, comptime (UInt32(Self._panels.bytes()))
            )
            comptime if not Self.is_paged:
                var box = source.box(at, self._end)
                copy_by_tma[Self._panels](
                    dst, self._place.tensor_map, box, landed
                )
        comptime if Self.is_paged:
            syncwarp()
            copy_pages_by_tma[Self._panels](
                dst,
                source,
                self._table.value(),
                at,
                self._end,
                self._place,
                landed,
            )
        if is_cut:
            self._landing.wait_until_full()
            self._landing.advance()
            clear_rows[Self._panels](dst, kept, self._place.thread.lane)
        if is_cut or not is_leader:
            mbarrier_arrive(ring.full())

    @always_inline
    def _refill(mut self):
        var free = UInt32(Self.stages) - self._leases.span()
        while self._producer.ahead_of(self._consumer) < free and self._walk:
            no_unroll()
            self._producer.wait_until_empty()
            self._copy_next()

    @staticmethod
    def _shared_bytes() -> Int:
        if Self.is_dynamic:
            return 0
        return align_up(
            Self.stages * Self._panels.aligned_bytes(), TILE_ALIGNMENT
        )

    def _prepare(mut self, mut host: Preparation, maps: TensorMaps) raises:
        host.reads.append(self._source.view())
        if not self._source.is_copyable():
            comptime bits = bits_of[size_of[Self.dtype]()]
            host.buffers.append(align_rows[bits](host.queue, self._source))
        comptime if Self.is_dynamic:
            self._dynamic.prepare(host, self._source, maps)
        elif IS_HOPPER:
            var rows = Int(
                self._table.value().box_rows
            ) if Self.is_paged else Self.rows
            maps[] = self._source.describe[Self._panels](host.queue, rows)

    @always_inline
    def _bind(mut self, place: Place):
        self._place, self._leases = place, {}
        self._producer = self._consumer = {place.barriers, place.pool.stages}
        comptime if Self.is_dynamic:
            self._dynamic.bind(place)
        self._landing = {
            place.barriers + UInt32(Self.stages * STAGE_HEADER_BYTES)
        }

    @always_inline
    def _set_up(self):
        var warps = self._place.warps
        comptime if Self.is_dynamic:
            # The consumers have nothing else to do yet, so each takes some stages.
            var first = self._place.thread.warp
            if elect_one_sync():
                for stage in range(first, self._consumer.count, UInt32(warps)):
                    no_unroll()
                    self._consumer.set_up(
                        stage,
                        producers=1,
                        consumers=warps * Int(self._dynamic.multicast),
                    )
        elif IS_HOPPER:
            if thread_idx.x == 0:
                self._consumer.set_up(producers=32, consumers=32 * warps)
                self._landing.set_up(producers=1, consumers=1)
        else:
            if thread_idx.x == 0:
                self._consumer.set_up(
                    producers=32 * warps + 1, consumers=32 * warps
                )

    @always_inline
    def _begin_task(mut self):
        self._walk, self._has_next, self._is_loading = {}, False, True

    @always_inline
    def _end_loading(mut self):
        self._has_next, self._is_loading = Bool(self._walk), False
        comptime if Self.is_dynamic:
            self._dynamic.begin_task(self._place, self._source, self._walk)
        elif not IS_HOPPER:
            self._refill()

    @always_inline
    def _find_first_tile(mut self):
        var corner = self._walk.corner
        var found = self._source.box(corner, self._end).reduce_or()
        comptime if Self.is_dynamic:
            found |= Int32(self._dynamic.bytes)
        force_compute(found)

    @always_inline
    def _first_sharer(self, task: UInt32) -> UInt32:
        comptime if Self.is_dynamic:
            return task & ~self._dynamic.rank_bits()
        return task

    @always_inline
    def _hash_tiles(mut self) -> UInt32:
        var hashed = self._dynamic.bytes
        while self._walk:
            no_unroll()
            var box = self._source.box(self._walk.next()[0], self._end)
            comptime for axis in range(box.length):
                hashed = hashed * _HASH_MULTIPLIER + UInt32(box[axis]) + 1
        return hashed

    @always_inline
    def _produce(mut self) -> Bool:
        comptime if Self.is_dynamic:
            if self._dynamic.multicast > 1:
                self._copy_all[is_multicast=True]()
            else:
                self._copy_all[is_multicast=False]()
            return False
        if self._walk and self._producer.is_empty():
            self._copy_next()
        return Bool(self._walk)

    @always_inline
    def _end_producing(mut self):
        """A block must not leave while its cluster has still to signal its mbarriers.
        """
        if Self.is_dynamic and self._dynamic.multicast > 1:
            for _ in range(self._producer.count):
                no_unroll()
                self._producer.wait_until_empty()
                self._producer.advance()

    @always_inline
    def _end_task(mut self):
        """The producer has run ahead, so the tiles that the task left must still be taken.
        """
        comptime if IS_HOPPER:
            while self:
                no_unroll()
                _ = self.next()

    @always_inline
    def _finish(self):
        comptime if not IS_HOPPER:
            # Copies must not land in the memory of the next block.
            async_copy_wait_all()
