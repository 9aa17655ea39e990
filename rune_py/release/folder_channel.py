"""A conda channel in a folder."""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rune_py import _files, _process
from rune_py._errors import RuneError
from rune_py.release.contents import TOOLS_HINT, Contents, read_package, require_same

_INDEX = "repodata.json"
# Clients prefer these forms of the index where they exist, so none may be left out of date.
_OTHER_FORMS = {
    "repodata.json.zst": "--zst",
    "repodata.json.bz2": "--bz2",
    "repodata_shards.msgpack.zst": "--write-shards",
    "current_repodata.json": "--current-repodata",
}


@dataclass(frozen=True)
class FolderChannel:
    folder: Path

    def __str__(self) -> str:
        return f"the folder {self.folder}"

    @property
    def _noarch(self) -> Path:
        return self.folder / "noarch"

    def has(self, package: Path, contents: Contents) -> bool:
        """Say whether this version is published already. Raise if it is, with other content."""
        if self.folder.exists() and not self.folder.is_dir():
            raise RuneError(f"{self.folder} is a file, and a channel is a folder")
        stored = self._stored(contents)
        return stored is not None and stored.name in self._indexed()

    def add(self, package: Path, contents: Contents) -> bool:
        """Publish it, and return False if another publisher had just done so."""
        with _files.locked(self.folder / ".rune-publish.lock", f"another publish to {self.folder}"):
            for abandoned in self._noarch.glob(f".*{_files.PARTIAL_SUFFIX}"):
                abandoned.unlink()
            stored = self._stored(contents)
            if stored and stored.name in self._indexed():
                return False
            # The package comes first, so the index never names a file that is not there.
            if stored is None:
                _files.copy_file(package, self._noarch / package.name)
            self._reindex()
        return True

    def _stored(self, contents: Contents) -> Path | None:
        for path in self._noarch.glob("*.conda"):
            if path.name.rsplit("-", 2)[:2] == [contents.name, contents.version]:
                require_same(contents, read_package(path), self)
                return path
        return None

    def _indexed(self) -> set[str]:
        try:
            return set(json.loads((self._noarch / _INDEX).read_bytes())["packages.conda"])
        except (FileNotFoundError, KeyError, ValueError):
            return set()

    def _reindex(self) -> None:
        """Index links to the packages elsewhere, then bring the index in by renames."""
        flags = [flag for name, flag in _OTHER_FORMS.items() if (self._noarch / name).exists()]
        with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
            staged = Path(scratch, "noarch")
            staged.mkdir()
            for package in (*self._noarch.glob("*.conda"), *self._noarch.glob("*.tar.bz2")):
                (staged / package.name).symlink_to(package.absolute())
            command = [sys.executable, "-m", "conda_index", scratch, "--threads=1", *flags]
            _process.run(command).require(f"cannot index {self.folder}", TOOLS_HINT)
            made = [path for path in staged.iterdir() if path.is_file() and not path.is_symlink()]
            # Shards precede their own index, and the file that `has` trusts comes last.
            for path in sorted(made, key=lambda p: (p.name == _INDEX, p.name in _OTHER_FORMS)):
                _files.copy_file(path, self._noarch / path.name)
