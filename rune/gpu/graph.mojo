"""`Graph`: a queue's work, recorded once and launched as a whole."""

from max.gpu.host import (
    DeviceBuffer,
    DeviceContext,
    DeviceGraph,
    DeviceGraphBuilder,
)

from ._recording import begin_recording, end_recording
from .queue import Queue


struct Graph[origin: ImmOrigin = ImmutAnyOrigin](Movable):
    """A CUDA graph, which replays many small launches at a fraction of their cost to the host.

    It owns the scratch memory that the work took, and the buffers of its scope live until its
    last use. Numbers are recorded by value, so keep those that change in device memory.

    Parameters:
        origin: Leave the default, which keeps those buffers alive.
    """

    var _graph: DeviceGraph
    var _scratch: List[DeviceBuffer[.uint8]]

    def __init__[
        Work: def(Queue) raises -> None
    ](out self, context: DeviceContext, work: Work) raises:
        """Records what `work` enqueues on the queue that it is given. None of it runs yet.

        Parameters:
            Work: The type of `work`.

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
