"""The fields of a kernel that take shared memory, which `launch_tiles` finds and sets up."""

from rune.gpu import DeviceBuffer, Queue
from rune.gpu._failure import fail

from ._layout import Thread
from ._tensor_map import TensorMap

comptime Buffers = List[DeviceBuffer[.uint8]]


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
        mut self, queue: Queue, mut tensor_map: TensorMap, mut buffers: Buffers
    ) raises:
        """Runs on the host. What it adds to `buffers` lives until the kernel has run.
        """
        pass

    def _bind(mut self, place: Place):
        """Runs first in every thread."""
        ...

    def _finish(self):
        """Runs last in every consumer."""
        pass
