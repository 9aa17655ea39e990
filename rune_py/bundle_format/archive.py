"""Bundles as .tar.gz files, with the same bytes for the same content."""

import gzip
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError

_SUFFIXES = (".tar.gz", ".tgz")
# 2020-01-01. Some tar programs warn about a time of zero.
_TIMESTAMP = 1577836800


def is_archive(path: Path) -> bool:
    return path.name.endswith(_SUFFIXES)


def write_archive(folder: Path, path: Path) -> None:
    """Archive `folder` under the archive's own name, less its suffix."""
    top = next(path.name.removesuffix(s) for s in _SUFFIXES if path.name.endswith(s))
    with (
        _files.replacing_file(path) as file,
        gzip.GzipFile(filename="", fileobj=file, mode="wb", mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        archive.add(folder, top or "bundle", filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = _TIMESTAMP
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield the bundle at `path` as a folder: itself, or a temporary copy of an archive's."""
    if path.is_dir() or not is_archive(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
        try:
            with tarfile.open(path) as archive:
                archive.extractall(scratch, filter="data")
        except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
            raise RuneError(f"cannot unpack {path}: {error}") from error
        tops = list(Path(scratch).iterdir())
        yield tops[0] if len(tops) == 1 else Path(scratch)
