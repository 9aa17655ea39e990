"""The common mistakes, in plain words. tests/python/test_hints.py provokes each of them."""

import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py._paths import mojo_include_dir
from rune_py.toolchain.diagnostics import Diagnostic

_MOST_EXPLAINED = 2


@dataclass(frozen=True)
class Hint:
    """`sign` is searched for in an error and its notes, and `line` in the line that it is about.

    `cause` and `fix` may use the groups of `sign`.
    """

    sign: str
    cause: str
    fix: str
    line: str = ""


HINTS = (
    Hint(r"constraint failed: (launch: .*?\.)(?: (.*))?$", r"\1", r"\2"),
    Hint(
        r"Int and UInt do not conform to DevicePassable",
        "a kernel cannot take an Int or a UInt, whose width depends on the device",
        "Declare the argument as Int32 or Int64, and pass it as Int32(n). A bare literal is an Int,"
        " and so may be a variable that a closure captures.",
    ),
    Hint(
        r"constraint failed: (argument #\d+ of type .*)",
        r"\1 (arguments count from 0)",
        "Pass the type that the kernel declares: a launch converts nothing.",
    ),
    Hint(
        r"with type '(\w+).*' does not conform to trait 'DevicePassable'",
        r"a kernel cannot take a \1",
        "Pass a DeviceBuffer, a TileTensor or a fixed-width number. For a Bool, use a UInt8.",
    ),
    Hint(
        r"cannot be converted from 'def (\w+)\[.*' to 'def\(\*args",
        r"the kernel \1 has parameters, and a launch does not infer them",
        r"Bind them where it is launched, as in \1[type_of(layout)] or \1[tensor.LayoutType].",
    ),
    Hint(
        r"cannot be converted from '(?:Array|Span|List)\[(Float64|Int), .*'"
        r" to '(?:Span|List)\[(?!\1,)(\w+)",
        r"this list holds \1, as a literal with no declared type does, where \2 is needed",
        r"Declare its type: var values: List[\2] = [...]",
    ),
    Hint(
        r"Could not infer capture convention of the captured value (\w+)",
        r"this nested function uses \1, and has no capture list",
        r"Add one before the colon, after any `raises`: {imm} to read outer variables, or"
        r" {mut \1} to change this one.",
    ),
    Hint(
        r"aliasing values passed mutably to 'args' argument and passed mutably to 'args'",
        "one mutable tensor is passed twice",
        "If that is meant, pass tensor.as_unsafe_any_origin() in both places.",
    ),
    Hint(
        r"unable to locate module 'gpu'",
        "`gpu` and `std.gpu` are gone from Mojo",
        "Import from rune.gpu: from rune.gpu import DeviceContext, thread_idx",
        line=r"\b(from|import) +(std\.)?gpu\b",
    ),
    Hint(
        r"'fn' has been removed",
        "`fn` is gone from Mojo",
        "Write `def`. It cannot raise unless it says `raises`.",
    ),
    Hint(
        r"unexpected character",
        "this file starts with a byte order mark (BOM), which Mojo does not accept",
        "Save it as plain UTF-8: not as UTF-8 with BOM, and not as UTF-16.",
        line="^(\ufeff|\ufffd\ufffd)",
    ),
    Hint(r"", "`alias` is gone from Mojo", "Write `comptime`.", line=r"^\s*alias\s+\w"),
)


def explain(diagnostics: Sequence[Diagnostic]) -> str | None:
    """Describe the errors in short, or return None unless there is a hint for the first.

    An error with no hint is shown whole.
    """
    errors = {(d.file, d.line): d for d in reversed(diagnostics) if d.kind == "error" and d.file}
    ordered = list(reversed(errors.values()))
    explained = [_explain(error) for error in ordered]
    if not explained or explained[0] is None:
        return None
    known = list(dict.fromkeys(filter(None, explained)))
    unknown = [str(error) for error, text in zip(ordered, explained, strict=True) if text is None]
    more = len(known) - _MOST_EXPLAINED
    rest = f"{more} more like these. " if more > 0 else ""
    return "\n".join(
        [*known[:_MOST_EXPLAINED], *unknown, f"{rest}--verbose shows the compiler's own text."]
    )


def _explain(error: Diagnostic) -> str | None:
    messages = [error, *error.notes]
    # An instantiation fails at `main`, and its notes lead from there to the call at fault.
    trail = messages if "instantiation failed" in error.message else [error]
    place = next(filter(_is_users, reversed(trail)), error)
    for hint in HINTS:
        found = next(filter(None, (re.search(hint.sign, m.message) for m in messages)), None)
        if found and re.search(hint.line, place.text):
            head = replace(place, file=_short(place.file)).place + found.expand(hint.cause)
            fix = textwrap.wrap(
                found.expand(hint.fix), 96, initial_indent="fix: ", subsequent_indent="     "
            )
            return "\n".join([head, *place.excerpt, *fix])
    return None


def _is_users(diagnostic: Diagnostic) -> bool:
    return (
        bool(diagnostic.text)
        and not Path(diagnostic.file).is_relative_to(mojo_include_dir() / "rune")
        and "synthetic signature" not in diagnostic.text
    )


def _short(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
