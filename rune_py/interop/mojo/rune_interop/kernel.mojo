"""Loading one kernel on a device, and launching it."""

from rune.gpu import (
    Attribute,
    DeviceAttribute,
    DeviceContext,
    DevicePassable,
    Dim,
    FuncAttribute,
)

from .arguments import Words
from .calls import Handle, to_heap
from .streams import RecentStream

# The words before the arguments: the grid, the block, and the bytes of dynamic shared memory.
comptime GEOMETRY_WORDS = 7


def open_kernel[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
](ctx: DeviceContext) raises -> Int:
    """Loads the kernel, allowed as much dynamic shared memory as the card has room for.
    """
    var most = ctx.get_attribute(
        DeviceAttribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    )
    var room = most - ctx.compile_function[kernel]().get_attribute(
        Attribute.SHARED_SIZE_BYTES
    )
    var function = ctx.compile_function[kernel](
        func_attribute=FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(UInt32(room))
    )
    return to_heap((ctx, function^, RecentStream(ctx)))


@always_inline
def launch_kernel[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
    *Given: DevicePassable,
](opened: Int, stream: Int, geometry: Words, *args: *Given) raises:
    comptime Function = type_of(DeviceContext().compile_function[kernel]())
    ref loaded = Handle[Tuple[DeviceContext, Function, RecentStream]](
        unsafe_from_address=opened
    )[]
    var sizes = geometry.unsafe_bitcast[Int]()
    loaded[2].wrap(loaded[0], stream).enqueue_function(
        loaded[1],
        *args,
        grid_dim=Dim(sizes[], sizes[unsafe_offset=1], sizes[unsafe_offset=2]),
        block_dim=Dim(
            sizes[unsafe_offset=3],
            sizes[unsafe_offset=4],
            sizes[unsafe_offset=5],
        ),
        shared_mem_bytes=sizes[unsafe_offset=6],
    )
