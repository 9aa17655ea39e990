"""The kernels and ops that a Mojo file declares, as `mojo doc` reports them."""

import re
from dataclasses import replace
from typing import Any

from rune_py.calling import Declaration, Slot

_RUNS_ON = {"Queue": "Queue", "DeviceContextBase": "DeviceContext"}
# Mojo's keywords that are not also Python's.
_MOJO_KEYWORDS = ("alias", "comptime", "fn", "ref", "struct", "trait", "var")
_NUMBER = re.compile(r"Bool|Byte|U?Int\d*|B?Float\w+|Scalar\[.*\]")


def read_declarations(documentation: dict[str, Any]) -> dict[str, Declaration]:
    functions = documentation["decl"]["functions"]
    named = (f for f in functions if f["name"].isidentifier() and f["name"] != "main")
    return {function["name"]: _declaration(function) for function in named}


def _declaration(function: dict[str, Any]) -> Declaration:
    # If any overload is an op, the name must count as one, so that no wheel drops it silently.
    ops = (o for o in function["overloads"] if o["args"] and o["args"][0]["type"] in _RUNS_ON)
    first = next(ops, function["overloads"][0])
    parameters, arguments = (tuple(map(_slot, first[key])) for key in ("parameters", "args"))
    runs_on = _RUNS_ON.get(arguments[0].type, "") if arguments else ""
    returns = (first.get("returns") or {}).get("type", "")
    arguments = arguments[1:] if runs_on else arguments
    found = Declaration(
        function["name"], parameters, arguments, first["summary"], "", runs_on, returns
    )
    return replace(found, obstacle=_obstacle(found, function["overloads"]))


def _slot(listed: dict[str, Any]) -> Slot:
    default, is_keyword = listed.get("default", ""), listed["passingKind"] == "kw"
    return Slot(listed["name"], listed["type"], "default" in listed, default, is_keyword)


def _obstacle(found: Declaration, overloads: list[dict[str, Any]]) -> str:
    if len(overloads) > 1:
        return "it is overloaded"
    if overloads[0].get("raises") and not found.is_op:
        return "it raises, and its first argument is not a Queue"
    if found.returns and not (found.is_op and _NUMBER.fullmatch(found.returns)):
        return f"it returns {found.returns}"
    if other := next((a for a in overloads[0]["args"] if a["convention"] != "imm"), None):
        return f"its argument {other['name']!r} is `{other['convention']}`"
    for slot in found.arguments:
        if slot.name.startswith("*"):
            return f"its argument {slot.name!r} is variadic"
        # A function type cannot spell such a name, so the wrapper could not get the argument types.
        if slot.keyword_only and (slot.name != slot.python_name or slot.name in _MOJO_KEYWORDS):
            return f"its argument `{slot.name}` is keyword-only, so its name must need no backticks"
        has_origin = "Origin" in slot.type or any(
            "Origin" in parameter.type and slot.mentions(parameter)
            for parameter in found.parameters
        )
        if re.search(rf"\b{re.escape(slot.name)}\.\w", slot.type) or (
            slot.is_array and not (slot.is_buffer or slot.is_key or has_origin)
        ):
            return (
                f"the type of its argument {slot.name!r} is not complete. Give it an origin such "
                "as MutAnyOrigin, and name any other part as a parameter"
            )
    return ""
