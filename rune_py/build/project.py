"""The programs of a project: the Mojo files under a folder that define `main`."""

import os
import re
from pathlib import Path

_MAIN = re.compile(rb"^(?:\xef\xbb\xbf)?(?:def|fn)[ \t]+main[ \t]*\(", re.MULTILINE)
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def find_programs(folder: Path) -> list[Path]:
    """List the programs under `folder`, leaving out hidden folders and Python environments."""
    programs: list[Path] = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if _belongs(Path(parent, name))]
        sources = (Path(parent, name) for name in files if re.fullmatch(r"[^.].*\.mojo", name))
        programs += filter(is_program, sources)
    return sorted(programs)


def is_program(source: Path) -> bool:
    return source.is_file() and bool(_MAIN.search(source.read_bytes()))


def _belongs(folder: Path) -> bool:
    is_environment = any(os.path.lexists(folder / marker) for marker in _ENVIRONMENT_MARKERS)
    return not folder.name.startswith(".") and not is_environment
