"""Thread block clusters and distributed shared memory (sm_90)."""

from std.sys import inlined_assembly

from .ptx import asm


@always_inline
def clusterid_x() -> Int32:
    """Returns the cluster's index in the grid."""
    return _special_register["%clusterid.x"]()


@always_inline
def cluster_ctarank() -> Int32:
    """Returns the block's rank in its cluster."""
    return _special_register["%cluster_ctarank"]()


@always_inline
def cluster_nctarank() -> Int32:
    """Returns the number of blocks in a cluster."""
    return _special_register["%cluster_nctarank"]()


@always_inline
def mapa(address: UInt32, rank: UInt32) -> UInt32:
    """Returns the address in the cluster of block `rank`'s shared memory at `address`.
    """
    return inlined_assembly[
        "mapa.shared::cluster.u32 $0, $1, $2;",
        UInt32,
        constraints="=r,r,r",
        has_side_effect=False,
    ](address, rank)


@always_inline
def _special_register[name: StaticString]() -> Int32:
    return inlined_assembly[
        "mov.u32 $0, " + name + ";",
        Int32,
        constraints="=r",
        has_side_effect=False,
    ]()


@always_inline
def barrier_cluster_arrive_relaxed():
    """Arrives at the cluster's barrier, and orders no memory access. It is not `.aligned`.
    """
    asm["barrier.cluster.arrive.relaxed;"]()


@always_inline
def barrier_cluster_wait():
    """Waits for every thread of the cluster that has not exited. It is not `.aligned`.
    """
    asm["barrier.cluster.wait;"]()


@always_inline
def st_async(rank: UInt32, dst: UInt32, value: UInt64, mbarrier: UInt32):
    """Stores to the shared memory of block `rank`, and completes 8 bytes on its mbarrier.

    `dst` and `mbarrier` are this block's addresses, which `mapa` maps to that block.
    """
    asm[
        (
            "{ .reg .b32 dst, mbar; mapa.shared::cluster.u32 dst, $0, $2;"
            " mapa.shared::cluster.u32 mbar, $1, $2;"
            " st.async.shared::cluster.mbarrier::complete_tx::bytes.b64"
            " [dst], $3, [mbar]; }"
        ),
        "r,r,r,l",
    ](dst, mbarrier, rank, value)
