"""Accesses to global memory that need a scope, a cache hint or an asynchronous copy."""

from std.sys import inlined_assembly

from .ptx import asm


@always_inline
def ld_relaxed_gpu(address: Int) -> UInt64:
    """Loads 64 bits atomically at device scope, and orders no other access."""
    return inlined_assembly[
        "ld.relaxed.gpu.global.b64 $0, [$1];", UInt64, constraints="=l,l"
    ](Int64(address))


@always_inline
def st_relaxed_gpu(address: Int, value: UInt64):
    """Stores 64 bits atomically at device scope, and orders no other access."""
    inlined_assembly[
        "st.relaxed.gpu.global.b64 [$0], $1;", NoneType, constraints="l,l"
    ](Int64(address), value)


@always_inline
def ld_global_or(address: Int, otherwise: UInt64) -> UInt64:
    """Loads two 32-bit words that the kernel does not write, unless `address` is 0.

    The compiler takes it for a pure function, and so merges repeated calls and what follows them.
    """
    return inlined_assembly[
        (
            "{ .reg .pred p; .reg .b32 low, high; setp.ne.u64 p, $1, 0;"
            " mov.b64 {low, high}, $2; @p ld.global.b32 low, [$1];"
            " @p ld.global.b32 high, [$1+4]; mov.b64 $0, {low, high}; }"
        ),
        UInt64,
        constraints="=l,l,l",
        has_side_effect=False,
    ](Int64(address), otherwise)


@always_inline
def prefetch_global_l2(address: Int):
    asm["prefetch.global.L2 [$0];", "l"](Int64(address))


@always_inline
def createpolicy_fractional[priority: StringLiteral]() -> UInt64:
    """Returns an L2 cache policy with that eviction priority, such as "evict_first" (sm_80).
    """
    return inlined_assembly[
        "createpolicy.fractional.L2::" + priority + ".b64 $0;",
        UInt64,
        constraints="=l",
    ]()


@always_inline
def cp_async[bytes: Int](dst: UInt32, src: Int, src_bytes: Int32):
    """Starts copying 4 or 16 `bytes` to shared memory (sm_80).

    It reads only the first `src_bytes`, and fills the rest with zeros.
    """
    comptime instruction: StaticString = (
        "cp.async.cg.shared.global.L2::128B [$0], [$1], 16, $2;" if bytes
        == 16 else "cp.async.ca.shared.global.L2::128B [$0], [$1], 4, $2;"
    )
    asm[instruction, "r,l,r"](dst, Int64(src), src_bytes)


@always_inline
def cp_async_if(condition: Bool, dst: UInt32, src: Int, src_bytes: Int32):
    """Is `cp_async[16]` with a predicate, where the compiler would branch."""
    asm[
        "@$3 cp.async.cg.shared.global.L2::128B [$0], [$1], 16, $2;", "r,l,r,b"
    ](dst, Int64(src), src_bytes, condition)
