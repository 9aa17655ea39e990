"""The fields of a kernel that take shared memory, which `launch_tiles` finds and sets up."""

from std.math import align_down
from std.reflection import reflect

from rune.gpu import DeviceBuffer, Queue
from rune.gpu._failure import fail
from rune.gpu._overlap import may_overlap
from rune.gpu._view import View

from ._layout import Thread
from ._ring import STAGE_HEADER_BYTES
from ._target import IS_HOPPER, TILE_ALIGNMENT, WARPGROUP_WARPS, shared_limit
from ._tensor_map import TensorMaps


comptime BOX_BYTES = 2048


struct Preparation(Movable):
    """What the host collects from a kernel's fields."""

    var queue: Queue
    var reads: List[View]
    var writes: List[View]
    var buffers: List[DeviceBuffer[.uint8]]
    """Scratch memory, which must live until the kernel is enqueued."""
    var stage_bytes: Int
    """The size of one tile of every dynamic pipeline."""
    var cluster: Int

    @no_inline
    def __init__(out self, queue: Queue):
        self.queue = queue
        self.reads = List[View](capacity=4)
        self.writes = List[View](capacity=4)
        self.buffers = []
        self.stage_bytes, self.cluster = 0, 1

    @no_inline
    def __deinit__(deinit self):
        """Every error in every launch would otherwise have a copy of this code.
        """
        pass

    @no_inline
    def require_no_overlap(self) raises:
        for written in self.writes:
            for loaded in self.reads:
                if may_overlap(written, loaded):
                    raise Error(
                        "launch_tiles: a result shares memory with an input"
                    )


@fieldwise_init
struct Pool(TrivialRegisterPassable):
    """The shared memory of the dynamic pipelines. A stage has a tile of each.
    """

    var memory: UInt32
    var stage_bytes: UInt32
    var stages: UInt32

    @always_inline
    def bytes(self) -> UInt32:
        return self.stages * self.stage_bytes


@fieldwise_init
struct Boxes(TrivialRegisterPassable):
    """A warp's buffers for stores, which all of a kernel's writers take in turn.
    """

    comptime Turn = Pointer[UInt32, MutUntrackedOrigin]

    var memory: UInt32
    var count: Int
    var turn: Self.Turn


@fieldwise_init
struct Place(TrivialRegisterPassable):
    """What a field is given on the GPU. `warps` is a constant there, and 0 until then.
    """

    var memory: UInt32
    var barriers: UInt32
    var tensor_map: Int64
    var warps: Int
    var thread: Thread
    var pool: Pool
    var boxes: Boxes

    @always_inline
    def __init__(out self):
        self = {
            0,
            0,
            0,
            0,
            Thread(0, 0, 0),
            Pool(0, 0, 0),
            Boxes(0, 0, Boxes.Turn.unsafe_dangling()),
        }

    @always_inline
    def require_set(self):
        if not self.warps:
            fail[
                "a Pipeline, a TileWriter or a SharedBuffer must be a field of"
                " the TileKernel itself"
            ]()


trait SharedField:
    comptime _STAGES: Int
    """The number of stages that have mbarriers."""
    comptime _POOLED_BYTES: Int = 0
    """The size of its largest tile, if it is a dynamic pipeline."""
    comptime _MIN_POOLED_STAGES: Int = 0
    comptime _BOXES: Int = 0
    comptime _TENSOR_MAPS: Int = 0

    @staticmethod
    def _shared_bytes() -> Int:
        """Returns what it takes for itself alone."""
        return 0

    def _prepare(mut self, mut host: Preparation, maps: TensorMaps) raises:
        """Runs on the host, before each launch."""
        pass

    def _bind(mut self, place: Place):
        """Runs first in every thread."""
        ...

    def _finish(self):
        """Runs last in every consumer."""
        pass


trait AnyPipeline(SharedField):
    def _set_up(self):
        """Every consumer calls it, before the block's first barrier."""
        ...

    def _begin_task(mut self):
        ...

    def _end_loading(mut self):
        ...

    def _find_first_tile(mut self):
        """Keeps the compiler from putting that work off."""
        ...

    def _first_sharer(self, task: UInt32) -> UInt32:
        """Returns the first of the tasks whose tiles are multicast to this one, or else `task`.
        """
        ...

    def _hash_tiles(mut self) -> UInt32:
        """Goes through the task's tiles, and copies none."""
        ...

    def _produce(mut self) -> Bool:
        """Starts the next copy if its stage is free, and tells whether any remain (Hopper).
        """
        ...

    def _end_producing(mut self):
        ...

    def _end_task(mut self):
        ...


struct Fields(TrivialRegisterPassable):
    """Totals over some of a kernel's fields. Its shared memory has the dynamic pipelines' pool, the
    other fields' tiles, the writers' boxes, the stages' headers, and then the scheduler's.
    """

    var tile_bytes: Int
    var boxes: Int
    var box_bytes: Int
    var header_bytes: Int
    var tensor_maps: Int
    var pipelines: Int
    var pooled_bytes: Int
    """The size of the largest tile of every dynamic pipeline."""
    var _largest_pooled: Int
    var min_stages: Int

    def __init__(out self):
        self.tile_bytes, self.header_bytes = 0, 0
        self.boxes, self.box_bytes = 0, 0
        self.tensor_maps, self.pipelines = 0, 0
        self.pooled_bytes, self._largest_pooled, self.min_stages = 0, 0, 0

    def fixed_bytes(self) -> Int:
        """`wgmma` reads the undefined part of a dynamic tile, so the pool must not come last.
        """
        return max(
            self.tile_bytes
            + self.box_bytes
            + self.header_bytes
            + STAGE_HEADER_BYTES,
            self._largest_pooled,
        )

    def pool_bytes(self, blocks_per_sm: Int) -> Int:
        if not self.pooled_bytes:
            return 0
        var spare = shared_limit(blocks_per_sm) - self.fixed_bytes()
        return max(
            align_down(spare, TILE_ALIGNMENT),
            self.min_stages * self.pooled_bytes,
        )

    def shared_bytes(self, blocks_per_sm: Int) -> Int:
        return self.pool_bytes(blocks_per_sm) + self.fixed_bytes()

    def is_specialized(self) -> Bool:
        return IS_HOPPER and self.pipelines > 0

    def threads(self, warps: Int) -> Int:
        return 32 * (warps + WARPGROUP_WARPS * Int(self.is_specialized()))


def fields_of[K: AnyType](warps: Int, before: Int = Int.MAX) -> Fields:
    var totals = Fields()
    comptime for i in range(reflect[K].field_count()):
        comptime T = reflect[K].field_types()[i]
        comptime if conforms_to(T, SharedField):
            if i < before:
                totals.tile_bytes += T._shared_bytes()
                totals.boxes = max(totals.boxes, T._BOXES)
                totals.box_bytes = warps * totals.boxes * BOX_BYTES
                totals.header_bytes += T._STAGES * STAGE_HEADER_BYTES
                totals.tensor_maps += T._TENSOR_MAPS
                totals.pipelines += Int(conforms_to(T, AnyPipeline))
                totals.pooled_bytes += T._POOLED_BYTES
                totals._largest_pooled = max(
                    totals._largest_pooled, T._POOLED_BYTES
                )
                totals.min_stages = max(totals.min_stages, T._MIN_POOLED_STAGES)
    return totals
