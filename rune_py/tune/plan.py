"""The folder that is built to be timed: a bundle for Python, with a plan of what it holds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._values import from_json
from rune_py.bundle_format import has_manifest, read_manifest
from rune_py.calling import Catalog
from rune_py.interop import bundle_catalog, source_digest
from rune_py.tune.declarations import Declared, Suite

PLAN_NAME = "tune/plan.json"

Command = Literal["tune", "bench"]

_SCHEMA = 1


@dataclass(frozen=True)
class Candidate:
    """`expression` names its build in the bundle. If it has none, `dropped` says why."""

    parameters: dict[str, object]
    expression: str
    dropped: str = ""


@dataclass(frozen=True)
class Subject:
    """A declared op for one dtype. Its first candidate binds no tuned parameter.

    Python calls it `name`, and `file` defines it as `op`. `source` is the hash of that file and its
    imports, and `declared` is that of the declaration.
    """

    name: str
    op: str
    file: str
    source: str
    declared: str
    dtype: str | None
    bound: dict[str, object]
    candidates: tuple[Candidate, ...]

    def __str__(self) -> str:
        values = ", ".join(map(str, self.bound.values()))
        return f"{self.name}[{values}]" if values else self.name


@dataclass(frozen=True)
class Plan:
    command: Command
    arch: str
    defines: tuple[str, ...]
    subjects: tuple[Subject, ...]

    def to_bytes(self) -> bytes:
        return _files.to_json({"schema": _SCHEMA, **asdict(self)}).encode()


@dataclass(frozen=True)
class Built:
    """A folder, opened for a suite. `declared` has the declaration of each of `plan.subjects`."""

    folder: Path
    suite: Suite
    plan: Plan
    declared: tuple[Declared, ...]
    catalog: Catalog
    hashes: Mapping[str, str]


def format_parameters(parameters: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in parameters.items()) or "defaults"


def open_built(folder: Path, suite: Suite, command: Command) -> Built:
    """Refuse a folder that was built from other declarations or sources than these."""
    again = f"Build it with `rune-py {command} --build-only DIR`."
    hashes = read_manifest(folder).files if folder.is_dir() and has_manifest(folder) else {}
    plan = _read_plan(folder / PLAN_NAME, hashes[PLAN_NAME]) if PLAN_NAME in hashes else None
    if not plan or plan.command != command:
        raise RuneError(f"{folder} is not a folder that `{command}` built", again)
    wanted = {each.digest: each for each in suite.declared if each.candidates or command == "bench"}
    subjects = tuple(subject for subject in plan.subjects if subject.declared in wanted)
    for digest, each in wanted.items():
        if all(subject.declared != digest for subject in subjects):
            raise RuneError(f"{folder} does not hold {each.op} as {suite.file} declares it", again)
    if not subjects:
        raise RuneError(f"{suite.file} declares no candidates")
    for name, digest in {subject.file: subject.source for subject in subjects}.items():
        file = suite.project.root / name
        # The machine that times need not have the Mojo sources.
        if file.is_file() and source_digest(suite.project, file, plan.defines, {}) != digest:
            raise RuneError(f"{name} or an import has changed since it was built", again)
    declared = tuple(wanted[subject.declared] for subject in subjects)
    plan = replace(plan, subjects=subjects)
    return Built(folder.absolute(), suite, plan, declared, bundle_catalog(folder), hashes)


def _read_plan(path: Path, digest: str) -> Plan:
    if not path.is_file() or _files.sha256(path) != digest:
        raise RuneError(f"{path} is missing or has changed", "Copy it again.")
    try:
        return from_json(Plan, _files.read_versioned_json(path, _SCHEMA))
    except ValueError as error:
        raise RuneError(f"{path} is damaged: {error}") from None
