"""Launching for a caller in another language.

MAX's launch code takes longer to compile than most ops. So an op's library only holds each kernel's
PTX and encodes its arguments, and code that was compiled once hands those to MAX.
"""

from max.gpu.host import Dim, FuncAttribute, LaunchAttribute
from max.gpu.host.device_context import DefaultDeviceTypeEncoder
from std.builtin.device_passable import DevicePassable
from std.collections import OptionalReg
from std.compile import compile_info
from std.memory import unsafe_stack_allocation
from std.sys import default_accelerator, size_of

from ._arguments import signature_error


@fieldwise_init
struct Launch(Movable):
    var grid: Dim
    var block: Dim
    var cluster: OptionalReg[Dim]
    var shared_bytes: Int
    var attributes: List[LaunchAttribute]
    var func_attribute: OptionalReg[FuncAttribute]


@fieldwise_init
struct Kernel(TrivialRegisterPassable):
    var name: StaticString
    var ptx: StaticString
    var argument_count: Int


@fieldwise_init
struct Caller(TrivialRegisterPassable):
    """A caller's services. Each function takes `call` first.

    `allocate` returns the address of that many bytes of device memory, and `enqueue` takes that of
    each argument. In a dry run, which only checks an op's arguments, each of the three stops the op
    by raising.
    """

    var call: Int
    var allocate: def(Int, Int) raises thin -> Int
    var enqueue: def(
        Int, Kernel, mut Launch, Pointer[Int, MutAnyOrigin]
    ) raises thin -> None
    var require_gpu: def(Int) raises thin -> None

    @always_inline
    def launch[
        Declared: TypeList[Trait=AnyType, ...],
        //,
        kernel: def(* args: * Declared) thin -> None,
        *Given: DevicePassable,
    ](self, var launch: Launch, *args: *Given) raises:
        comptime error = signature_error[Declared, *Given]()
        comptime assert not error, "enqueue_function: " + error
        var addresses = unsafe_stack_allocation[len(Given) + 1, Int]()
        var encoder = DefaultDeviceTypeEncoder()
        var count = 0
        comptime for i in range(len(Given)):
            # An argument of no size is not a parameter in PTX.
            comptime if size_of[Given[i].device_type]():
                var encoded = unsafe_stack_allocation[1, Given[i].device_type]()
                args[i]._to_device_type(
                    encoder, encoded.unsafe_bitcast[NoneType]()
                )
                addresses[unsafe_offset=count] = Int(encoded)
                count += 1
        var code = compile_info[kernel, target=default_accelerator()]()
        self.enqueue(
            self.call,
            {code.function_name, code.asm, count},
            launch,
            addresses.as_unsafe_any_origin(),
        )
