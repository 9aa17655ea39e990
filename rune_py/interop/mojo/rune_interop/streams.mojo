"""All of Rune's use of MAX's stream interop, which upstream is reworking."""

from rune.gpu import DeviceContext, DeviceStream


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
