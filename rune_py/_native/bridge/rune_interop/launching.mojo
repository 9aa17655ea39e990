"""Loading PTX through MAX, and launching it with arguments that are already encoded."""

from max.gpu.host.device_context import _checked
from std.collections import OptionalReg

from rune.gpu import DeviceContext, DeviceStream, FuncAttribute, LaunchAttribute
from rune.gpu._caller import Launch

from .foreign import Handle, at

comptime Function = type_of(
    DeviceContext().load_function[_any_kernel](function_name="", asm="")
)


def _any_kernel():
    """`load_function` asks for a signature, and does not use it."""
    pass


def load(
    context: DeviceContext,
    name: StringSpan,
    ptx: StringSpan,
    attribute: OptionalReg[FuncAttribute] = None,
) raises -> Function:
    return context.load_function[_any_kernel](
        function_name=String(name), asm=String(ptx), func_attribute=attribute
    )


@always_inline
def enqueue(
    stream: DeviceStream,
    function: Function,
    mut launch: Launch,
    arguments: Int,
    count: Int,
) raises:
    """`arguments` is the address of `count` addresses."""
    if launch.cluster:
        launch.attributes.append(
            LaunchAttribute.from_cluster_dim(launch.cluster.value())
        )
    _checked(
        stream.enqueue(
            function._handle,
            launch.grid,
            launch.block,
            launch.shared_bytes,
            launch.attributes.unsafe_ptr().as_unsafe_any_origin(),
            len(launch.attributes),
            at[Handle[NoneType]](arguments),
            UInt32(count),
            Optional[Handle[UInt64]](),
        )
    )
