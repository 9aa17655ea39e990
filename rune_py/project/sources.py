"""The Mojo files under a folder, and what each is: a program, a Python extension or neither."""

import codecs
import os
import re
from pathlib import Path

from rune_py._errors import RuneError

_MAIN = re.compile(r"^(?:def|fn)[ \t]+main[ \t]*\(", re.MULTILINE)
_EXTENSION = re.compile(r"""^@export(?:\(\s*["']|\s+def[ \t]+)PyInit_(\w+)""", re.MULTILINE)
# Those of a virtual environment, a conda environment and Rune's copy of a toolchain.
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta", "INSTALLED-BY-RUNE")


def find_sources(folder: Path) -> list[Path]:
    return find_files(folder, ".mojo")


def find_files(folder: Path, suffix: str) -> list[Path]:
    """List such files under `folder`, leaving out hidden ones and Python environments."""
    found: list[Path] = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if _is_project_folder(Path(parent, name))]
        found += (Path(parent, name) for name in files if name[0] != "." and name.endswith(suffix))
    return sorted(filter(Path.is_file, found))


def find_programs(folder: Path) -> list[Path]:
    return list(filter(is_program, find_sources(folder)))


def is_program(source: Path) -> bool:
    return source.is_file() and bool(_MAIN.search(source_text(source)))


def has_exports(source: Path) -> bool:
    return bool(re.search(r"(?m)^@export\b", source_text(source)))


def extension_name(source: Path) -> str | None:
    """The name under which Python would import it, if it exports a `PyInit_NAME`."""
    found = _EXTENSION.search(source_text(source))
    return found[1] if found else None


def require_source(source: Path) -> Path:
    if not source.is_file():
        raise RuneError(f"{source} {'is not a file' if source.exists() else 'does not exist'}")
    if source.suffix != ".mojo":
        raise RuneError(f"{source} is not a Mojo source file", "Its name must end in .mojo.")
    return absolute(source)


def absolute(path: Path) -> Path:
    """Also remove `..`, so that the path's parents are the folders above it. Other links stay."""
    path = path.absolute()
    if ".." not in path.parts:
        return path
    after = path.parts[::-1].index("..")
    return Path(
        os.path.realpath(path.parents[after - 1] if after else path),
        *path.parts[len(path.parts) - after :],
    )


def source_text(source: Path) -> str:
    """Read a source in whatever encoding, so that one which Mojo refuses is not overlooked."""
    content = source.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / marker) for marker in _ENVIRONMENT_MARKERS)


def _is_project_folder(folder: Path) -> bool:
    return not folder.name.startswith(".") and not is_environment(folder)
