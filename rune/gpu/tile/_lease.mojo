"""Counting the references to a stage of shared memory, so that it is released after its last use.

The counts are in registers, and the compiler works them out, so they cost nothing at run time.
"""

from std.bit import bit_width

from rune.gpu._arch.mbarrier import mbarrier_arrive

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
    def issue(mut self, empty: UInt32, *, signals: Bool) -> Lease:
        """If it `signals`, the thread arrives at the mbarrier `empty` when the last reference goes.
        """
        self._issued += 1
        self._counts = self._counts << _COUNT_BITS | 1
        var leases = Pointer(to=self).unsafe_origin_cast[MutUntrackedOrigin]()
        return Lease(leases, self._issued, empty, signals)


@fieldwise_init
struct Lease(ImplicitlyCopyable):
    var _leases: Pointer[Leases, MutUntrackedOrigin]
    var _ticket: UInt32
    var _empty: UInt32
    var _signals: Bool

    @always_inline
    def __init__(out self, *, copy: Self):
        self = {copy._leases, copy._ticket, copy._empty, copy._signals}
        self._leases[]._counts += 1 << self._shift()

    @always_inline
    def __deinit__(deinit self):
        var shift = self._shift()
        self._leases[]._counts -= 1 << shift
        if self._signals and UInt8(self._leases[]._counts >> shift) == 0:
            mbarrier_arrive(self._empty)

    @always_inline
    def _shift(self) -> UInt64:
        return UInt64(_COUNT_BITS * (self._leases[]._issued - self._ticket))
