"""Hopper's bulk tensor copies, and the barriers that count their bytes, as the kernel uses them."""

from rune.gpu import (
    DeviceBuffer,
    Index,
    Queue,
    TMADescriptor,
    TensorMapSwizzle,
    create_tma_descriptor,
)
from rune.gpu._arch.global_memory import createpolicy_fractional
from rune.gpu._arch.mbarrier import (
    mbarrier_arrive_expect_tx,
    mbarrier_init,
    mbarrier_wait_parity,
)
from rune.gpu._arch.tma import (
    cp_async_bulk_commit_group,
    cp_async_bulk_tensor_3d_load,
    cp_async_bulk_tensor_3d_store,
)

from ..matrix import Matrix

# A box's rows are as wide as the swizzle that keeps them free of bank conflicts.
comptime BOX_ROW_BYTES = 128
comptime BOX_COLUMNS = BOX_ROW_BYTES // 2


@always_inline
def describe(
    queue: Queue, matrix: Matrix, box_rows: Int
) raises -> TMADescriptor:
    """Describes a 16-bit matrix with aligned rows. Loads past its edges give zeros.
    """
    var start = Pointer[BFloat16, MutUntrackedOrigin](
        unsafe_from_address=matrix.address
    )
    var buffer = DeviceBuffer(queue._gpu(), start, 1, owning=False)
    var shape = Index(
        matrix.batch if matrix.batch_stride else 1, matrix.rows, matrix.columns
    )
    var strides = Index(
        matrix.batch_stride or matrix.row_stride, matrix.row_stride, 1
    )
    return create_tma_descriptor[
        .bfloat16, 3, TensorMapSwizzle.SWIZZLE_128B, l2_promotion=.L2_128B
    ](buffer, shape, strides, Index(1, box_rows, BOX_COLUMNS))


@fieldwise_init
struct Barrier(TrivialRegisterPassable):
    """An mbarrier. Its phase flips once its arrivals, and the bytes it expects, are all in.
    """

    var address: UInt32

    @always_inline
    def reset(self, arrivals: UInt32):
        mbarrier_init(self.address, arrivals)

    @always_inline
    def arrive_expecting(self, bytes: UInt32):
        mbarrier_arrive_expect_tx(self.address, bytes)

    @always_inline
    def wait(self, phase: UInt32):
        """Waits until the phase of that parity is over."""
        mbarrier_wait_parity(self.address, phase)


struct CachePolicy(TrivialRegisterPassable):
    """The lines of a matrix that `streams` are the first to leave the L2 cache.
    """

    var bits: UInt64

    @always_inline
    def __init__(out self, *, streams: Bool):
        # This one is like no policy. "evict_normal" slows the loads of lines that many blocks share.
        var usual = createpolicy_fractional["evict_unchanged"]()
        var first = createpolicy_fractional["evict_first"]()
        self.bits = first if streams else usual


@fieldwise_init
struct Box(TrivialRegisterPassable):
    """A box of a described matrix, by its first element."""

    var descriptor: Int64
    var batch: Int32
    var row: Int32
    var column: Int32

    @always_inline
    def load[
        is_shared: Bool
    ](self, dst: UInt32, landed: Barrier, blocks: UInt16, policy: CachePolicy):
        """Starts loading it into this block or, if it `is_shared`, into a mask of the cluster's.
        """
        cp_async_bulk_tensor_3d_load[multicast=is_shared](
            dst,
            self.descriptor,
            self.column,
            self.row,
            self.batch,
            landed.address,
            blocks,
            policy.bits,
        )

    @always_inline
    def store(self, src: UInt32, policy: CachePolicy):
        cp_async_bulk_tensor_3d_store(
            self.descriptor, self.column, self.row, self.batch, src, policy.bits
        )
        cp_async_bulk_commit_group()
