"""Bulk asynchronous copies, by the Tensor Memory Accelerator (sm_90).

`tensor_map` is the address of a `CUtensorMap`. Coordinates `x`, `y` and `z` run from the
innermost dimension outwards. `policy` comes from `createpolicy_fractional`.
"""

from std.sys import inlined_assembly

from .global_memory import createpolicy_fractional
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
def cp_async_bulk_tensor_3d_load[
    *, multicast: Bool
](
    dst: UInt32,
    tensor_map: Int64,
    x: Int32,
    y: Int32,
    z: Int32,
    mbarrier: UInt32,
    block_mask: UInt16,
    policy: UInt64,
):
    """Starts loading a box into shared memory, and completes its bytes on `mbarrier`.

    With `multicast`, the box goes to each block of the cluster whose bit is set in `block_mask`.
    """
    comptime opcode = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    comptime operands = ".L2::cache_hint [$0], [$1, {$2, $3, $4}], [$5]"
    comptime to_one: StaticString = opcode + operands + ", $7;"
    comptime to_many: StaticString = opcode + ".multicast::cluster" + operands + ", $6, $7;"
    asm[to_many if multicast else to_one, "r,l,r,r,r,r,h,l"](
        dst, tensor_map, x, y, z, mbarrier, block_mask, policy
    )


@always_inline
def cp_async_bulk_tensor_3d_store(
    tensor_map: Int64, x: Int32, y: Int32, z: Int32, src: UInt32, policy: UInt64
):
    """Starts storing a box from shared memory, as part of the current bulk group.
    """
    asm[
        (
            "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint"
            " [$0, {$1, $2, $3}], [$4], $5;"
        ),
        "l,r,r,r,r,l",
    ](tensor_map, x, y, z, src, policy)


@always_inline
def cp_async_bulk_tensor_4d_load[
    *, evict_first: Bool
](dst: UInt32, tensor_map: Int64, at: SIMD[.int32, 4], mbarrier: UInt32):
    """Starts loading the box at `at`, whose last coordinate is the innermost.
    """
    comptime opcode = "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
    comptime operands = " [$0], [$1, {$2, $3, $4, $5}], [$6]"
    comptime plain: StaticString = opcode + operands + ";"
    comptime hinted: StaticString = opcode + ".L2::cache_hint" + operands + ", $7;"
    var policy = createpolicy_fractional["evict_first"]() if evict_first else 0
    asm[hinted if evict_first else plain, "r,l,r,r,r,r,r,l"](
        dst, tensor_map, at[3], at[2], at[1], at[0], mbarrier, policy
    )


@always_inline
def cp_async_bulk_tensor_4d_store[
    *, adds: Bool
](tensor_map: Int64, at: SIMD[.int32, 4], src: UInt32):
    """Starts storing such a box, or adding it atomically, as part of the current bulk group.
    """
    comptime store = "cp.async.bulk.tensor.4d.global.shared::cta"
    comptime add = "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add"
    comptime operands = ".bulk_group [$0, {$1, $2, $3, $4}], [$5];"
    comptime text: StaticString = add + operands if adds else store + operands
    asm[text, "l,r,r,r,r,r"](tensor_map, at[3], at[2], at[1], at[0], src)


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
