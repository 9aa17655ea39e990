"""Hopper's bulk tensor copies, and the barriers that count their bytes.

The PTX manual describes each instruction, under "cp.async.bulk.tensor" and "mbarrier".
"""

from rune.gpu import (
    Index,
    TMADescriptor,
    TensorMapSwizzle,
    create_tma_descriptor,
    inlined_assembly,
    size_of,
)

from .matrix import Matrix

# A box's rows are as wide as the swizzle that keeps them free of bank conflicts.
comptime BOX_ROW_BYTES = 128


def describe[
    dtype: DType
](matrix: Matrix[dtype], box_rows: Int) raises -> TMADescriptor:
    """Describes a matrix with aligned rows. Loads past its edges give zeros, and stores do nothing.
    """
    return create_tma_descriptor[
        dtype,
        2,
        TensorMapSwizzle.SWIZZLE_128B,
        l2_promotion=.L2_128B,
    ](
        matrix.buffer,
        Index(matrix.rows, matrix.columns),
        Index(matrix.stride, 1),
        Index(box_rows, BOX_ROW_BYTES // size_of[dtype]()),
    )


@fieldwise_init
struct Barrier(TrivialRegisterPassable):
    """An mbarrier. Its phase flips once its arrivals, and the bytes it expects, are all in.
    """

    var address: UInt32

    @always_inline
    def reset(self, arrivals: UInt32):
        _do["mbarrier.init.shared::cta.b64 [$0], $1;", "r,r"](
            self.address, arrivals
        )

    @always_inline
    def arrive_expecting(self, bytes: UInt32):
        _do["mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r"](
            self.address, bytes
        )

    @always_inline
    def arrive_in_block(self, rank: UInt32):
        """Arrives at this barrier's twin in one block of the cluster."""
        _do[
            (
                "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, $0, $1;"
                " mbarrier.arrive.shared::cluster.b64 _, [twin]; }"
            ),
            "r,r",
        ](self.address, rank)

    @always_inline
    def wait(self, phase: UInt32):
        """Waits until the phase of that parity is over."""
        _do[
            (
                "{ .reg .pred over; AGAIN:"
                " mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1;"
                " @!over bra AGAIN; }"
            ),
            "r,r",
        ](self.address, phase)


@always_inline
def prefetch(descriptor: Int64):
    _do["prefetch.tensormap [$0];", "l"](descriptor)


@always_inline
def load_box[
    blocks: Int
](dst: UInt32, descriptor: Int64, row: Int32, column: Int32, landed: Barrier):
    """Starts loading a box into this block, or into each of a cluster's `blocks`.
    """
    comptime load = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    comptime if blocks == 1:
        _do[load + " [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r"](
            dst, descriptor, column, row, landed.address
        )
    else:
        _do[
            load + ".multicast::cluster [$0], [$1, {$2, $3}], [$4], $5;",
            "r,l,r,r,r,h",
        ](
            dst,
            descriptor,
            column,
            row,
            landed.address,
            UInt16((1 << blocks) - 1),
        )


@always_inline
def store_box(descriptor: Int64, row: Int32, column: Int32, src: UInt32):
    _do[
        (
            "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [$0, {$1,"
            " $2}], [$3]; cp.async.bulk.commit_group;"
        ),
        "l,r,r,r",
    ](descriptor, column, row, src)


@always_inline
def await_stores(*, still_reading: Int32):
    """Waits until all but that many of this thread's stores have read their box.
    """
    _do["cp.async.bulk.wait_group.read $0;", "n"](still_reading)


@always_inline
def publish_to_copies():
    """Makes this thread's stores to shared memory visible to bulk copies."""
    inlined_assembly[
        "fence.proxy.async.shared::cta;", NoneType, constraints="~{memory}"
    ]()


@always_inline
def _do[
    instruction: StaticString, operands: StringLiteral, *Ts: AnyType
](*arguments: *Ts):
    inlined_assembly[
        instruction, NoneType, constraints=operands + ",~{memory}"
    ](*arguments)
