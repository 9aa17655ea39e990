"""All of Rune's use of MAX's stream interop, which upstream is reworking."""

from rune.gpu import Atomic, DeviceContext, DeviceStream


@always_inline
def stream_of(ctx: DeviceContext, handle: Int) raises -> DeviceStream:
    """Wraps a CUstream that the caller owns. 0 is the context's own stream, and 1 CUDA's default.
    """
    if handle == 0:
        return ctx.stream()
    return ctx.create_external_stream(
        Pointer[NoneType, MutUntrackedOrigin](unsafe_from_address=handle)
    )


def order_after(ctx: DeviceContext, later: Int, earlier: Int) raises:
    """Makes one stream wait for what another has been given so far. The host does not wait.
    """
    var reached = ctx.create_event()
    stream_of(ctx, earlier).record_event(reached)
    stream_of(ctx, later).enqueue_wait_for(reached)


struct RecentStream(Movable):
    """Keeps the last stream's wrapper, since most launches go where the last one went.
    """

    var users: Int64
    var handle: Int
    var stream: DeviceStream

    def __init__(out self, ctx: DeviceContext) raises:
        self.users = 0
        self.handle = 0
        self.stream = stream_of(ctx, 0)

    @always_inline
    def wrap(mut self, ctx: DeviceContext, handle: Int) raises -> DeviceStream:
        """Does as `stream_of`. A thread that finds another in here makes a wrapper of its own.
        """
        var users = Pointer(to=self.users)
        try:
            if Atomic.fetch_add(users, 1) > 0:
                return stream_of(ctx, handle)
            if handle != self.handle:
                self.stream = stream_of(ctx, handle)
                self.handle = handle
            return self.stream
        finally:
            _ = Atomic.fetch_add(users, -1)
