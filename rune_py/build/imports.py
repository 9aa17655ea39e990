"""Finding every file that a Mojo source could import.

The answer may hold too many files, which costs a rebuild, but never too few. So it takes each
imported name from every search folder, and takes packages whole, without deciding which of
them the compiler would pick.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_NAME = r"`[^`\n]+`|\w+"
_FROM = re.compile(rf"\bfrom[\s.]+({_NAME})[^\n]*?\bimport\b")
_IMPORT = re.compile(r"(?:^|[;:])[ \t]*import\b[ \t]*(\([^)]*\)|[^\n;]*)", re.MULTILINE)
_FROM_DOTS = re.compile(r"\bfrom[ \t.]+import\b[ \t]*(\([^)]*\)|[^\n;]*)")
_MODULE_SUFFIXES = (".mojo", ".mojoc", ".mojopkg")


def read_sources(source: Path, include: Sequence[Path]) -> dict[Path, bytes]:
    """Return the content of `source` and of all that it may import, directly or not."""
    folders = [*implicit_folders(source), *include]
    contents: dict[Path, bytes] = {}
    names: set[str] = set()
    pending = [source]
    while pending:
        path = pending.pop()
        if path in contents:
            continue
        contents[path] = path.read_bytes()
        if path.suffix != ".mojo":
            continue
        for name in _imported_names(contents[path].decode(errors="replace")) - names:
            names.add(name)
            for folder in folders:
                pending.extend(_module_files(folder / name))
    return contents


def implicit_folders(source: Path) -> Iterator[Path]:
    """The source's own folder, and each one above it while they are packages."""
    for folder in source.parents:
        yield folder
        if not (folder / "__init__.mojo").exists():
            return


def _imported_names(text: str) -> set[str]:
    text = re.sub(r"\\\n", " ", text.removeprefix("\ufeff").replace("\r\n", "\n"))
    names = _FROM.findall(text)
    for listed in _IMPORT.findall(text) + _FROM_DOTS.findall(text):
        names += re.findall(_NAME, listed)
    return {name.strip("`") for name in names if len(name) < 200 and "/" not in name}


def _module_files(stem: Path) -> Iterator[Path]:
    for suffix in _MODULE_SUFFIXES:
        if (module := stem.with_name(stem.name + suffix)).is_file():
            yield module
    visited = set()
    for folder, subfolders, files in os.walk(stem, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in visited
        ]
        modules = (Path(folder, name) for name in files if name.endswith(_MODULE_SUFFIXES))
        yield from filter(Path.is_file, modules)
