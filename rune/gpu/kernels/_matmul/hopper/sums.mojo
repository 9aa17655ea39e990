"""A consumer's sums, and the `wgmma` instructions that add to them.

The width of a `wgmma` is part of the instruction. So that one kernel can have every width,
the sums are PTX registers with fixed names, which Mojo never sees. Each width then costs
only a short loop, and all of them share the rest of the kernel.
"""

from std.collections.string.string_span import get_static_string

from rune.gpu import inlined_assembly

from ..work import Operands
from .tma import BOX_COLUMNS, BOX_ROW_BYTES

comptime WIDTH_UNIT = 16
comptime MOST_WIDTH = 256
comptime Unit = SIMD[.float32, WIDTH_UNIT // 2]
# The swizzle repeats every eight rows, and each box must start where it does.
comptime SWIZZLE_BYTES = 8 * BOX_ROW_BYTES
# A slice of K is one box deep.
comptime DEPTH = BOX_COLUMNS
comptime SQUARE_BOX_BYTES = DEPTH * BOX_ROW_BYTES

# The names are A0 to M7, so each takes three bytes with its comma. They are much of a program's PTX.
comptime _NAME_BYTES = 3
comptime _NAMES = _joined("", ",", MOST_WIDTH // 2)


def _name(index: Int) -> String:
    return String(chr(ord("A") + index // 10), index % 10)


def _joined(before: StaticString, after: StaticString, count: Int) -> String:
    var text = String()
    for i in range(count):
        text.write(before, _name(i), after)
    return text


@always_inline
def declare():
    """A kernel calls it once, before any branch."""
    _do[".reg .f32 " + _NAMES[byte = : _NAMES.byte_length() - 1] + ";"]()


@always_inline
def forget():
    """Tells ptxas that the sums are no longer needed. It costs no instruction.
    """
    _do["{ .reg .f32 u; " + _joined("mov.f32 ", ",u;", MOST_WIDTH // 2) + "}"]()


@always_inline
def read[first: Int, count: Int]() -> SIMD[.float32, count]:
    """Returns 2 or 8. Sums 4i to 4i + 3 lie in columns 8i to 8i + 7: a pair in one row, and a pair 8 rows below.
    """
    comptime moves = get_static_string[_moves(first, count)]()
    comptime if count == 2:
        var two = inlined_assembly[moves, _Two, constraints="=f,=f"]()
        return {two.a, two.b}
    else:
        var it = inlined_assembly[
            moves, _Eight, constraints="=f,=f,=f,=f,=f,=f,=f,=f"
        ]()
        return {it.a, it.b, it.c, it.d, it.e, it.f, it.g, it.h}


@always_inline
def read_unit[
    least: Int = 0, most: Int = MOST_WIDTH - WIDTH_UNIT
](column: Int32) -> Unit:
    """Returns the sums in the 16 columns from `column`, which it finds by bisection.
    """
    comptime if least == most:
        return read[least // 2, Unit.length]()
    else:
        comptime middle = (least + most - WIDTH_UNIT) // 2
        if column <= Int32(middle):
            return read_unit[least, middle](column)
        return read_unit[middle + WIDTH_UNIT, most](column)


def _moves(first: Int, count: Int) -> String:
    var text = String()
    for i in range(count):
        text.write("mov.f32 $", i, ",", _name(first + i), ";")
    return text


# Assembly returns several registers only as the fields of a struct.
struct _Two(TrivialRegisterPassable):
    var a: Float32
    var b: Float32


struct _Eight(TrivialRegisterPassable):
    var a: Float32
    var b: Float32
    var c: Float32
    var d: Float32
    var e: Float32
    var f: Float32
    var g: Float32
    var h: Float32


@always_inline
def multiply_slice[
    operands: Operands, width: Int
](a: UInt32, b: UInt32, *, adds: UInt32):
    """Starts adding the product of 64 rows of A and `width` columns of B, both in swizzled boxes.

    `a` and `b` are from `describe`. If `adds` is 0, the product replaces the sums.
    It returns when the slice before this one is done.
    """
    inlined_assembly[
        get_static_string[_slice_text(operands, width)](),
        NoneType,
        constraints="r,r,r,~{memory}",
    ](a, b, adds)


def _slice_text(operands: Operands, width: Int) -> String:
    var kind = "bf16" if operands.dtype == .bfloat16 else "f16"
    var sums = "{" + _NAMES[byte = : _NAME_BYTES * width // 2 - 1] + "}"
    # `wgmma` calls an operand transposed if it is not dense along K.
    var a_flag, b_flag = Int(operands.transpose_a), Int(
        not operands.transpose_b
    )
    var step = String(
        t"wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{kind}.{kind}"
    )
    step.write(t" {sums},a,b,p,1,1,{a_flag},{b_flag};")
    # Descriptors count 16 bytes, so 16 steps of K are 2 along a row, or 16 whole rows.
    var a_step = BOX_ROW_BYTES if a_flag else 2
    var b_step = BOX_ROW_BYTES if b_flag else 2
    var next = String(t"add.s64 a,a,{a_step};add.s64 b,b,{b_step};")
    # The high half of a descriptor has the distance between groups of eight rows, and the swizzle.
    var high = String(SWIZZLE_BYTES >> 4 | 1 << 30)
    return (
        "{.reg .pred p;.reg .b64 a,b;setp.ne.u32 p,$2,0;"
        + ("mov.b64 a,{$0," + high + "};mov.b64 b,{$1," + high + "};")
        + ("wgmma.fence.sync.aligned;" + step + "mov.pred p,1;")
        + (next + step) * (DEPTH // 16 - 1)
        + "wgmma.commit_group.sync.aligned;wgmma.wait_group.sync.aligned 1;}"
    )


@always_inline
def describe(address: UInt32) -> UInt32:
    """Returns the low half of the PTX manual's "Matrix Descriptor": the start, and the distance between boxes.

    Adding 1 to it moves the start by 16 bytes.
    """
    return (address & 0x3FFFF) >> 4 | UInt32(SQUARE_BOX_BYTES >> 4) << 16


@always_inline
def _do[instruction: StaticString]():
    inlined_assembly[
        get_static_string[instruction](), NoneType, constraints="~{memory}"
    ]()
