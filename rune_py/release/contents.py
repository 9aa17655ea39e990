"""Reading a release's conda packages, and checking them before they are published."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from rune_py._errors import CheckError, RuneError
from rune_py._util import fs, subprocesses
from rune_py.binary import is_elf

NAME = "rune-gpu"
SOURCE_NAME = "rune-mojo"
TOOLS_HINT = "Run this through `./pixiw run`, or install conda-build, conda-index and pixi."
RAISE_VERSION_HINT = (
    "A published version is never replaced. Raise __version__ in rune_py/__init__.py."
)

_MAX_PACKAGE_BYTES = 500_000
_SHARED_SOURCE = "share/rune/rune/"
_LICENSES = ("info/licenses/LICENSE", "info/licenses/NOTICE")
_REQUIRED_FILES = {
    NAME: ("site-packages/rune_py/cli/entry.py", *_LICENSES),
    SOURCE_NAME: (f"{_SHARED_SOURCE}gpu/__init__.mojo", *_LICENSES),
}
_CONSTRAINT = "if installed, "
_COMPILED = re.compile(r"\.(so(\.[\d.]+)?|mojoc|mojopkg|whl)$")
# Build metadata, which differs between two builds of the same source.
_BUILD_METADATA = re.compile(
    r"info/(?!licenses/|link\.json).*|.*\.dist-info/(INSTALLER|RECORD|REQUESTED|WHEEL|direct_url\.json)"
)


@dataclass(frozen=True)
class Contents:
    """A package without its build metadata, so that two builds of one source compare equal."""

    name: str
    version: str
    build: str
    subdir: str
    requirements: tuple[str, ...]
    hashes: dict[str, str]
    binaries: tuple[str, ...]

    def differences(self, other: "Contents") -> list[str]:
        names = self.hashes.keys() | other.hashes.keys()
        files = sorted(name for name in names if self.hashes.get(name) != other.hashes.get(name))
        return files + ([] if self.requirements == other.requirements else ["its requirements"])

    def has_folder(self, folder: str) -> bool:
        return any(name.startswith(folder) for name in self.hashes)


def read_package(path: Path) -> Contents:
    if not path.is_file():
        raise RuneError(f"{path} does not exist")
    cph = subprocesses.require_tool("cph", TOOLS_HINT)
    with fs.scratch_folder() as scratch:
        if not subprocesses.run([cph, "extract", path.absolute(), "--dest", scratch]).ok:
            raise RuneError(f"{path} is truncated or damaged", "Make it again.")
        return read_unpacked(scratch)


def read_unpacked(folder: Path) -> Contents:
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    try:
        index = json.loads(files["info/index.json"].read_bytes())
        identity = [str(index[key]) for key in ("name", "version", "build", "subdir")]
    except (KeyError, ValueError) as error:
        raise RuneError(f"the package's info/index.json is missing or damaged: {error}") from error
    constraints = [_CONSTRAINT + spec for spec in index.get("constrains", [])]
    name, version, build, subdir = identity
    return Contents(
        name,
        version,
        build,
        subdir,
        requirements=tuple(sorted([*index.get("depends", []), *constraints])),
        hashes={n: fs.sha256(p) for n, p in files.items() if not _BUILD_METADATA.fullmatch(n)},
        binaries=tuple(sorted(n for n, p in files.items() if _COMPILED.search(n) or is_elf(p))),
    )


def read_release(package: Path) -> dict[Path, Contents]:
    """Check rune-gpu and the rune-mojo beside it. Return them in the order of publishing."""
    contents = _read_publishable(package, NAME)
    needs = [spec for spec in contents.requirements if spec.split()[0] == SOURCE_NAME]
    if not needs and contents.has_folder(_SHARED_SOURCE):
        return {package: contents}  # In 0.1.0, rune-gpu is the whole release.
    # conda-build writes `==1.0` as `1.0`, which is as exact.
    if [spec.replace("==", "") for spec in needs] != [f"{SOURCE_NAME} {contents.version}"]:
        _refuse(package, [f"it must depend on {SOURCE_NAME} =={contents.version}"])

    source = package.with_name(f"{SOURCE_NAME}-{contents.version}-0.conda")
    if not source.exists():
        raise RuneError(
            f"{source} does not exist, and {package.name} depends on it",
            "`rune-py package` makes both. Keep them in one folder.",
        )
    source_contents = _read_publishable(source, SOURCE_NAME)
    if problems := _source_problems(source_contents, contents):
        _refuse(source, problems)
    return {source: source_contents, package: contents}


def require_same(local: Contents, published: Contents, channel: object) -> None:
    if differences := local.differences(published):
        raise CheckError(
            f"{channel} already has {published.name} {published.version}, with different content: "
            + ", ".join(differences[:5]),
            RAISE_VERSION_HINT,
        )


def _read_publishable(path: Path, name: str) -> Contents:
    if path.suffix != ".conda":
        raise RuneError(f"{path} is not a .conda package", "Make one with `rune-py package`.")
    contents = read_package(path)
    if (contents.name, contents.subdir) != (name, "noarch"):
        raise CheckError(
            f"{path} is {contents.name} for {contents.subdir}, not {name} for noarch",
            f"Name the {NAME} package. The {SOURCE_NAME} package beside it is published with it.",
        )
    problems = [f"it lacks {file}" for file in _REQUIRED_FILES[name] if file not in contents.hashes]
    problems += [f"it holds the binary {file}" for file in contents.binaries]
    if path.name != (expected := f"{contents.name}-{contents.version}-{contents.build}.conda"):
        problems.append(f"its file must be called {expected}")
    if (size := path.stat().st_size) >= _MAX_PACKAGE_BYTES:
        problems.append(f"it is {size} bytes, and must be under {_MAX_PACKAGE_BYTES}")
    if problems:
        _refuse(path, problems)
    return contents


def _source_problems(source: Contents, tool: Contents) -> list[str]:
    problems = [
        f"it depends on {spec}, and must solve on every platform"
        for spec in source.requirements
        if not spec.startswith(_CONSTRAINT)
    ]
    problems += [
        f"it holds {name}, which is not Mojo source"
        for name in source.hashes
        if not name.startswith((_SHARED_SOURCE, "info/"))
    ]
    if tool.has_folder(_SHARED_SOURCE):
        problems.append(f"{NAME} installs {_SHARED_SOURCE} too")
    return problems


def _refuse(path: Path, problems: list[str]) -> NoReturn:
    raise CheckError("\n  ".join([f"{path} is not fit to publish:", *problems]))
