"""Bulk asynchronous copies, by the Tensor Memory Accelerator (sm_90).

`tensor_map` is the address of a `CUtensorMap`. The last coordinate is the innermost.
`policy` comes from `createpolicy_fractional`.
"""

from std.collections.string.string_span import get_static_string
from std.sys import inlined_assembly

from .ptx import asm


@always_inline
def prefetch_tensormap(tensor_map: Int64):
    asm["prefetch.tensormap [$0];", "l"](tensor_map)


@always_inline
def cp_async_bulk_prefetch_l2(address: Int, bytes: UInt32):
    """Prefetches a range into the L2 cache. Both arguments are multiples of 16.
    """
    inlined_assembly[
        "cp.async.bulk.prefetch.L2.global [$0], $1;",
        NoneType,
        constraints="l,r",
    ](Int64(address), bytes)


@always_inline
def cp_async_bulk_tensor_4d_load[
    *, is_hinted: Bool, is_multicast: Bool
](
    dst: UInt32,
    tensor_map: Int64,
    at: SIMD[.int32, 4],
    mbarrier: UInt32,
    blocks: UInt16,
    policy: UInt64,
):
    """Starts loading the box at `at`, and completes its bytes on `mbarrier`.

    A multicast box goes to each block of the cluster whose bit is set in `blocks`.
    """
    comptime text = String(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes",
        ".multicast::cluster" if is_multicast else "",
        ".L2::cache_hint" if is_hinted else "",
        " [$0], [$1, {$2, $3, $4, $5}], [$6]",
        ", $7" if is_multicast else "",
        ", $8;" if is_hinted else ";",
    )
    asm[get_static_string[text](), "r,l,r,r,r,r,r,h,l"](
        dst, tensor_map, at[3], at[2], at[1], at[0], mbarrier, blocks, policy
    )


@always_inline
def cp_async_bulk_tensor_4d_store[
    *, adds: Bool
](tensor_map: Int64, at: SIMD[.int32, 4], src: UInt32, policy: UInt64):
    """Starts storing such a box, or adding it atomically, as part of the current bulk group.
    """
    comptime store = "cp.async.bulk.tensor.4d.global.shared::cta"
    comptime add = "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add"
    comptime operands = (
        ".bulk_group.L2::cache_hint [$0, {$1, $2, $3, $4}], [$5], $6;"
    )
    comptime text: StaticString = add + operands if adds else store + operands
    asm[text, "l,r,r,r,r,r,l"](
        tensor_map, at[3], at[2], at[1], at[0], src, policy
    )


@always_inline
def cp_async_bulk_commit_group():
    """Closes this thread's current bulk group, which may be empty."""
    asm["cp.async.bulk.commit_group;"]()


@always_inline
def cp_async_bulk_wait_group_read(pending: Int32):
    """Waits until at most `pending` of this thread's groups are still reading their source.

    `pending` must be a constant once this is inlined.
    """
    asm["cp.async.bulk.wait_group.read $0;", "n"](pending)


@always_inline
def fence_proxy_async():
    """Makes this thread's stores to shared memory visible to bulk copies."""
    asm["fence.proxy.async.shared::cta;"]()
