"""manifest.json: what a bundle holds, and the hash of every file in it."""

from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from rune_py import _files
from rune_py._errors import RuneError

MANIFEST_NAME = "manifest.json"
_FORMAT = "rune-bundle"
_SCHEMA = 1


@dataclass(frozen=True)
class Build:
    """One binary. `target` names the cards that run it, and is None if it has no kernel."""

    path: str
    target: str | None
    kernels: int


@dataclass(frozen=True)
class Entry:
    """A program or library that the user bundled. `path` is the file to run or load."""

    name: str
    kind: Literal["program", "library"]
    path: str
    builds: tuple[Build, ...]


@dataclass(frozen=True)
class Manifest:
    """Paths are relative to the bundle. `toolchain` maps `mojo` and `max_core` to versions."""

    rune_version: str
    toolchain: dict[str, str | None]
    entries: tuple[Entry, ...]
    files: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        return {"schema": _SCHEMA, "format": _FORMAT, **asdict(self)}


def is_bundle(folder: Path) -> bool:
    path = folder / MANIFEST_NAME
    return path.is_file() and f'"{_FORMAT}"'.encode() in path.read_bytes()


def bundled_program(path: Path) -> Path | None:
    """Recognise a bundle's bin/NAME, or a link to it. It may be only a launcher."""
    real = path.resolve()
    is_entry = real.is_file() and real.parent.name == "bin" and is_bundle(real.parents[1])
    return real if is_entry else None


def read_manifest(bundle: Path) -> Manifest:
    path = Path(bundle, MANIFEST_NAME)
    if not is_bundle(Path(bundle)):
        raise RuneError(f"{bundle} is not a bundle: it has no {MANIFEST_NAME} that Rune wrote")
    data = _files.read_versioned_json(path, _SCHEMA)
    try:
        entries = tuple(_entry(entry) for entry in data["entries"])
        manifest = Manifest(data["rune_version"], data["toolchain"], entries, dict(data["files"]))
        for name in manifest.files:
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise ValueError(f"{name} is outside the bundle")
        for entry in entries:
            for name in (entry.path, *(build.path for build in entry.builds)):
                if name not in manifest.files:
                    raise ValueError(f"{name} has no hash")
    except (KeyError, TypeError, ValueError) as error:
        raise RuneError(f"{path} is damaged: {error}", "Copy or make the bundle again.") from error
    return manifest


def _entry(data: dict[str, Any]) -> Entry:
    builds = tuple(Build(b["path"], b["target"], b["kernels"]) for b in data["builds"])
    return Entry(data["name"], data["kind"], data["path"], builds)


def list_files(folder: Path) -> list[str]:
    """List all under `folder` but the manifest and the folders themselves."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted({str(path.relative_to(folder)) for path in paths} - {MANIFEST_NAME})
