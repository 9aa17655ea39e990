"""The kernels that a Mojo file declares, as `mojo doc` reports them."""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Slot:
    """A parameter or an argument. `type` is the compiler's spelling of it."""

    name: str
    type: str
    has_default: bool = False

    def mentions(self, parameter: "Slot") -> bool:
        return parameter.name in re.findall(r"(?<![.\w])\w+", self.type)


@dataclass(frozen=True)
class Declaration:
    """`obstacle` says why the function cannot be a kernel, if that shows in its declaration."""

    name: str
    parameters: tuple[Slot, ...]
    arguments: tuple[Slot, ...]
    summary: str
    obstacle: str

    @property
    def is_ready(self) -> bool:
        """Whether it can be built as a kernel with no parameter given."""
        return not self.obstacle and all(slot.has_default for slot in self.parameters)

    def __str__(self) -> str:
        parameters, arguments = (
            ", ".join(f"{slot.name}: {slot.type}" for slot in slots)
            for slots in (self.parameters, self.arguments)
        )
        return f"{self.name}{f'[{parameters}]' if parameters else ''}({arguments})"


def read_declarations(documentation: dict[str, Any]) -> dict[str, Declaration]:
    functions = documentation["decl"]["functions"]
    named = (f for f in functions if f["name"].isidentifier() and f["name"] != "main")
    return {function["name"]: _declaration(function) for function in named}


def _declaration(function: dict[str, Any]) -> Declaration:
    first = function["overloads"][0]
    if len(function["overloads"]) > 1:
        obstacle = "it is overloaded"
    elif first.get("raises"):
        obstacle = "it raises"
    elif first.get("returns"):
        obstacle = f"it returns {first['returns']['type']}"
    elif other := next((a for a in first["args"] if a["convention"] != "imm"), None):
        obstacle = f"its argument {other['name']!r} is `{other['convention']}`"
    else:
        obstacle = ""
    parameters, arguments = (
        tuple(Slot(slot["name"], slot["type"], "default" in slot) for slot in first[key])
        for key in ("parameters", "args")
    )
    return Declaration(function["name"], parameters, arguments, first["summary"], obstacle)
