"""Rune's cache and data folders, size limits from the environment, and path normalisation."""

import os
import re
import tempfile
from pathlib import Path

import platformdirs

from rune_py._errors import RuneError

_PACKAGE = Path(__file__).resolve().parents[1]
_INSTALLED = _PACKAGE / "_mojo"
_SYSTEM_TEMPORARY_DIRS = (Path("/tmp"), Path("/var/tmp"))


def cache_dir() -> Path:
    """The folder for toolchains and cached builds."""
    named = os.environ.get("RUNE_CACHE_DIR")
    return Path(named).absolute() if named else platformdirs.user_cache_path("rune")


def temporary_dir() -> Path:
    """The folder for temporary files: TMPDIR, unless building or running there would fail.

    LLVM replaces each `%` in the path of a temporary file, and a `:` splits a search path.
    """
    default = Path(tempfile.gettempdir())
    for candidate in (default, *_SYSTEM_TEMPORARY_DIRS, cache_dir() / "tmp"):
        folder = Path(os.path.realpath(candidate))
        if not re.search("[%:\n]", str(folder)) and make_writable(folder) and not is_noexec(folder):
            return folder
    return default.resolve()


def make_writable(folder: Path) -> bool:
    """Create `folder` if need be, and return whether this user can create files in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def is_noexec(path: Path) -> bool:
    try:
        return bool(os.statvfs(path).f_flag & os.ST_NOEXEC)
    except OSError:
        return False


def megabytes_setting(name: str, default: int) -> int:
    """Read a size from the environment variable `name`, and return it in bytes."""
    text = os.environ.get(name) or str(default)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        raise RuneError(f"{name} must be a number of megabytes, not {text!r}")
    return int(float(text) * 1e6)


def mojo_include_dir() -> Path:
    """The folder that holds the Mojo package `rune`: the checkout, a wheel's, or `rune-mojo`'s."""
    if not _INSTALLED.is_dir():
        return _PACKAGE.parent
    return _INSTALLED if (_INSTALLED / "rune").is_dir() else _PACKAGE.parents[3] / "share/rune"


def license_file() -> Path:
    return (_INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent) / "LICENSE"


def absolute(path: Path) -> Path:
    """Make `path` absolute and remove `..`, resolving only the symlinks before the last `..`."""
    path = path.absolute()
    if ".." not in path.parts:
        return path
    after = path.parts[::-1].index("..")
    return Path(
        os.path.realpath(path.parents[after - 1] if after else path),
        *path.parts[len(path.parts) - after :],
    )
