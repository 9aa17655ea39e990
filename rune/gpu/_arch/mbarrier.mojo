"""Asynchronous transaction barriers in shared memory (sm_80; counting bytes needs sm_90).

An mbarrier's phase completes once all its expected arrivals and bytes are in.
"""

from std.sys import inlined_assembly

from .ptx import asm

comptime _INIT = "mbarrier.init.shared::cta.b64 [$0], $1;"


@always_inline
def mbarrier_init(mbarrier: UInt32, arrivals: UInt32):
    asm[_INIT, "r,r"](mbarrier, arrivals)


@always_inline
def mbarrier_init[arrivals: Int](mbarrier: UInt32):
    """Takes the count as an immediate, which saves a register."""
    asm[_INIT, "r,n"](mbarrier, Int32(arrivals))


@always_inline
def mbarrier_arrive_expect_tx(mbarrier: UInt32, bytes: UInt32):
    """Arrives, and adds `bytes` to the transaction count of the current phase.
    """
    asm["mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r"](
        mbarrier, bytes
    )


@always_inline
def mbarrier_wait_parity[
    *, acquire_cluster: Bool = False
](mbarrier: UInt32, parity: UInt32):
    """Spins on `mbarrier.try_wait.parity` until the phase with that parity completes.

    It acquires at block scope, or at cluster scope if `acquire_cluster` is set.
    """
    comptime scope: StaticString = ".acquire.cluster" if acquire_cluster else ""
    asm[
        "{ .reg .pred done; WAIT: mbarrier.try_wait.parity"
        + scope
        + ".shared::cta.b64 done, [$0], $1; @!done bra WAIT; }",
        "r,r",
    ](mbarrier, parity)


@always_inline
def mbarrier_arrive(mbarrier: UInt32):
    asm["mbarrier.arrive.shared::cta.b64 _, [$0];", "r"](mbarrier)


@always_inline
def mbarrier_arrive_cluster(mbarrier: UInt32):
    """Takes an address from `mapa`."""
    asm["mbarrier.arrive.shared::cluster.b64 _, [$0];", "r"](mbarrier)


@always_inline
def mbarrier_test_parity[
    *, may_suspend: Bool
](mbarrier: UInt32, parity: UInt32) -> Bool:
    """Tells whether the phase with that parity is complete. `may_suspend` needs sm_90.
    """
    comptime opcode: StaticString = "try_wait" if may_suspend else "test_wait"
    return inlined_assembly[
        "mbarrier." + opcode + ".parity.shared::cta.b64 $0, [$1], $2;",
        Bool,
        constraints="=b,r,r,~{memory}",
    ](mbarrier, parity)


@always_inline
def cp_async_mbarrier_arrive(mbarrier: UInt32):
    """Arrives once this thread's earlier `cp.async` copies are complete."""
    asm["cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", "r"](mbarrier)
