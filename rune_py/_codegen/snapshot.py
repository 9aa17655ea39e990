"""The files that one `load` names, and all that they import, as they were at that moment.

Kernels are built later, each from a copy of the snapshot, so all come from one version.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rune_py._codegen.tuned_configs import TunedConfigs
from rune_py._errors import RuneError
from rune_py._formats.tuned import TunedOp
from rune_py._native import link_own_sources
from rune_py._util import fs
from rune_py._util.paths import absolute, mojo_include_dir
from rune_py._util.values import from_json
from rune_py.build import (
    BuildError,
    BuildOptions,
    BuildPlan,
    implicit_folders,
    plan_build,
    plan_builds,
    read_sources,
)
from rune_py.project import MojoSource, Project, find_project, is_program

INIT = "__init__.mojo"
TOP = Path()
# What messages call code that has no file, as Python's do.
STRING = Path("<string>")

# Line tables name the copies in the tree. A folder with a name this long pads those paths, so that
# the original paths can be written over them in place.
_PADDING_FOLDER = "_" * 255


@dataclass
class Snapshot:
    """A tree of files. `files` maps each path in it to its content, or to None for a folder.

    `folders` is the import path: the tree's top, and then a copy of each of the user's folders.
    `originals` maps places in the tree to what they are copies of. `named` maps each module that
    was asked for to whether it was named itself, and not as a member of a package. `foreign` are
    the folders that belong to the environment, and `provided` the toolchain's packages, which they
    cannot shadow. `link` holds the project's libraries, which an op may call and a kernel cannot.
    `winners` holds the project's tuned configs, if any. Pickles store these attributes by name.
    """

    options: BuildOptions
    provided: frozenset[str]
    files: dict[Path, bytes | None] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=lambda: [TOP])
    originals: dict[Path, Path] = field(default_factory=dict)
    named: dict[Path, bool] = field(default_factory=dict)
    foreign: list[Path] = field(default_factory=list)
    link: tuple[str, ...] = ()
    winners: TunedConfigs | None = None

    def to_plain(self) -> dict[str, Any]:
        """Convert to built-in types for a pickle, without the toolchain."""
        options, winners = self.options, self.winners
        return {
            "options": {"cpu": options.cpu, "defines": options.defines, "debug": options.debug},
            "provided": sorted(self.provided),
            "files": {str(path): content for path, content in self.files.items()},
            "folders": list(map(str, self.folders)),
            "originals": {str(path): str(original) for path, original in self.originals.items()},
            "named": {str(path): is_named for path, is_named in self.named.items()},
            "foreign": list(map(str, self.foreign)),
            "link": self.link,
            "winners": winners
            and {
                "root": str(winners.root),
                "entries": [json.dumps(asdict(entry)) for entry in winners.entries],
                "digests": dict(winners.digests),
            },
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], arch: str) -> "Snapshot":
        options = BuildOptions(arch=arch, shared=True, strip=True, **plain["options"])
        winners = None
        if tuned := plain["winners"]:
            entries = [from_json(TunedOp, json.loads(entry)) for entry in tuned["entries"]]
            winners = TunedConfigs(Path(tuned["root"]), entries, tuned["digests"])
        return cls(
            replace(options, project=Project(root=TOP)).resolved(),
            frozenset(plain["provided"]),
            {Path(path): content for path, content in plain["files"].items()},
            list(map(Path, plain["folders"])),
            {Path(path): Path(original) for path, original in plain["originals"].items()},
            {Path(path): is_named for path, is_named in plain["named"].items()},
            list(map(Path, plain["foreign"])),
            plain["link"],
            winners,
        )

    def find(self, name: str) -> Path | None:
        """Return where the compiler finds a top-level module, without its suffix."""
        places = (folder / name for folder in self.folders if name not in self.provided)
        return next((p for p in places if p in self.files or self.module_file(p)), None)

    def module_file(self, place: Path) -> Path | None:
        files = (place / INIT, place.with_name(f"{place.name}.mojo"))
        return next((file for file in files if file in self.files), None)

    def module_name(self, file: Path) -> str:
        parts = (file.parent if file.name == INIT else file.with_suffix("")).parts
        return ".".join(parts[1:] if parts[0].startswith(".") else parts)

    def original(self, file: Path) -> Path:
        top = next(place for place in (file, *file.parents) if place in self.originals)
        return self.originals[top] / file.relative_to(top)

    def source(self, file: Path) -> MojoSource:
        return MojoSource(self.files[file] or b"")

    def contents(self) -> dict[Path, bytes | None]:
        """Map each original path to its content when the snapshot was taken."""
        return {self.original(file): content for file, content in self.files.items()}

    def with_original_paths(self, library: bytes) -> bytes:
        """Make the line tables in a library's PTX name the user's files, and not the copies."""

        def renamed(found: re.Match[bytes]) -> bytes:
            copy = Path(os.fsdecode(found[1]))
            is_copy = any(place in self.originals for place in (copy, *copy.parents))
            path = os.fsencode(self.original(copy) if is_copy else copy)
            text = b'"%s"' % re.sub(rb"[^ !#-\[\]-~]", lambda odd: b"\\%03o" % odd[0][0], path)
            return text.ljust(len(found[0])) if len(text) <= len(found[0]) else found[0]

        return re.sub(rb'"%s/([^"\n\0]*)"' % _PADDING_FOLDER.encode(), renamed, library)

    @contextmanager
    def planned(
        self, files: Sequence[Path], arch: str, wrappers: Mapping[str, str] | None = None
    ) -> Iterator[BuildPlan]:
        """Write the tree out, and yield a plan to build the first of `wrappers`, or of `files`.

        `wrappers` maps the names of generated modules, which import `files`, to their text.
        """
        with fs.scratch_folder() as anchor:
            scratch = anchor / _PADDING_FOLDER if self.options.debug else anchor
            for name, content in self.files.items():
                path = scratch / name
                (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
                if content is not None:
                    path.write_bytes(content)
            generated = {
                scratch / f"rune-generated/{module}.mojo": text
                for module, text in (wrappers or {}).items()
            }
            for path, text in generated.items():
                fs.write_text(path, text)
            source = next(iter(generated), scratch / files[0])
            own = tuple(scratch / f for f in self.folders if f not in self.foreign)
            project = Project(root=scratch, packages=tuple(scratch / f for f in self.foreign))
            has_copy = any((folder / "rune" / INIT).is_file() for folder in own)
            # Line tables must name Rune's files where they are.
            links = link_own_sources(scratch, with_rune=not (has_copy or self.options.debug))
            include = (next(iter(links)).parent, *own)
            options = replace(self.options, arch=arch, include=include, project=project)
            searched = tuple(self.originals[folder] for folder in self.folders[1:])
            try:
                plan = plan_build(source, options)
                yield replace(plan, anchor=anchor, searched=searched, reproducible=True)
            except BuildError as error:
                subject = " or ".join(str(self.original(file)) for file in files)
                message = error.message.replace(f"{source} does", f"{subject} does", 1)
                for place, original in sorted((self.originals | links).items(), reverse=True):
                    whole = rf"{re.escape(str(scratch / place))}(?![\w.])"
                    message = re.sub(whole, str(original).replace("\\", r"\\"), message)
                raise BuildError(message, error.hint) from None


def is_package(path: Path) -> bool:
    return (path / INIT).is_file()


def take_snapshot(paths: Sequence[Path], options: BuildOptions) -> Snapshot:
    """`paths` are Mojo files and packages. They share the settings of the first one's project."""
    if not paths:
        raise RuneError(
            "no Mojo file was named", "Name one, or list some under `python.modules` in rune.toml."
        )
    wanted = {file: is_named for path in paths for file, is_named in _members(path)}
    project = options.project or find_project(paths[0])
    plan = plan_builds(wanted, replace(options, project=project))[0]
    provided = plan.toolchain.package_names()
    beside = [folder for file in wanted for folder in implicit_folders(file)]
    # Rune's own package needs no copy.
    rune_include = mojo_include_dir()
    import_path = dict.fromkeys([*beside, *plan.folders])
    folders = [f for f in import_path if f != rune_include or f in plan.searched]
    contents: dict[Path, bytes | None] = {}
    for file, is_named in wanted.items():
        if is_named or file not in contents:
            found = read_sources(file, folders, provided, whole_package=not is_named)
            contents = {**dict.fromkeys(found.packages), **found.files, **contents}

    settings = replace(options, defines=plan.defines, link=(), toolchain=plan.toolchain)
    snapshot = Snapshot(replace(settings, shared=True, strip=True), provided, link=plan.link)
    snapshot.winners = TunedConfigs.read(project, plan.defines, contents)
    copied = [path for path in contents if not path.is_relative_to(rune_include / "rune")]
    for number, folder in enumerate(folders):
        place = Path(f".{number}")
        snapshot.folders.append(place)
        snapshot.foreign += [place] if folder in project.packages else []
        snapshot.originals[place], snapshot.files[place] = folder, None
        inside = (path for path in copied if path.is_relative_to(folder))
        snapshot.files |= {place / path.relative_to(folder): contents[path] for path in inside}
    in_packages = {file for path in paths if path.is_dir() for file, _ in _members(path)}
    for file, is_named in wanted.items():
        needs_package = file in in_packages or MojoSource(contents[file] or b"").has_relative_import
        top = list(implicit_folders(file))[-1] if needs_package else file.parent
        snapshot.named[_importable(snapshot, file, top, contents)] = is_named
    return snapshot


def snapshot_of_text(text: str, options: BuildOptions) -> Snapshot:
    """The code may import what a file in the current folder may."""
    with fs.scratch_folder() as folder:
        fs.write_text(file := folder / "string.mojo", text)
        snapshot = take_snapshot([file], replace(options, include=(Path.cwd(), *options.include)))
    places = [place for place in snapshot.files if snapshot.original(place) == file]
    for place, original in snapshot.originals.items():
        snapshot.originals[place] = Path.cwd() if original == folder else original
    snapshot.originals |= dict.fromkeys(places, STRING)
    return snapshot


def _members(path: Path) -> Iterator[tuple[Path, bool]]:
    """A package expands to its `__init__.mojo` and its public modules."""
    if not path.is_dir():
        yield absolute(path), True
        return
    if not is_package(path):
        raise RuneError(
            f"{path} is not a Mojo package: it has no {INIT}", "Name its files instead."
        )
    path = absolute(path)
    yield path / INIT, True
    for file in sorted(path.rglob("*.mojo")):
        parts = file.relative_to(path).with_suffix("").parts
        is_public = all(part.isidentifier() and part[0] != "_" for part in parts)
        if is_public and file.is_file() and not is_program(file):
            yield file, False


def _importable(
    snapshot: Snapshot, file: Path, top: Path, contents: dict[Path, bytes | None]
) -> Path:
    """Return a place in the tree from which `file` can be imported. `top` holds its package.

    A package keeps its name if it can, so that its relative and absolute imports give the same
    module. Anything else gets a copy under a name that is valid, and that no other module has.
    """
    parts = file.relative_to(top).parts
    unit, found = top / parts[0], snapshot.find(parts[0])
    is_plain = all(part.removesuffix(".mojo").isidentifier() for part in parts)
    if len(parts) > 1 and is_plain and found and snapshot.original(found) == unit:
        return found.joinpath(*parts[1:])

    name = Path(f"py_{_identifier(unit.name)}")
    while snapshot.originals.setdefault(name, unit) != unit:
        name = name.with_stem(f"{name.stem}_")

    def copy_of(path: Path) -> Path:
        return name.joinpath(*map(_identifier, path.relative_to(unit).parts))

    members = (path for path in contents if path.is_relative_to(unit))
    snapshot.files |= {copy_of(path): contents[path] for path in members}
    return copy_of(file)


def _identifier(name: str) -> str:
    stem = name.removesuffix(".mojo")
    return re.sub(r"[^A-Za-z0-9_]", "_", stem) + name[len(stem) :]
