"""Warpgroup matrix multiply-accumulate (sm_90a), on accumulators that are plain values."""

from .ptx import asm, asm_on_registers

comptime WGMMA_K = 16
comptime WGMMA_MAX_N = 256
comptime A_REGISTERS = 4


@fieldwise_init
struct SharedOperand(TrivialRegisterPassable):
    """The layout of an operand in shared memory: swizzled panels, each some rows of some bytes.

    The rows run along K if it `is_k_major`, and otherwise along M or N.
    """

    var row_bytes: Int
    var panel_bytes: Int
    var is_k_major: Bool

    comptime IN_REGISTERS = Self(0, 0, True)

    def _descriptor(self, name: StaticString, operand: Int, k: Int) -> String:
        """Returns PTX that makes the manual's "Matrix Descriptor" for the 16 steps from `k`.
        """
        var offset = k * self.row_bytes
        if self.is_k_major:
            var panel, byte = divmod(2 * k, self.row_bytes)
            offset = panel * self.panel_bytes + byte
        # Each field counts 16 bytes. The leading offset is between panels, and the stride offset
        # between groups of eight rows.
        var low = (offset >> 4) + (self.panel_bytes >> 4 << 16)
        var swizzle = 3 - self.row_bytes // 64
        var high = swizzle << 30 | 8 * self.row_bytes >> 4
        return String(
            t"add.s32 low,${operand},{low};mov.b64 {name},{{low,{high}}};"
        )


@always_inline
def wgmma[
    dtype: DType,
    n: Int,
    k: Int,
    a: SharedOperand,
    b: SharedOperand,
    *,
    accumulates: Bool,
](mut registers: Array[UInt32, _]):
    """Fences, and starts a 64 by `n` by `k` product.

    `registers` holds the accumulators, then B's address over 16, and then either A's address over
    16 or its fragments. The accumulators must pass through `pin` after the wait, and not be used
    before it.
    """
    asm_on_registers[
        _product(dtype, n, k, a, b, accumulates), n // 2, updates=accumulates
    ](registers)


def _product(
    dtype: DType,
    n: Int,
    k: Int,
    a: SharedOperand,
    b: SharedOperand,
    accumulates: Bool,
) -> String:
    var kind = "bf16" if dtype == .bfloat16 else "f16"
    var opcode = String(
        t"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{kind}.{kind} "
    ) + _operands(0, n // 2)
    var text = String("{.reg .b64 a,b;.reg .b32 low;")
    if not a.row_bytes:
        text += _unreachable_read(n + 1, k // WGMMA_K)
    text += "wgmma.fence.sync.aligned;"
    for done in range(0, k, WGMMA_K):
        var scales = ",1,1,1," if accumulates or done else ",0,1,1,"
        text += b._descriptor("b", n, done)
        if a.row_bytes:
            text += a._descriptor("a", n + 1, done)
            text.write(opcode, ",a,b", scales, Int(not a.is_k_major), ",")
        else:
            var first = n + 1 + done // WGMMA_K * A_REGISTERS
            text.write(opcode, ",", _operands(first, A_REGISTERS), ",b", scales)
        text.write(Int(not b.is_k_major), ";")
    return text + "}"


def _unreachable_read(first: Int, fragments: Int) -> String:
    """Gives A's registers a second reader, behind a test that a grid's z extent is 0.

    If only `wgmma` reads them, ptxas 13.0 may overwrite them while a loop still needs them.
    """
    var text = String(
        ".reg .pred runs;mov.u32 low,%nctaid.z;setp.ne.u32 runs,low,0;@runs"
        " bra.uni START;"
    )
    for i in range(fragments):
        var fragment = _operands(first + i * A_REGISTERS, A_REGISTERS)
        text.write("st.volatile.shared.v4.b32 [low],", fragment, ";")
    return text + "trap;START:"


def _operands(first: Int, count: Int) -> String:
    var text = String("{")
    for i in range(count):
        text.write(",$" if i else "$", first + i)
    return text + "}"


@always_inline
def wgmma_commit_group():
    asm["wgmma.commit_group.sync.aligned;"]()


@always_inline
def wgmma_wait_group[pending: Int]():
    """Waits until at most the `pending` latest groups are still running."""
    asm["wgmma.wait_group.sync.aligned $0;", "n"](Int32(pending))


@always_inline
def pin[count: Int, //](mut registers: Array[UInt32, count]):
    """Keeps the compiler from moving reads of `registers` above this point. It emits nothing.
    """
    asm_on_registers["", count](registers)
