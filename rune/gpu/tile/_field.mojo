"""The fields of a kernel that take shared memory, which `launch_tiles` finds and sets up."""

from rune.gpu import DeviceBuffer, Queue
from rune.gpu._failure import fail
from rune.gpu._overlap import may_overlap
from rune.gpu._view import View

from ._layout import Thread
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
