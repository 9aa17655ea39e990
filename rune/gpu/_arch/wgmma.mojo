"""Warpgroup matrix multiply-accumulate (sm_90a), on accumulators that are plain values."""

from .mma import ptx_type
from .ptx import asm, asm_on_registers

# An instruction takes so many bytes along K.
comptime WGMMA_K_BYTES = 32
comptime WGMMA_MAX_N = 256
comptime A_REGISTERS = 4


@fieldwise_init
struct WgmmaOperand(TrivialRegisterPassable):
    """The layout of an operand in shared memory: swizzled panels, each some rows of some bytes.

    The rows run along K if it `is_k_major`, and otherwise along M or N. An A in registers has no bytes.
    """

    var dtype: DType
    var row_bytes: Int
    var panel_bytes: Int
    var is_k_major: Bool

    def _descriptor(
        self, name: StaticString, operand: Int, done: Int
    ) -> String:
        """Returns PTX that makes the manual's "Matrix Descriptor" for the instruction after `done` bytes of K.
        """
        var offset = done // 2 * self.row_bytes
        if self.is_k_major:
            var panel, byte = divmod(done, self.row_bytes)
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
    n: Int,
    k_bytes: Int,
    a: WgmmaOperand,
    b: WgmmaOperand,
    *,
    accumulates: Bool,
](mut registers: Array[UInt32, _]):
    """Fences, and starts a product of 64 by `n`. Only 16-bit operands need not be K-major.

    `registers` holds the accumulators, then B's address over 16, and then either A's address over
    16 or its fragments. The accumulators must pass through `pin` after the wait, and not be used
    before it.
    """
    asm_on_registers[
        _product(n, k_bytes, a, b, accumulates), n // 2, updates=accumulates
    ](registers)


def _product(
    n: Int,
    k_bytes: Int,
    a: WgmmaOperand,
    b: WgmmaOperand,
    accumulates: Bool,
) -> String:
    var is_fp8 = a.dtype.is_float8()
    var opcode = String(
        t"wgmma.mma_async.sync.aligned.m64n{n}k{32 if is_fp8 else 16}.f32.{ptx_type(a.dtype)}.{ptx_type(b.dtype)} "
    ) + _operands(0, n // 2)
    var text = String("{.reg .b64 a,b;.reg .b32 low;")
    if not a.row_bytes:
        text += _unreachable_read(n + 1, k_bytes // WGMMA_K_BYTES)
    text += "wgmma.fence.sync.aligned;"
    for done in range(0, k_bytes, WGMMA_K_BYTES):
        text += b._descriptor("b", n, done)
        if a.row_bytes:
            text.write(a._descriptor("a", n + 1, done), opcode, ",a")
        else:
            var first = n + 1 + done // WGMMA_K_BYTES * A_REGISTERS
            text.write(opcode, ",", _operands(first, A_REGISTERS))
        text.write(",b,", Int(accumulates or done > 0), ",1,1")
        if a.row_bytes and not is_fp8:
            text.write(",", Int(not a.is_k_major))
        if not is_fp8:
            text.write(",", Int(not b.is_k_major))
        text += ";"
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
