"""Where a module's compiled kernels come from: a source file, or a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._values import from_json
from rune_py.audit import FileFacts, audit_files
from rune_py.binary import read_elf
from rune_py.build import BuildOptions
from rune_py.bundle_format import CATALOG_NAME, FASTCALL_NAME, SUPPORT_NAME, read_manifest, unpacked
from rune_py.interop.declarations import Declaration
from rune_py.interop.glue import KernelSource, Source, build_runtime
from rune_py.interop.native import Runtime

CATALOG_SCHEMA = 1


@dataclass(frozen=True)
class Listing:
    """python/kernels.json. `runtime` and `builds` hold paths in the bundle."""

    declarations: tuple[Declaration, ...]
    runtime: tuple[str, ...]
    builds: dict[str, dict[str, str]]


@dataclass
class Catalog:
    """`builds` maps a bound kernel, as Mojo spells it, to its code for each target."""

    name: str
    declarations: dict[str, Declaration]
    runtime: Runtime
    builds: dict[str, dict[str, bytes]] = field(default_factory=dict)
    source: KernelSource | Source | None = None
    archs: Sequence[str] = ()

    def compiled(self, declaration: Declaration, expression: str) -> dict[str, bytes]:
        if expression not in self.builds:
            if self.source is None:
                held = "; ".join(self.builds) or "none"
                raise RuneError(
                    f"the bundle {self.name} was made without {expression}. Its kernels: {held}",
                    "Make it again, and name that kernel with --kernel.",
                )
            self.builds[expression] = self.source.build(declaration, expression, self.archs)
        return self.builds[expression]


def source_catalog(name: str, source: KernelSource, archs: Sequence[str]) -> Catalog:
    runtime = compile_runtime(source.snapshot.options)
    return Catalog(name, source.exports.declarations, runtime, source=source, archs=archs)


def compile_runtime(options: BuildOptions) -> Runtime:
    with _files.scratch_folder() as scratch:
        return _read_runtime(audit_files(build_runtime(scratch, options)).files)


def bundle_catalog(path: Path) -> Catalog:
    with unpacked(path) as folder:
        hashes = read_manifest(folder).files
        if CATALOG_NAME not in hashes:
            raise RuneError(
                f"{path} holds no kernels for Python", "Make it with `bundle --python`."
            )

        def verified(name: str) -> bytes:
            file = folder / name
            if name not in hashes or not file.is_file() or _files.sha256(file) != hashes[name]:
                raise RuneError(f"{name} in {path} is missing or has changed", "Copy it again.")
            return file.read_bytes()

        verified(CATALOG_NAME)
        listing = _read_listing(folder / CATALOG_NAME)
        return Catalog(
            str(path),
            {declaration.name: declaration for declaration in listing.declarations},
            Runtime({Path(name).name: verified(name) for name in listing.runtime}),
            {
                expression: {target: verified(name) for target, name in builds.items()}
                for expression, builds in listing.builds.items()
            },
        )


def _read_listing(path: Path) -> Listing:
    try:
        listing = from_json(Listing, _files.read_versioned_json(path, CATALOG_SCHEMA))
        if not {SUPPORT_NAME, FASTCALL_NAME} <= {Path(name).name for name in listing.runtime}:
            raise ValueError("its runtime is incomplete")
        if not all(listing.builds.values()):
            raise ValueError("a kernel has no build")
    except ValueError as error:
        raise RuneError(f"{path} is damaged: {error}", "Make the bundle again.") from error
    return listing


def _read_runtime(built: Sequence[FileFacts]) -> Runtime:
    """Gather libraries and their closure, each after those that it links."""
    closure = (library for facts in built for library in facts.closure if library.role != "system")
    paths = {library.name: Path(library.path) for library in closure if library.path}
    paths |= {Path(facts.path).name: Path(facts.path) for facts in built}
    links = {name: [n for n in read_elf(path).needed if n in paths] for name, path in paths.items()}
    return Runtime(
        {name: paths[name].read_bytes() for name in TopologicalSorter(links).static_order()}
    )
