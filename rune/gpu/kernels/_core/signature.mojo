"""What the types of a building block's array arguments say, at compile time."""

from std.reflection import reflect

from rune.gpu import StaticTuple, ceildiv
from rune.gpu._view import View, Viewable

from .closures import MAX_INPUTS
from .markers import Indices
from .words import VECTOR_BYTES

comptime MAX_OPERANDS = 2 * MAX_INPUTS


@fieldwise_init
struct OperandKind(TrivialRegisterPassable):
    """The fields of `ArrayKind`, and whether the array is marked `PerColumn`.
    """

    var dtype: DType
    var bytes: Int
    var is_writable: Bool
    var has_shape: Bool
    var is_per_column: Bool


def kind_of[T: AnyType]() -> OperandKind:
    comptime if conforms_to(T, Viewable):
        comptime own = T._rune_kind()
        return {own.dtype, own.bytes, own.is_writable, own.has_shape, False}
    elif reflect[T].base_name() == "PerColumn":
        var kind = kind_of[reflect[T].field_types()[0]]()
        kind.is_per_column = True
        return kind
    else:
        comptime assert False, String(
            t"an array must be a Tensor, a DeviceBuffer, a Span or a"
            t" TileTensor, not a {reflect[T].base_name()}"
        )


@always_inline
def view_of[T: AnyType](array: T) -> View:
    comptime if conforms_to(T, Viewable):
        return array._rune_view()
    else:
        return view_of(reflect[T].field_ref[0](array))


@fieldwise_init
struct Signature(TrivialRegisterPassable):
    """The compile-time properties of all of a call's arrays."""

    var outputs: Int
    var count: Int
    var kinds: StaticTuple[OperandKind, MAX_OPERANDS]

    def width(self, first: Int = 0) -> Int:
        """Returns the vector width: how many of the widest element type fit 16 bytes.

        Only the arrays from `first` on count.
        """
        var widest = 0
        for i in range(first, self.count):
            widest = max(widest, self.kinds[i].bytes)
        return VECTOR_BYTES // widest if widest else 1

    def input_bytes(self) -> Int:
        """Returns the total size of one element of each input."""
        var bytes = 0
        for i in range(self.outputs, self.count):
            bytes += self.kinds[i].bytes
        return bytes

    def steps(self, width: Int, bytes: Int) -> Int:
        """Returns how many vectors of each input a thread loads to fill `bytes` of registers.
        """
        var registers = 0
        for i in range(self.outputs, self.count):
            registers += max(1, width * self.kinds[i].bytes // 4)
        return ceildiv(bytes, 4 * registers)

    def may_be_misaligned(self, first: Int) -> Bool:
        """Tells whether the arrays from `first` on can be misaligned relative to each other.
        """
        var stored = 0
        for i in range(first, self.count):
            stored += Int(self.kinds[i].bytes > 0)
        return stored > 1 and self.width(first) > 1

    def has_shapes(self) -> Bool:
        """Tells whether the call may need broadcasting or strides. Only then are they compiled.
        """
        for i in range(self.count):
            if self.kinds[i].has_shape:
                return True
        return False

    def has_indices(self) -> Bool:
        for i in range(self.count):
            if self.kinds[i].bytes == 0:
                return True
        return False

    def without_outputs(self, first: Int) -> Self:
        """Leaves out the outputs from `first` on."""
        var rest = Self(first, self.count - self.outputs + first, self.kinds)
        for i in range(first, rest.count):
            rest.kinds[i] = self.kinds[i + self.outputs - first]
        return rest

    def only_outputs(self, first: Int) -> Self:
        """Keeps only the outputs from `first` on."""
        var rest = Self(self.outputs - first, self.outputs - first, self.kinds)
        for i in range(rest.count):
            rest.kinds[i] = self.kinds[i + first]
        return rest


def signature_of[
    name: StaticString, outputs: Int, inputs: Int, *Arrays: AnyType
]() -> Signature:
    """Checks the array types against a function with that many `outputs` and `inputs`.
    """
    comptime assert 1 <= inputs <= MAX_INPUTS and outputs <= MAX_INPUTS, String(
        t"{name}: there must be 1 to 8 inputs, and at most 8 outputs"
    )
    comptime assert len(Arrays) == outputs + inputs, String(
        t"{name}: expected {outputs} output(s) and then {inputs} input(s), to"
        t" match the function, but got {len(Arrays)} arrays"
    )
    var kinds = StaticTuple[OperandKind, MAX_OPERANDS](fill=kind_of[Indices]())
    comptime for i in range(len(Arrays)):
        comptime kind = kind_of[Arrays[i]]()
        comptime assert i >= outputs or kind.is_writable, String(
            t"{name}: array {i + 1} is an output, but cannot be written."
            t" Outputs come first."
        )
        comptime assert (
            not kind.is_per_column or name == "transform_rows"
        ), String(t"{name}: only transform_rows takes a PerColumn")
        kinds[i] = kind
    return {outputs, len(Arrays), kinds}
