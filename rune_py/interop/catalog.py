"""Where a module's compiled kernels come from: a source file, or a bundle."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._parallel import in_parallel
from rune_py.audit import FileFacts, audit_files
from rune_py.audit.elf import read_elf
from rune_py.audit.kernels import embedded_kernels, narrowest
from rune_py.bundle import archive, read_manifest
from rune_py.interop.declarations import Declaration
from rune_py.interop.glue import Source, build_runtime
from rune_py.interop.native import Runtime

CATALOG_NAME = "python/kernels.json"
CATALOG_SCHEMA = 1


@dataclass
class Catalog:
    """`builds` maps a bound kernel, as Mojo spells it, to its code for each target."""

    name: str
    declarations: dict[str, Declaration]
    runtime: Runtime
    builds: dict[str, dict[str, bytes]] = field(default_factory=dict)
    source: Source | None = None
    archs: Sequence[str] = ()

    def compiled(self, declaration: Declaration, expression: str) -> dict[str, bytes]:
        if expression not in self.builds:
            if self.source is None:
                held = "; ".join(self.builds) or "none"
                raise RuneError(
                    f"the bundle {self.name} was made without {expression}. Its kernels: {held}",
                    "Make it again, and name that kernel with --kernel.",
                )
            self.builds[expression] = _build(self.source, declaration, expression, self.archs)
        return self.builds[expression]


def source_catalog(source: Source, archs: Sequence[str]) -> Catalog:
    with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
        declarations = source.declarations()
        runtime = read_runtime(audit_files(build_runtime(Path(scratch), source.options)).files)
    return Catalog(str(source.path), declarations, runtime, source=source, archs=archs)


def bundle_catalog(path: Path) -> Catalog:
    with archive.unpacked(path) as folder:
        hashes = read_manifest(folder).files
        if CATALOG_NAME not in hashes:
            raise RuneError(
                f"{path} holds no kernels for Python", "Make it with `bundle --python`."
            )

        def verified(name: str) -> bytes:
            if not (folder / name).is_file() or _files.sha256(folder / name) != hashes.get(name):
                raise RuneError(f"{name} in {path} is missing or has changed", "Copy it again.")
            return (folder / name).read_bytes()

        verified(CATALOG_NAME)
        listing = _files.read_versioned_json(folder / CATALOG_NAME, CATALOG_SCHEMA)
        return Catalog(
            str(path),
            {data["name"]: Declaration.from_dict(data) for data in listing["declarations"]},
            Runtime({Path(name).name: verified(name) for name in listing["runtime"]}),
            {
                expression: {target: verified(name) for target, name in builds.items()}
                for expression, builds in listing["builds"].items()
            },
        )


def read_runtime(built: Sequence[FileFacts]) -> Runtime:
    """Gather libraries and their closure, each after those that it links."""
    closure = (library for facts in built for library in facts.closure if library.role != "system")
    paths = {library.name: Path(library.path) for library in closure if library.path}
    paths |= {Path(facts.path).name: Path(facts.path) for facts in built}
    links = {name: [n for n in read_elf(path).needed if n in paths] for name, path in paths.items()}
    return Runtime(
        {name: paths[name].read_bytes() for name in TopologicalSorter(links).static_order()}
    )


def _build(
    source: Source, declaration: Declaration, expression: str, archs: Sequence[str]
) -> dict[str, bytes]:
    def build_for(arch: str) -> tuple[str, bytes]:
        with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
            source.build_kernel(declaration, expression, arch, Path(scratch, "kernel.so"))
            code = Path(scratch, "kernel.so").read_bytes()
        return str(narrowest(embedded_kernels(code)) or arch), code

    return dict(in_parallel(build_for, archs, None))
