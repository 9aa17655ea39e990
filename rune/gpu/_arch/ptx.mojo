"""Inline PTX that has side effects."""

from std.collections.string.string_span import get_static_string
from std.sys import inlined_assembly
from std.sys.intrinsics import _RegisterPackType


@always_inline
def asm[
    instructions: StaticString, operands: StaticString = "", *Ts: AnyType
](*arguments: *Ts):
    """Is CUDA's `asm volatile` with a memory clobber. `operands` lists the constraints.
    """
    inlined_assembly[
        get_static_string[instructions](),
        NoneType,
        constraints=get_static_string[
            operands, "," if operands else "", "~{memory}"
        ](),
    ](*arguments)


@always_inline
def asm_on_registers[
    count: Int, //, instructions: String, results: Int, *, updates: Bool = True
](mut registers: Array[UInt32, count]):
    """Runs PTX whose operands are `registers`, of which it writes the first `results`.

    Those are `$0` on, and the others `$(2 * results)` on. It reads the former if it `updates` them.
    """
    comptime Operands = VariadicPack[
        origin=ImmutAnyOrigin,
        element_trait=AnyType,
        False,
        *TypeList.splat[Trait=AnyType, count, UInt32](),
    ]
    comptime Results = _RegisterPackType[
        *TypeList.splat[Trait=TrivialRegisterPassable, results, UInt32]()
    ]
    # Mojo cannot write `f(*array)`, but a pack of arguments is an array of their addresses.
    var operands = Array[Pointer[UInt32, ImmutAnyOrigin], count](
        uninitialized=True
    )
    comptime for i in range(count):
        operands[i] = Pointer(to=registers[i]).as_imm().as_unsafe_any_origin()
    var written = inlined_assembly[
        get_static_string[instructions](),
        Results,
        constraints=get_static_string[_constraints(count, results, updates)](),
    ](*Pointer(to=operands).unsafe_bitcast[Operands]()[])
    comptime for i in range(results):
        registers[i] = rebind[UInt32](written[i])


def _constraints(count: Int, results: Int, updates: Bool) -> String:
    var text = String("=r,") * results
    for i in range(count):
        text += String(i, ",") if updates and i < results else "r,"
    return text + "~{memory}"
