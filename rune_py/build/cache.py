"""The build cache: one file an entry, named by its key.

An entry appears by a rename and is read through an open file, so builds, evictions and
`clear_cache` need no lock between them.
"""

import contextlib
import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._paths import cache_dir

_DEFAULT_LIMIT_MB = 1024
_ENTRY_NAME = re.compile(rf"[0-9a-f]{{64}}|\.[0-9a-f]{{64}}\.\w+{_files.PARTIAL_SUFFIX}")


@dataclass(frozen=True)
class CacheUsage:
    folder: Path
    entries: int
    size_bytes: int
    limit_bytes: int


def cache_usage() -> CacheUsage:
    entries = _entries()
    return CacheUsage(_folder(), len(entries), sum(s.st_size for s in entries.values()), _limit())


def clear_cache() -> CacheUsage:
    """Delete every cached build, and return what there was. Toolchains stay."""
    usage = cache_usage()
    _shrink(0)
    return usage


def fetch(key: str, output: Path) -> str | None:
    """Copy an entry to `output` and return its compiler warnings, or None if there is none."""
    try:
        entry = (_folder() / key).open("rb")
    except FileNotFoundError:
        return None
    with entry:
        try:
            header = json.loads(entry.readline())
        except ValueError:
            return None
        if os.fstat(entry.fileno()).st_size != entry.tell() + header["size"]:
            return None
        with _files.replacing_file(output, executable=True) as file:
            shutil.copyfileobj(entry, file)
        with contextlib.suppress(OSError):
            os.utime(entry.fileno())
    return str(header["warnings"])


def store(key: str, built: Path, warnings: str) -> None:
    """Add an entry, then drop the least recently used ones that exceed the limit."""
    limit = _limit()
    header = json.dumps({"size": built.stat().st_size, "warnings": warnings}) + "\n"
    # Another process may clear the cache while this entry is still being written.
    with contextlib.suppress(FileNotFoundError), _files.replacing_file(_folder() / key) as entry:
        entry.write(header.encode() + built.read_bytes())
    _shrink(limit)


def _folder() -> Path:
    return cache_dir() / "builds"


def _limit() -> int:
    text = os.environ.get("RUNE_CACHE_LIMIT_MB") or str(_DEFAULT_LIMIT_MB)
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        raise RuneError(f"RUNE_CACHE_LIMIT_MB must be a number of megabytes, not {text!r}")
    return int(float(text) * 1e6)


def _entries() -> dict[Path, os.stat_result]:
    entries = {}
    for path in _folder().glob("*"):
        if _ENTRY_NAME.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):
                entries[path] = path.stat()
    return entries


def _shrink(limit: int) -> None:
    kept = 0
    for path, stat in sorted(_entries().items(), key=lambda entry: -entry[1].st_mtime_ns):
        kept += stat.st_size
        if kept > limit or limit == 0:
            path.unlink(missing_ok=True)
