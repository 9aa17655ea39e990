"""Selecting the entries of rune-tuned.json that go into the build of an op.

The architecture is selected here, since each has its own library. The size is dispatched inside
that library, so a caller in any language gets the same config.
"""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rune_py._codegen.size_dispatch import SizeDispatch, SizeSource
from rune_py._codegen.wrappers import Binding
from rune_py._errors import RuneError
from rune_py._formats.tuned import TUNED_NAME, TunedOp, read_tuned
from rune_py._util.log import log
from rune_py._util.paths import mojo_include_dir
from rune_py.build import read_sources
from rune_py.calling import Declaration, bind, format_binding
from rune_py.project import Project
from rune_py.target import Architecture

_SIZE_NAME = re.compile(r"(\w+)(?:\[(-1|\d{1,2})\])?")


@dataclass
class TunedConfigs:
    """A project's rune-tuned.json, as it was when a snapshot was taken.

    `digests` has the hash of each entry's file at that moment, if the file exists. `if_stale` says
    what a build does with an entry that was tuned on a different source.
    """

    root: Path
    entries: Sequence[TunedOp]
    digests: Mapping[str, str]
    if_stale: Literal["use defaults", "refuse", "use winners"] = "use defaults"
    _warned: set[str] = field(default_factory=set)

    @classmethod
    def read(
        cls, project: Project, defines: Sequence[str], contents: Mapping[Path, bytes | None]
    ) -> "TunedConfigs | None":
        entries = read_tuned(project.root) if project.config else ()
        digests = {
            name: source_digest(project, project.root / name, defines, contents)
            for name in {entry.file for entry in entries}
            if os.path.isfile(project.root / name)  # noqa: PTH113 (it never raises)
        }
        return cls(project.root, entries, digests) if entries else None

    def choice(self, binding: Binding, defined_in: Path, arch: str) -> SizeDispatch | None:
        """A binding that gives a value to any tuned parameter matches no entry."""
        entries = [e for e in self.entries if self._describes(e, binding, defined_in)]
        if not entries:
            return None
        target = Architecture.parse(arch).capability
        entry = min(entries, key=lambda e: (e.file not in self.digests, _distance(e, target)))
        declaration, subject = binding.declaration, f"{binding.expression} on {entry.arch}"
        try:
            sizes = tuple(_size_source(declaration, name) for name in entry.winners[0].size)
            configs = [_binding_for(declaration, entry.bound | w.parameters) for w in entry.winners]
        except TypeError as error:
            self._report(f"the tuned parameters for {subject} are not used, since {error}")
            return None
        is_stale = self.digests.get(entry.file) != entry.source
        if is_stale:
            change = f"{entry.file}, an import or a define has changed since {subject} was tuned"
            if self.if_stale != "use winners":
                self._report(f"{change}, so its tuned parameters are not used")
                return None
            self._report(change)
        samples = tuple(tuple(winner.size.values()) for winner in entry.winners)
        is_verified = not is_stale and Architecture.parse(entry.arch).capability == target
        return SizeDispatch(sizes, samples, tuple(configs), is_verified)

    def _describes(self, entry: TunedOp, binding: Binding, defined_in: Path) -> bool:
        """An entry whose file no longer exists is matched by name, since the op may have moved."""
        if entry.op != binding.name or not binding.declaration.is_op:
            return False
        if (
            entry.file in self.digests
            and (self.root / entry.file).resolve() != defined_in.resolve()
        ):
            return False
        try:
            return _binding_for(binding.declaration, entry.bound) == binding.expression
        except TypeError as error:
            self._report(f"the tuned parameters for {entry.op} are not used, since {error}")
            return False

    def _report(self, problem: str) -> None:
        if self.if_stale == "refuse":
            raise RuneError(
                f"{self.root / TUNED_NAME}: {problem}",
                "Run `rune-py tune` again on a GPU of that architecture, undo the change, or "
                "delete that entry from the file to ship the op's defaults.",
            )
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning("%s: %s. Run `rune-py tune` again.", TUNED_NAME, problem)


def source_digest(
    project: Project, file: Path, defines: Sequence[str], contents: Mapping[Path, bytes | None]
) -> str:
    """Hash a file, its imports from the project, and the defines. `contents` overrides the disk."""
    foreign = (mojo_include_dir() / "rune", *project.packages)
    sources = [
        (contents.get(path) or content).replace(b"\r\n", b"\n")
        for path, content in read_sources(file, project.include).files.items()
        if path == file
        or (path.is_relative_to(project.root) and not any(map(path.is_relative_to, foreign)))
    ]
    return hashlib.sha256(ascii((sorted(sources), sorted(defines))).encode()).hexdigest()[:16]


def _size_source(declaration: Declaration, name: str) -> SizeSource:
    """Find `x` or `x[1]` among an op's arguments, or raise TypeError."""
    found = _SIZE_NAME.fullmatch(name)
    for index, slot in enumerate(declaration.arguments):
        if found and slot.name == found[1] and slot.has_size:
            has_axes = slot.is_array and not slot.is_flat
            if slot.is_tensor or (has_axes == bool(found[2]) and found[2] != "-1"):
                return SizeSource(index, int(found[2]) if found[2] else None)
    raise TypeError(f"{declaration.name} has no argument with the size {name!r}")


def _binding_for(declaration: Declaration, values: Mapping[str, object]) -> str:
    return format_binding(declaration, bind(declaration, (), (), values))


def _distance(entry: TunedOp, target: int) -> tuple[bool, int]:
    """Prefer an older GPU's entry, since a newer GPU's may need more resources than this has."""
    tuned_on = Architecture.parse(entry.arch).capability
    return tuned_on > target, abs(tuned_on - target)
