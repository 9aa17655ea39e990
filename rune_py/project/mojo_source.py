"""The one decoder and scanner of Mojo source. It tokenizes comments and strings as Mojo does.

A line ends at LF, CR, a form feed or a vertical tab, and a whole file may be indented.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rune_py._errors import RuneError

# A replacement field of a t-string, which holds code.
_FIELD = r"\{(?:[^{}\n]|\{[^{}\n]*\})*\}"
_TOKEN = re.compile(
    rf"""(?=[#"'`\\\f\v])(?:
      (?P<comment> \#[^\n\f\v]* )
    | `(?P<name> [^`\n]* )`
    | (?P<triple> \"\"\" | ''' ) (?: \\. | [^\\] )*? (?P=triple)
    | (?: (?<=\b[tT]) | (?<=\b[rR][tT]) | (?<=\b[tT][rR]) ) (?P<template> ["'] )
      (?: \{{\{{ | {_FIELD} | \\. | (?!(?P=template))[^\\\n] )*+ (?P=template)
    | "(?: \\. | [^"\\\n] )*+" | '(?: \\. | [^'\\\n] )*+'
    | (?P<continuation> \\[ \t]*\n )
    | (?P<line_end> [\f\v] )
    )""",
    re.VERBOSE | re.DOTALL,
)
_DECLARATION = re.compile(r"(def|fn|struct|trait|comptime|alias|var)\s+(\w+)")
_FUNCTION = re.compile(r"(?m)^([ \t]*)(?:def|fn)\s+(\w+)(.*)")
_BODY = re.compile(r"(?m)^(([ \t]*)def\s.*)(?:\n\2[ \t].*)+")
_IMPORT = re.compile(
    r"(?m)(?:^|(?<=[;:]))([ \t]*)(?:from\b((?:[\w. \t]|`[^`\n]*`)+?))?\bimport\b([^\n;]*)"
)
_IMPORTED = re.compile(r"(\*|\w+(?:\s*\.\s*\w+)*)(?:\s+as\s+(\w+))?")
_EXPORT = re.compile(r"(?m)^@\s*export\b")
_PYTHON_EXTENSION = re.compile(r"""@export(?:\s*\(\s*["']|\s+def\s+)PyInit_(\w+)""")

# For `possible_imports`. What these match decides the source hash that tuned files store.
_NAME = r"`[^`\n]+`|\w+"
_AFTER_FROM = re.compile(rf"\bfrom[\s.]+({_NAME})[^\n]*?\bimport\b")
_AFTER_IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*import\b[ \t]*(\([^)]*\)|[^\n;]*)")
_AFTER_DOTS = re.compile(r"\bfrom[ \t.]+import\b[ \t]*(\([^)]*\)|[^\n;]*)")


@dataclass(frozen=True)
class Import:
    """`from module import name as alias`. For a plain `import`, `module` is empty."""

    module: str
    name: str
    alias: str
    is_top_level: bool

    @property
    def level(self) -> int:
        """The number of leading dots: 0 for an absolute import."""
        return len(self.module) - len(self.module.lstrip("."))


@dataclass(frozen=True)
class Block:
    """A top-level declaration. `code` has its statements, one a line, without imports."""

    keyword: str
    name: str
    code: str

    @property
    def identifiers(self) -> set[str]:
        return set(re.findall(r"\w+", self.code))


@dataclass(frozen=True)
class Function:
    """A function or a method. `signature` is the rest of the statement, after its name."""

    name: str
    signature: str
    is_top_level: bool

    @property
    def first_argument_type(self) -> str | None:
        """The type's name, without its parameters."""
        signature = _remove_nested(r"\[[^][]*\]", self.signature)
        found = re.match(r"\s*\([\w\s]+:\s*(\w+)\s*[,)]", signature)
        return found[1] if found else None

    @property
    def return_type(self) -> str:
        """The type's name, without its parameters. It is empty for a tuple in parentheses."""
        signature = _remove_nested(r"\([^()]*\)|\[[^][]*\]", self.signature).partition(":")[0]
        found = re.search(r"->\s*(\w*)", signature)
        return found[1] if found else "None"


class MojoSource:
    def __init__(self, content: bytes) -> None:
        # The compiler accepts any bytes in a comment or a string, and takes NUL for a space.
        text = content.decode("utf-8-sig", errors="replace")
        self.text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")

    @classmethod
    def read(cls, path: Path) -> "MojoSource":
        """Refuse a file whose code is not UTF-8, so that its tests or ops are not overlooked."""
        source = cls(path.read_bytes())
        if "\ufffd" in source.text and "\ufffd" in source.code:
            raise RuneError(
                f"{path} is not UTF-8 text",
                "Save it as UTF-8 with no byte order mark. Mojo does not read UTF-16.",
            )
        return source

    @cached_property
    def code(self) -> str:
        """The text without its comments, the contents of its strings, or needless backticks."""
        return _TOKEN.sub(_as_code, self.text)

    @cached_property
    def comments(self) -> list[str]:
        found = (token["comment"] for token in _TOKEN.finditer(self.text))
        return [comment[1:].strip() for comment in found if comment]

    @cached_property
    def statements(self) -> str:
        """The code with each statement on one line, and top-level statements not indented."""
        lines = list(_logical_lines(self.code))
        margin = len(lines[0]) - len(lines[0].lstrip()) if lines else 0
        return "\n".join(line[margin:] if line[:margin].isspace() else line for line in lines)

    @property
    def outline(self) -> str:
        """Stays the same through an edit that changes only comments, or code inside functions."""
        if "builtin" in self.text:
            # The compiler may run such a function while it parses a signature.
            return self.text
        signatures = _BODY.sub(r"\1", self.statements)
        texts = (t[0] for t in _TOKEN.finditer(self.text) if not t["comment"])
        return "\0".join([signatures, *texts])

    @cached_property
    def imports(self) -> list[Import]:
        """Every imported name, including those imported inside functions."""
        imports = []
        for line in (line for line in self.statements.split("\n") if "import" in line):
            is_top_level = not re.match(r"\s|def\b", line)
            for _, module, listed in _IMPORT.findall(line):
                for dotted, alias in _IMPORTED.findall(listed):
                    name = "".join(dotted.split())
                    imports.append(
                        Import("".join(module.split()), name, alias or name, is_top_level)
                    )
        return imports

    @property
    def has_relative_import(self) -> bool:
        return any(each.level for each in self.imports)

    @property
    def possible_imports(self) -> set[str]:
        """A superset of the modules that it imports, found without splitting it into statements.

        It also has the names that comments and strings appear to import. Dropping those would
        change the source hash, and so invalidate the tuned files that users have committed.
        """
        # Every build scans every import, and most of a file lies after its last `import`.
        end = self.text.find("\ndef ", self.text.rfind("import"))
        head = self.text if end < 0 else self.text[:end]
        text = _TOKEN.sub(_as_code, head) + "\n;\n" + head.replace("\\\n", " ")
        names = _AFTER_FROM.findall(text)
        for listed in _AFTER_IMPORT.findall(text) + _AFTER_DOTS.findall(text):
            names += re.findall(_NAME, listed)
        return {name.strip("`") for name in names}

    @cached_property
    def _without_imports(self) -> str:
        return _IMPORT.sub(r"\1pass", self.statements)

    @property
    def identifiers(self) -> set[str]:
        """Every name that its code uses outside import statements."""
        return set(re.findall(r"\w+", self._without_imports))

    @cached_property
    def blocks(self) -> list[Block]:
        pieces = re.split(r"\n(?=\S)", self._without_imports)
        return [Block(m[1], m[2], piece) for piece in pieces if (m := _DECLARATION.match(piece))]

    @cached_property
    def functions(self) -> list[Function]:
        """Every function, including methods and nested functions."""
        found = _FUNCTION.findall(self.statements)
        return [Function(name, signature, not indent) for indent, name, signature in found]

    @property
    def top_level_functions(self) -> list[Function]:
        return [function for function in self.functions if function.is_top_level]

    @property
    def has_exports(self) -> bool:
        return bool(_EXPORT.search(self.statements))

    @property
    def extension_name(self) -> str | None:
        """The name under which Python would import it, if it exports a `PyInit_NAME`."""
        uncommented = _TOKEN.sub(lambda token: "" if token["comment"] else token[0], self.text)
        found = _PYTHON_EXTENSION.search(uncommented)
        return found[1] if found and self.has_exports else None

    def defines(self, name: str) -> bool:
        """Whether the module has that name, by a declaration or by an import."""
        return name in self.text and (
            any(block.name == name for block in self.blocks)
            or any(each.module and each.alias == name for each in self.imports)
        )


def _remove_nested(brackets: str, text: str) -> str:
    """`brackets` matches an innermost pair of brackets, with its contents."""
    while re.search(brackets, text):
        text = re.sub(brackets, "", text)
    return text


def _as_code(token: re.Match[str]) -> str:
    if token["comment"]:
        return ""
    if token["name"] is not None:
        return token["name"] if token["name"].isidentifier() else token[0]
    if token["template"]:
        fields = re.findall(_FIELD, token[0].replace("{{", ""))
        return '""' + "".join(_TOKEN.sub(_as_code, field) for field in fields)
    return "\n" if token["line_end"] else " " if token["continuation"] else '""'


def _logical_lines(code: str) -> Iterator[str]:
    """Join the lines inside brackets. An unclosed bracket does not hide later functions."""
    parts: list[str] = []
    depth = 0
    for line in filter(str.strip, code.split("\n")):
        if parts and (depth <= 0 or re.match(r"def[ \t]+\w", line)):
            yield " ".join(parts)
            parts, depth = [], 0
        parts.append(line)
        bare = re.sub(r"`[^`]*`", "", line)
        depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
    if parts:
        yield " ".join(parts)
