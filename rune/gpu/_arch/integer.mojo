"""Integer and bit instructions that the compiler does not select by itself."""

from std.sys import inlined_assembly


@always_inline
def prmt[selector: Int](low: UInt32, high: UInt32) -> UInt32:
    """Builds each byte of the result from the source byte that its nibble of `selector` names.

    Bytes 0 to 3 are in `low`, and 4 to 7 in `high`. Adding 8 replicates that byte's sign bit.
    """
    return inlined_assembly[
        "prmt.b32 $0, $1, $2, $3;",
        UInt32,
        constraints="=r,r,r,n",
        has_side_effect=False,
    ](low, high, Int32(selector))


@always_inline
def dp_ones[
    *, elements: Int, signed: Bool
](packed: UInt32, accumulator: Int32) -> Int32:
    """Adds the 4 or 2 `elements` of a word to `accumulator`: `dp4a` or `dp2a` with ones.
    """
    comptime opcode = "dp4a" if elements == 4 else "dp2a.lo"
    comptime types = ".s32.s32" if signed else ".u32.u32"
    return inlined_assembly[
        opcode + types + " $0, $1, 0x01010101, $2;",
        Int32,
        constraints="=r,r,r",
        has_side_effect=False,
    ](packed, accumulator)


@always_inline
def mad_wide[factor: Int](value: UInt32, addend: Int) -> Int:
    """Returns `value * factor + addend`, with a 64-bit product."""
    return Int(
        inlined_assembly[
            "mad.wide.u32 $0, $1, $2, $3;",
            Int64,
            constraints="=l,r,n,l",
            has_side_effect=False,
        ](value, Int32(factor), Int64(addend))
    )


@always_inline
def vote_ballot_same_bit[bit: Int](value: UInt32) -> UInt32:
    """Returns the mask of the lanes whose `value` has the same `bit` as this lane's.

    The whole warp must call it.
    """
    return inlined_assembly[
        (
            "{ .reg .pred set; .reg .b32 bit; and.b32 bit, $1, $2;"
            " setp.ne.u32 set, bit, 0; vote.sync.ballot.b32 $0, set, -1;"
            " @!set not.b32 $0, $0; }"
        ),
        UInt32,
        constraints="=r,r,n",
    ](value, Int32(1 << bit))


@always_inline
def mul_wide(a: UInt32, b: UInt32) -> UInt64:
    """With a constant, the compiler would multiply in 64 bits, which takes another instruction.
    """
    return inlined_assembly[
        "mul.wide.u32 $0, $1, $2;",
        UInt64,
        constraints="=l,r,r",
        has_side_effect=False,
    ](a, b)


@always_inline
def redux_max(value: Int32) -> Int32:
    """Returns the warp's maximum, with one instruction of sm_80. The whole warp must call it.
    """
    return inlined_assembly[
        "redux.sync.max.s32 $0, $1, -1;", Int32, constraints="=r,r"
    ](value)


@always_inline
def redux_or(value: UInt32) -> UInt32:
    return inlined_assembly[
        "redux.sync.or.b32 $0, $1, -1;", UInt32, constraints="=r,r"
    ](value)


@always_inline
def activemask() -> UInt32:
    """Returns the mask of the lanes that run this instruction together."""
    return inlined_assembly["activemask.b32 $0;", UInt32, constraints="=r"]()
