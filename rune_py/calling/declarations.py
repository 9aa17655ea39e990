"""The signatures of Mojo functions, as `mojo doc` reports them before anything is compiled."""

import ast
import keyword
import re
from dataclasses import dataclass
from typing import Any

from .dtypes import DTYPES
from .pickling import Reduced, reduced_fields

_ARRAY = re.compile(r"(Pointer|Span|TileTensor|DeviceBuffer)\[")
# A user's own struct of numbers may have one of these names, but it has no origin.
_TENSOR = re.compile(r"Tensor\[.*[Oo]rigin.*\]")
_LIST = re.compile(r"TensorList\[.*[Oo]rigin.*\]")
# The compiler writes a constant that it has folded as 0.5, as Int32(16) or as Float32("0").
_LITERAL = re.compile(
    r"(?:(?:Optional(?:\[[\w\[\]]+\])?|Bool|U?Int\d*|B?Float\d\w*)\()*"
    r'"?(None|True|False|-?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)"?\)*'
)
_DTYPE_ALIASES = {"Int": "int64", "UInt": "uint64", "Byte": "uint8"}


@dataclass(frozen=True)
class Slot:
    """A compile-time parameter or a run-time argument of a Mojo function.

    `type` and `default` are as the compiler prints them, with aliases expanded.
    """

    name: str
    type: str
    has_default: bool = False
    default: str = ""
    keyword_only: bool = False

    def __reduce__(self) -> Reduced:
        return reduced_fields("slot", self)

    @property
    def python_name(self) -> str:
        """The name as a valid Python identifier: `in_` for `in`."""
        name = re.sub(r"\W|^(?=\d)", "_", self.name)
        return f"{name}_" if keyword.iskeyword(name) else name

    @property
    def is_optional(self) -> bool:
        return self.type.startswith("Optional[")

    @property
    def value_type(self) -> str:
        """The type, or T for an `Optional[T]`."""
        return self.type.removeprefix("Optional[")[:-1] if self.is_optional else self.type

    @property
    def is_array(self) -> bool:
        """A list counts too, and so does a random key, which frameworks pass as an array."""
        return bool(_ARRAY.match(self.value_type)) or self.is_tensor or self.is_list or self.is_key

    @property
    def is_tensor(self) -> bool:
        return bool(_TENSOR.match(self.value_type))

    @property
    def is_list(self) -> bool:
        return bool(_LIST.match(self.value_type))

    @property
    def is_key(self) -> bool:
        return self.value_type == "RandomKey"

    @property
    def is_flat(self) -> bool:
        """Whether it is an array with no shape but its length."""
        return self.value_type.startswith(("Pointer[", "Span[", "DeviceBuffer["))

    @property
    def is_buffer(self) -> bool:
        return self.value_type.startswith("DeviceBuffer[")

    @property
    def is_written(self) -> bool:
        """Whether it is a mutable array. A DeviceBuffer has no origin, so it always is."""
        return self.is_array and not self.is_key and not re.search(r"\bImm\w*Origin\b", self.type)

    @property
    def has_size(self) -> bool:
        """Whether every call gives it a length, a shape or an integer. A pointer has none."""
        sized = re.fullmatch(r"(Span|TileTensor|DeviceBuffer)\[.*|U?Int\d*", self.type)
        return bool(sized) or (self.is_tensor and not self.is_optional)

    @property
    def takes_any_strides(self) -> bool:
        match = re.search(r"Layout\[TypeList\[.*\]\(\), TypeList\[(.*)\]\(\)\]", self.type)
        return self.is_tensor or self.is_list or bool(match and "Comptime" not in match[1])

    def expanded(self, count: int) -> list["Slot"]:
        """A list of `count` tensors, as the values that it is passed as."""
        item = self.value_type.replace("TensorList[", "Tensor[", 1)
        return [Slot(self.name, "Int"), *(Slot(f"{self.name}[{i}]", item) for i in range(count))]

    def mentions(self, parameter: "Slot") -> bool:
        return parameter.name in re.findall(r"(?<![.\w])\w+", self.type)

    def holds(self, dtype: "Slot") -> bool:
        """Whether its elements have exactly the type that this parameter names."""
        return bool(
            re.search(rf"(Scalar|Tensor|TensorList|DeviceBuffer)\[{dtype.name}[\],]", self.type)
        )

    def literal(self) -> list[Any]:
        """`[default]` if the default is a literal None, Bool or number, and otherwise `[]`."""
        if self.is_array:
            return [None] if self.has_default and self.is_optional else []
        return [ast.literal_eval(match[1])] if (match := _LITERAL.fullmatch(self.default)) else []

    def default_value(self) -> list[Any]:
        """Like `literal`, but only if the literal keeps its value in every binding."""
        return [value for value in self.literal() if value is None or self._is_in_range(value)]

    @property
    def has_computed_default(self) -> bool:
        """Whether the default is known only after compiling, as for `Scalar[dtype].MAX`."""
        return self.has_default and not self.is_array and not self.default_value()

    @property
    def can_be_omitted(self) -> bool:
        return self.has_default and (self.is_optional or not self.is_array)

    def _is_in_range(self, number: float) -> bool:
        """Mojo wraps a literal that is out of its type's range, or makes it infinite."""
        if self.value_type.startswith("Scalar["):
            lowest = 0 if isinstance(number, int) else -DTYPES["int8"].highest
            return lowest <= number <= DTYPES["int8"].highest
        dtype = DTYPES.get(_DTYPE_ALIASES.get(self.value_type, self.value_type.lower()))
        return dtype is not None and dtype.lowest <= number <= dtype.highest


@dataclass(frozen=True)
class Declaration:
    """A function's signature. `obstacle`, if not empty, says why Python cannot call it.

    An op's first argument is not among its `arguments`. `runs_on` is that argument's type, Queue
    or DeviceContext, and is empty for a kernel.
    """

    name: str
    parameters: tuple[Slot, ...]
    arguments: tuple[Slot, ...]
    summary: str
    obstacle: str
    runs_on: str = ""
    returns: str = ""

    def __reduce__(self) -> Reduced:
        return reduced_fields("declaration", self)

    @property
    def is_op(self) -> bool:
        return bool(self.runs_on)

    @property
    def is_ready(self) -> bool:
        """Whether it can be built with no parameter given."""
        return not self.obstacle and all(slot.has_default for slot in self.parameters)

    def is_inferred(self, parameter: Slot) -> bool:
        """Whether a call can take this parameter from its arrays."""
        return parameter.type in ("DType", "TensorLayout") and any(
            slot.is_array and slot.mentions(parameter) for slot in self.arguments
        )

    def __str__(self) -> str:
        parameters, arguments = (
            ", ".join(f"{slot.name}: {slot.type}" for slot in slots)
            for slots in (self.parameters, self.arguments)
        )
        result = f" -> {self.returns}" if self.returns else ""
        return f"{self.name}{f'[{parameters}]' if parameters else ''}({arguments}){result}"
