"""The protocol of a pipeline: a ring of stages, each with a `full` and an `empty` mbarrier.

The producer waits for `empty`, and its data completes `full`. The consumers wait for `full`, and
each thread arrives at `empty` when it has finished with the stage. A stage also has a message of two
words, so that the consumers need not repeat the producer's work to learn what it holds.
"""

from rune.gpu._arch.mbarrier import (
    mbarrier_init,
    mbarrier_test_parity,
    mbarrier_wait_parity,
)
from rune.gpu._arch.shared_memory import shared

from ._target import IS_HOPPER

comptime STAGE_HEADER_BYTES = 32
comptime _EMPTY_OFFSET, _MESSAGE_OFFSET = 8, 16
comptime Message = SIMD[.int32, 2]


struct Ring[stages: Int](TrivialRegisterPassable):
    """One side's position in the ring. If `stages` is 0, their number is known only at run time.
    """

    var _barriers: UInt32
    var _position: UInt32
    """It counts through two phases of each stage, or through one if their number is not a constant."""
    var _parity: UInt32
    var count: UInt32

    @always_inline
    def __init__(
        out self, barriers: UInt32, count: UInt32 = UInt32(Self.stages)
    ):
        self._barriers, self._position, self.count = barriers, 0, count
        self._parity = 0

    @always_inline
    def set_up(self, *, producers: Int, consumers: Int):
        """One thread calls it, with the arrivals that fill a stage and that empty it.
        """
        comptime for stage in range(Self.stages):
            self.set_up(UInt32(stage), producers=producers, consumers=consumers)

    @always_inline
    def set_up(var self, stage: UInt32, *, producers: Int, consumers: Int):
        self._position = stage
        mbarrier_init(self.full(), UInt32(producers))
        mbarrier_init(self.empty(), UInt32(consumers))

    @always_inline
    def stage(self) -> UInt32:
        comptime if not Self.stages:
            return self._position
        return self._position % UInt32(Self.stages)

    @always_inline
    def _phase(self) -> UInt32:
        comptime if not Self.stages:
            return self._parity
        return self._position // UInt32(Self.stages) % 2

    @always_inline
    def full(self) -> UInt32:
        return self._barriers + STAGE_HEADER_BYTES * self.stage()

    @always_inline
    def empty(self) -> UInt32:
        return self.full() + UInt32(_EMPTY_OFFSET)

    @always_inline
    def send(self, message: Message):
        """One thread calls it, and then arrives at `full`."""
        var place = shared[.int32](self.full() + UInt32(_MESSAGE_OFFSET))
        place.unsafe_store[alignment=8](message)

    @always_inline
    def receive(self) -> Message:
        self.wait_until_full()
        var place = shared[.int32](self.full() + UInt32(_MESSAGE_OFFSET))
        return place.unsafe_load[width=2, alignment=8]()

    @always_inline
    def wait_until_full(self):
        _wait(self.full(), self._phase())

    @always_inline
    def wait_until_empty(self):
        """A new barrier counts as having completed the phase before its first.
        """
        _wait(self.empty(), self._phase() ^ 1)

    @always_inline
    def is_empty(self) -> Bool:
        return mbarrier_test_parity[may_suspend=True](
            self.empty(), self._phase() ^ 1
        )

    @always_inline
    def ahead_of(self, other: Self) -> UInt32:
        var distance = self._position - other._position
        comptime if not Self.stages.is_power_of_two():
            return min(distance, distance + UInt32(2 * Self.stages))
        return distance

    @always_inline
    def advance(mut self):
        self._position += 1
        comptime if not Self.stages:
            if self._position == self.count:
                self._position, self._parity = 0, self._parity ^ 1
        elif not Self.stages.is_power_of_two():
            if self._position == UInt32(2 * Self.stages):
                self._position = 0


@always_inline
def _wait(mbarrier: UInt32, parity: UInt32):
    comptime if IS_HOPPER:
        mbarrier_wait_parity(mbarrier, parity)
    else:
        while not mbarrier_test_parity[may_suspend=False](mbarrier, parity):
            pass
