"""Control flow that the compiler cannot see, and limits on how it schedules instructions."""

from std.sys import inlined_assembly, is_nvidia_gpu, size_of

from .ptx import asm


@always_inline
def nanosleep[nanoseconds: Int]():
    inlined_assembly["nanosleep.u32 $0;", NoneType, constraints="n"](
        Int32(nanoseconds)
    )


@always_inline
def exit_if(condition: UInt32):
    """Ends the thread with a predicated `exit`, if `condition` is not 0."""
    asm["{ .reg .pred done; setp.ne.u32 done, $0, 0; @done exit; }", "r"](
        condition
    )


@always_inline
def ret():
    """Returns from the function that this is inlined into. The compiler does not know that.
    """
    asm["ret;"]()


@always_inline
def no_unroll():
    """Keeps the loop whose body it starts from being unrolled."""
    comptime if is_nvidia_gpu():
        inlined_assembly['.pragma "nounroll";', NoneType, constraints=""]()


@always_inline
def opaque(value: Scalar) -> type_of(value):
    """Copies a 32-bit or 64-bit value with a `mov` that the compiler cannot move or see through.

    Work that depends on the copy stays after this point. Without it, the compiler may hoist
    each bit of a mask, or each address of a loop, and hold it in a register.
    """
    comptime is_wide = size_of[value.dtype]() == 8
    return inlined_assembly[
        "mov.b64 $0, $1;" if is_wide else "mov.b32 $0, $1;",
        type_of(value),
        constraints="=l,l" if is_wide else "=r,r",
    ](value)


@always_inline
def force_compute(value: Int32):
    """Makes ptxas compute `value` here, so that the work overlaps a wait that follows.

    ptxas moves nothing past the sleep, which runs only if `value` is negative. A trap would
    work too, but all traps share one basic block, which ties their register limits together.
    """
    inlined_assembly[
        "{ .reg .pred p; setp.lt.s32 p, $0, 0; @p nanosleep.u32 0; }",
        NoneType,
        constraints="r",
    ](value)


@always_inline
def scheduling_barrier():
    """Ends a basic block, so that ptxas moves no instruction across this point.

    The loop runs once, since a grid's z extent is never 0.
    """
    asm[
        "{ .reg .pred p; .reg .b32 z; AGAIN: mov.u32 z, %nctaid.z; setp.eq.u32"
        " p, z, 0; @p nanosleep.u32 0; @p bra.uni AGAIN; }"
    ]()
