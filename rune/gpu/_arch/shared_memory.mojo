"""Shared memory by 32-bit address, which keeps 64-bit arithmetic out of inner loops."""

from max.gpu import external_memory
from std.sys import inlined_assembly

from .ptx import asm

comptime Shared[dtype: DType] = Pointer[
    Scalar[dtype], MutUntrackedOrigin, address_space=.SHARED
]


@always_inline
def shared[dtype: DType](address: UInt32) -> Shared[dtype]:
    return Shared[dtype](unsafe_from_address=Int(address))


@always_inline
def dynamic_shared[alignment: Int = 128]() -> UInt32:
    """Returns the address of the launch's dynamic shared memory."""
    return UInt32(
        Int(
            external_memory[UInt8, address_space=.SHARED, alignment=alignment]()
        )
    )


@always_inline
def note_dynamic_shared[bytes: Int]():
    """Records the kernel's maximum dynamic shared memory in a PTX comment.

    A test compares it with each architecture's limit.
    """
    inlined_assembly["// dynamic shared bytes: $0", NoneType, constraints="n"](
        Int32(bytes)
    )


@always_inline
def red_shared_increment(address: UInt32):
    """Atomically adds 1 to a 32-bit counter, with `red.shared.add`."""
    asm["red.shared.add.u32 [$0], 1;", "r"](address)
