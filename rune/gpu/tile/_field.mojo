"""The fields of a kernel that take shared memory, which `launch_tiles` finds and sets up."""

from rune.gpu import DeviceBuffer, Queue
from rune.gpu._failure import fail
from rune.gpu._overlap import may_overlap
from rune.gpu._view import View

from ._layout import Thread
from ._tensor_map import TensorMap


struct Preparation(Movable):
    """What the host collects from a kernel's fields."""

    var queue: Queue
    var reads: List[View]
    var writes: List[View]
    var buffers: List[DeviceBuffer[.uint8]]
    """Scratch memory, which must live until the kernel is enqueued."""

    @no_inline
    def __init__(out self, queue: Queue):
        self.queue = queue
        self.reads = []
        self.writes = []
        self.buffers = []

    @no_inline
    def require_no_overlap(self) raises:
        for written in self.writes:
            for loaded in self.reads:
                if may_overlap(written, loaded):
                    raise Error(
                        "launch_tiles: a result shares memory with an input"
                    )


@fieldwise_init
struct Place(TrivialRegisterPassable):
    """What a field is given on the GPU. `warps` is a constant there, and 0 until then.
    """

    var memory: UInt32
    var barriers: UInt32
    var tensor_map: Int64
    var warps: Int
    var thread: Thread

    @always_inline
    def __init__(out self):
        self = {0, 0, 0, 0, Thread(0, 0)}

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

    @staticmethod
    def _shared_bytes(warps: Int) -> Int:
        ...

    def _prepare(
        mut self, mut host: Preparation, mut tensor_map: TensorMap
    ) raises:
        """Runs on the host, before each launch."""
        pass

    def _bind(mut self, place: Place):
        """Runs first in every thread."""
        ...

    def _finish(self):
        """Runs last in every consumer."""
        pass
