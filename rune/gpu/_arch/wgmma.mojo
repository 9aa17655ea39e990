"""Warpgroup matrix multiply-accumulate (sm_90a), on accumulators that are plain values."""

from .mma import ptx_type
from .ptx import asm, asm_on_registers

# An instruction takes so many bytes along K.
comptime WGMMA_K_BYTES = 32
comptime WGMMA_MAX_N = 256
comptime WGMMA_N_STEP = 16
# The tensor cores keep only about 14 bits of a sum of FP8 products, so they should add only so many.
comptime MAX_FP8_TERMS = 128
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


@fieldwise_init
struct WgmmaProduct(TrivialRegisterPassable):
    """A product of 64 by `n`, over `k_bytes` of K. Only 16-bit operands need not be K-major.
    """

    var n: Int
    var k_bytes: Int
    var a: WgmmaOperand
    var b: WgmmaOperand
    var accumulates: Bool
    var commits: Bool
    var is_dynamic: Bool
    """Whether its width is chosen at run time, among the multiples of `WGMMA_N_STEP` up to `n`."""
    var is_promoted: Bool
    """Whether it multiplies `MAX_FP8_TERMS` at a time from zero, waits, and adds them in Float32."""
    var may_replace: Bool
    """Whether a flag tells, at run time, if it accumulates."""

    def _text(self) -> String:
        var text = String("{.reg .b64 a,b;.reg .b32 low;.reg .pred p,adds;")
        if self.may_replace:
            text.write("setp.ne.u32 adds,$", self.n + 2, ",0;")
        if not self.a.row_bytes:
            text += _unreachable_read(self.n + 3, self.k_bytes // WGMMA_K_BYTES)
        if not self.is_dynamic:
            return text + self._of_width(self.n) + "}"
        # A width is part of the instruction, so it jumps through a table.
        var widths = range(WGMMA_N_STEP, self.n + 1, WGMMA_N_STEP)
        text += "WIDTHS:.branchtargets "
        for width in widths:
            text.write("N", width, "," if width < self.n else ";")
        text.write("brx.idx.uni $", self.n + 1, ",WIDTHS;")
        for width in widths:
            text.write("N", width, ":", self._of_width(width), "bra.uni DONE;")
        return text + "DONE:}"

    def _of_width(self, width: Int) -> String:
        comptime commit = "wgmma.commit_group.sync.aligned;"
        var text = String()
        if not self.is_promoted:
            text = self._instructions(width, "$", 0, self.k_bytes)
            return text + commit if self.commits else text
        for start in range(0, self.k_bytes, MAX_FP8_TERMS):
            var end = min(start + MAX_FP8_TERMS, self.k_bytes)
            text.write("{.reg .f32 t<", width // 2, ">;")
            text += self._instructions(width, "t", start, end)
            text += commit + "wgmma.wait_group.sync.aligned 0;"
            for i in range(width // 2):
                text.write("add.f32 $", i, ",$", i, ",t", i, ";")
            text += "}"
        return text

    def _instructions(
        self, width: Int, prefix: StaticString, start: Int, end: Int
    ) -> String:
        var adds = "adds" if self.may_replace else String(
            Int(self.accumulates and not self.is_promoted)
        )
        var a, b, is_fp8 = self.a, self.b, self.a.dtype.is_float8()
        var opcode = String(
            t"wgmma.mma_async.sync.aligned.m64n{width}k{32 if is_fp8 else 16}.f32.{ptx_type(a.dtype)}.{ptx_type(b.dtype)} "
        ) + _operands(0, width // 2, prefix)
        var text = String("wgmma.fence.sync.aligned;")
        for done in range(start, end, WGMMA_K_BYTES):
            text += b._descriptor("b", self.n, done)
            if a.row_bytes:
                text.write(a._descriptor("a", self.n + 3, done), opcode, ",a")
            else:
                var first = self.n + 3 + done // WGMMA_K_BYTES * A_REGISTERS
                text.write(opcode, ",", _operands(first, A_REGISTERS))
            text.write(",b,", adds if done == start else "1")
            text += ",1,1"
            if a.row_bytes and not is_fp8:
                text.write(",", Int(not a.is_k_major))
            if not is_fp8:
                text.write(",", Int(not b.is_k_major))
            text += ";"
        return text


@always_inline
def wgmma[product: WgmmaProduct](mut registers: Array[UInt32, _]):
    """Fences, and starts a product.

    `registers` holds the accumulators, B's address over 16, the width's index, that flag, and then either A's address
    over 16 or its fragments. The accumulators must pass through `pin` after the wait, and not be
    used before it.
    """
    asm_on_registers[
        product._text(), product.n // 2, updates=product.accumulates
    ](registers)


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


def _operands(first: Int, count: Int, prefix: StaticString = "$") -> String:
    var text = String("{")
    for i in range(count):
        text.write("," if i else "", prefix, first + i)
    return text + "}"


@always_inline
def wgmma_wait_group[pending: Int]():
    """Waits until at most the `pending` latest groups are still running."""
    asm["wgmma.wait_group.sync.aligned $0;", "n"](Int32(pending))


@always_inline
def pin[count: Int, //](mut registers: Array[UInt32, count]):
    """Keeps the compiler from moving reads of `registers` above this point. It emits nothing.
    """
    asm_on_registers["", count](registers)


@always_inline
def forget[count: Int, //](mut registers: Array[UInt32, count]):
    """Makes `registers` undefined, which takes no instruction and keeps none of them live.
    """
    asm_on_registers[_undefined(count), count, updates=False](registers)


def _undefined(count: Int) -> String:
    var text = String("{.reg .b64 u;")
    for i in range(0, count, 2):
        text.write("mov.b64 ", _operands(i, 2), ",u;")
    return text + "}"
