"""Mojo functions as their source declares them."""

import ast
import re
from dataclasses import dataclass
from typing import Any

_ARRAY = re.compile(r"(Pointer|Span|TileTensor|DeviceBuffer)\[")
_LITERAL = re.compile(r"(?:[\w.\[\]]+\()*(None|True|False|-?[0-9][0-9.eE+-]*)\)*")


@dataclass(frozen=True)
class Slot:
    """A parameter or an argument. `type` and `default` are in the compiler's spelling, which has
    no aliases.
    """

    name: str
    type: str
    has_default: bool = False
    default: str = ""
    keyword_only: bool = False

    @property
    def is_optional(self) -> bool:
        return self.type.startswith("Optional[")

    @property
    def held_type(self) -> str:
        return self.type.removeprefix("Optional[")[:-1] if self.is_optional else self.type

    @property
    def is_array(self) -> bool:
        return bool(_ARRAY.match(self.held_type))

    @property
    def is_flat(self) -> bool:
        """Whether it is an array with no shape but its length."""
        return self.is_array and not self.held_type.startswith("TileTensor[")

    @property
    def is_buffer(self) -> bool:
        return self.held_type.startswith("DeviceBuffer[")

    @property
    def is_written(self) -> bool:
        """A DeviceBuffer has no origin that could say otherwise."""
        return self.is_array and not re.search(r"\bImm\w*Origin\b", self.type)

    @property
    def has_size(self) -> bool:
        """Whether every call gives it a length, a shape or an integer. A pointer has none."""
        return bool(re.fullmatch(r"(Span|TileTensor|DeviceBuffer)\[.*|U?Int\d*", self.type))

    @property
    def takes_any_strides(self) -> bool:
        found = re.search(r"Layout\[TypeList\[.*\]\(\), TypeList\[(.*)\]\(\)\]", self.type)
        return bool(found and "Comptime" not in found[1])

    def mentions(self, parameter: "Slot") -> bool:
        return parameter.name in re.findall(r"(?<![.\w])\w+", self.type)

    def holds(self, dtype: "Slot") -> bool:
        """Whether its elements have exactly the type that this parameter names."""
        return bool(re.search(rf"(Scalar|TileTensor|DeviceBuffer)\[{dtype.name}[\],]", self.type))

    def default_value(self) -> list[Any]:
        """Its default, in a list that is empty unless that is None, a Bool or a number."""
        found = _LITERAL.fullmatch(self.default)
        is_plain = found and re.match(r"[^(]*$|(Optional|Bool|U?Int|B?Float|Scalar)", self.default)
        return [ast.literal_eval(found[1])] if found and is_plain else []


@dataclass(frozen=True)
class Declaration:
    """`obstacle` says why Python cannot call the function, if that shows in its declaration.

    An op's first argument is not among its `arguments`. `runs_on` is the type of that one, Queue or
    DeviceContext, and is empty for a kernel.
    """

    name: str
    parameters: tuple[Slot, ...]
    arguments: tuple[Slot, ...]
    summary: str
    obstacle: str
    runs_on: str = ""
    returns: str = ""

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
