"""Counting the references to a stage of shared memory, so that it is released after its last use.

The counts are in registers, and the compiler works them out, so they cost nothing at run time.
"""

from std.bit import bit_width

from rune.gpu import syncwarp
from rune.gpu._arch.mbarrier import mbarrier_arrive, mbarrier_arrive_cluster

from ._target import IS_HOPPER

comptime MAX_STAGES = 8
comptime _COUNT_BITS = 8


struct Leases(TrivialRegisterPassable):
    """The references to the latest `MAX_STAGES` tiles. The newest has the lowest byte.
    """

    var _issued: UInt32
    var _counts: UInt64

    @always_inline
    def __init__(out self):
        self._issued, self._counts = 0, 0

    @always_inline
    def span(self) -> UInt32:
        """Returns how many tiles were issued since the oldest that is in use, counting that one.
        """
        return UInt32(bit_width(self._counts) + _COUNT_BITS - 1) // _COUNT_BITS

    @always_inline
    def issue(mut self, release: Release) -> Lease:
        self._issued += 1
        self._counts = self._counts << _COUNT_BITS | 1
        var leases = Pointer(to=self).unsafe_origin_cast[MutUntrackedOrigin]()
        return Lease(leases, self._issued, release)


@fieldwise_init
struct Release(TrivialRegisterPassable):
    """How a thread tells the producer that it has finished with a stage."""

    var empty: UInt32
    var signals: Bool
    var is_for_warp: Bool
    """Whether it arrives on behalf of its warp, at an mbarrier in any block of the cluster."""

    @always_inline
    def run(self):
        if IS_HOPPER and self.is_for_warp:
            # Every lane must have finished with the stage.
            syncwarp()
            if self.signals:
                mbarrier_arrive_cluster(self.empty)
        elif self.signals:
            mbarrier_arrive(self.empty)


@fieldwise_init
struct Lease(ImplicitlyCopyable):
    var _leases: Pointer[Leases, MutUntrackedOrigin]
    var _ticket: UInt32
    var _release: Release

    @always_inline
    def __init__(out self, *, copy: Self):
        self = {copy._leases, copy._ticket, copy._release}
        self._leases[]._counts += 1 << self._shift()

    @always_inline
    def __deinit__(deinit self):
        var shift = self._shift()
        self._leases[]._counts -= 1 << shift
        if UInt8(self._leases[]._counts >> shift) == 0:
            self._release.run()

    @always_inline
    def take_release(mut self) -> Release:
        """Leaves the release to the caller, who must hold the only reference.
        """
        var release = self._release
        self._release = {0, False, False}
        return release

    @always_inline
    def _shift(self) -> UInt64:
        return UInt64(_COUNT_BITS * (self._leases[]._issued - self._ticket))
