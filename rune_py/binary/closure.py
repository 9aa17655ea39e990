"""The libraries that glibc's loader would bring in, found by its rules (see ld.so(8))."""

import functools
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rune_py import _process
from rune_py.audit.elf import Elf, ForeignElfError, read_elf

ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")

_DEFAULT_FOLDERS = (
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
)
# Distributions disagree on $LIB, so each of its meanings is tried.
_LIB_MEANINGS = ("lib/x86_64-linux-gnu", "lib64", "lib")


@dataclass(frozen=True)
class Dependency:
    """A file in the closure, under the name that `loader` asked for. `elf` is None if missing."""

    name: str
    elf: Elf | None
    loader: "Dependency | None"

    @property
    def chain(self) -> tuple[str, ...]:
        return (*self.loader.chain, self.name) if self.loader else (self.name,)

    @property
    def aliases(self) -> tuple[str, ...]:
        """The name asked for, then the file's real name and its soname."""
        if self.elf is None:
            return (self.name,)
        return (self.name, self.elf.path.resolve().name, self.elf.soname or self.name)


def resolve_closure(root: Elf, library_path: Sequence[Path] = ()) -> list[Dependency]:
    """List `root`'s libraries, breadth first. `library_path` stands for LD_LIBRARY_PATH."""
    closure: list[Dependency] = []
    names = {root.soname}
    files = {root.path.resolve()}
    queue = deque([Dependency(root.path.name, root, None)])
    while queue:
        loader = queue.popleft()
        assert loader.elf
        for name in loader.elf.needed:
            if name in names:
                continue
            names.add(name)
            dependency = Dependency(name, _find(name, loader, library_path), loader)
            closure.append(dependency)
            if dependency.elf and dependency.elf.path.resolve() not in files:
                files.add(dependency.elf.path.resolve())
                names.add(dependency.elf.soname)
                queue.append(dependency)
    return closure


def _find(name: str, loader: Dependency, library_path: Sequence[Path]) -> Elf | None:
    for path in _candidates(name, loader, library_path):
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an unreadable folder)
            try:
                return read_elf(path)
            except ForeignElfError:
                continue
    return None


def _candidates(name: str, loader: Dependency, library_path: Sequence[Path]) -> Iterator[Path]:
    assert loader.elf
    if "/" in name:
        yield from _expand([name], loader)
        return
    # RPATH is inherited down the chain, but a RUNPATH turns it off and is not inherited.
    ancestor = loader if loader.elf.runpath is None else None
    while ancestor and ancestor.elf:
        if ancestor.elf.runpath is None:
            yield from (folder / name for folder in _expand(ancestor.elf.rpath, ancestor))
        ancestor = ancestor.loader
    yield from (Path(folder).absolute() / name for folder in library_path)
    yield from (folder / name for folder in _expand(loader.elf.runpath or (), loader))
    if name in _loader_cache():
        yield _loader_cache()[name]
    yield from (Path(folder, name) for folder in _DEFAULT_FOLDERS)


def _expand(entries: Sequence[str], owner: Dependency) -> Iterator[Path]:
    assert owner.elf
    # The kernel resolves a program's symlinks. A library's origin is where it was found.
    path = owner.elf.path.resolve() if owner.elf.is_program else owner.elf.path.absolute()
    for entry in entries:
        entry = re.sub(r"\$PLATFORM\b|\$\{PLATFORM\}", "x86_64", entry)
        meanings = (re.sub(r"\$LIB\b|\$\{LIB\}", lib, entry) for lib in _LIB_MEANINGS)
        for meaning in dict.fromkeys(meanings):
            yield Path(str(path.parent).join(ORIGIN.split(meaning))).absolute()


@functools.cache
def _loader_cache() -> dict[str, Path]:
    ldconfig = Path("/sbin/ldconfig")
    listing = _process.run([ldconfig, "-p"], timeout=60).output if ldconfig.exists() else ""
    entries = re.findall(r"^\t(\S+) \(libc6,x86-64[^)]*\) => (.+)$", listing, re.MULTILINE)
    return {name: Path(path) for name, path in reversed(entries)}
