"""The persistent scheduler (Hopper): a block stays on its SM, and takes task after task.

A block's first task is its own index. Once its producers have started a task's last copy, one of
them draws the next from a counter in global memory, and passes it on through shared memory. So
tasks start in order, and uneven ones balance. A static kernel needs none of that: its blocks
take the tasks in turn.
"""

from rune.gpu import Atomic, Ordering, block_idx, grid_dim, syncwarp, warp
from rune.gpu._arch.mbarrier import mbarrier_arrive

from ._global import Global
from ._layout import Thread
from ._ring import Ring

# Up to so many tasks a block need no counter, which would take a launch to clear.
comptime STATIC_WAVES = 2


struct Scheduler[has_static_schedule: Bool](TrivialRegisterPassable):
    var task: UInt32
    var _tasks: UInt32
    var _counter: Int
    var _ring: Ring[1]

    @always_inline
    def __init__(out self, memory: UInt32, tasks: UInt32, counter: Int):
        self.task, self._tasks, self._counter = (
            UInt32(block_idx.x),
            tasks,
            counter,
        )
        self._ring = {memory}

    @always_inline
    def set_up(self, warps: Int):
        """`warps` counts all that call `advance`."""
        comptime if not Self.has_static_schedule:
            self._ring.set_up(producers=1, consumers=32 * warps)

    @always_inline
    def has_task(self) -> Bool:
        return self.task < self._tasks

    @always_inline
    def release(self):
        """Lets the next task be drawn. Each warp calls it once for each task.
        """
        comptime if not Self.has_static_schedule:
            mbarrier_arrive(self._ring.empty())

    @always_inline
    def draw(self, thread: Thread):
        """One producer warp calls it, after `release`."""
        comptime if Self.has_static_schedule:
            return
        var released = self._ring
        released.advance()
        released.wait_until_empty()
        if thread.lane == 0:
            self._ring.send({Int32(self._following()), 0})
            mbarrier_arrive(self._ring.full())
        syncwarp()

    @always_inline
    def _following(self) -> UInt32:
        var blocks = UInt32(grid_dim.x)
        if not self._counter:
            # The second wave runs backwards, which pairs the longest tasks with the shortest.
            return (
                2 * blocks - 1 - self.task if self.task
                < blocks else self._tasks
            )
        var counter = Global[.uint32](unsafe_from_address=self._counter)
        return blocks + Atomic[UInt32, scope="device"].fetch_add[
            ordering=Ordering.RELAXED
        ](counter, 1)

    @always_inline
    def advance(mut self):
        comptime if Self.has_static_schedule:
            self.task += UInt32(grid_dim.x)
        else:
            self.task = UInt32(warp.broadcast(self._ring.receive()[0]))
            self._ring.advance()
