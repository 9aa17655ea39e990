"""`Graph`: a queue's work, recorded once and launched as a whole."""

from max.gpu.host import (
    DeviceBuffer,
    DeviceContext,
    DeviceGraph,
    DeviceGraphBuilder,
)

from ._recording import begin_recording, end_recording
from .queue import Queue


struct Graph[Work: def(Queue) raises -> None](Movable):
    """A CUDA graph, which replays many small launches at a fraction of their cost to the host.

    It owns the scratch memory that the work took, and the buffers that the work captures by
    reference live until the graph's last use. Numbers are recorded by value, so keep those that
    change in device memory.

    Parameters:
        Work: The type of the function that was recorded.
    """

    var _graph: DeviceGraph
    var _scratch: List[DeviceBuffer[.uint8]]

    def __init__(out self, context: DeviceContext, work: Self.Work) raises:
        """Records what `work` enqueues on the queue that it is given. None of it runs yet.

        Args:
            context: The context to replay on.
            work: It must take its temporaries from `queue.scratch`, and cannot synchronize.

        Raises:
            If `work` raises, or another graph is being recorded.
        """
        var scratch = List[DeviceBuffer[.uint8]]()

        def record(
            mut builder: DeviceGraphBuilder,
        ) raises {imm work, mut scratch}:
            var recorder = builder.recording_context()
            begin_recording(recorder)
            try:
                work(Queue(recorder))
            finally:
                scratch = end_recording()

        self._graph = DeviceGraph.create(context, record)
        self._scratch = scratch^

    def replay(self) raises:
        """Enqueues the work on the context's stream.

        Raises:
            If the launch fails.
        """
        self._graph.replay()
