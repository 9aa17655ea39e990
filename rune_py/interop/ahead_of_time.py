"""Bundling a file's kernels, so that `load` needs no toolchain."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rune_py._errors import RuneError
from rune_py._files import to_json
from rune_py._log import log
from rune_py._parallel import in_parallel
from rune_py.audit import Policy
from rune_py.build import BuildOptions
from rune_py.build.compile import require_source
from rune_py.bundle import Bundle, create_bundle
from rune_py.interop.binding import bind, parse_binding, spell
from rune_py.interop.catalog import CATALOG_NAME, CATALOG_SCHEMA, Catalog, source_catalog
from rune_py.interop.declarations import Declaration
from rune_py.interop.glue import Source
from rune_py.interop.kernel import Kernel
from rune_py.interop.native import FASTCALL_NAME, SUPPORT_NAME


def create_python_bundle(
    source: Path,
    output: Path,
    options: BuildOptions | None = None,
    *,
    kernels: Sequence[str] = (),
    archs: Sequence[str] = (),
    policy: Policy | None = None,
    license_file: Path | None = None,
    jobs: int | None = None,
) -> Bundle:
    """Build each kernel that needs no parameter, and those in `kernels`: "scale[int8, 4]"."""
    source, options = require_source(Path(source)), (options or BuildOptions()).resolved()
    catalog = source_catalog(
        Source(source, source.read_bytes(), options), archs or [str(options.arch)]
    )
    wanted = _wanted(catalog, kernels)
    list(in_parallel(lambda text: catalog.compiled(wanted[text], text), list(wanted), jobs))

    files = {name: catalog.runtime.files[name] for name in (SUPPORT_NAME, FASTCALL_NAME)}
    builds: dict[str, dict[str, str]] = {}
    for number, (expression, declaration) in enumerate(wanted.items()):
        try:
            Kernel(declaration, catalog.builds[expression], catalog.runtime)
        except TypeError as error:
            log.warning("leaving out %s", error)
            continue
        for target, code in catalog.builds[expression].items():
            name = f"libkernel{number}_{declaration.name}_{target}.so"
            files[name] = code
            builds.setdefault(expression, {})[target] = f"lib/{name}"
    if not builds:
        raise RuneError(f"{source} has no kernel to bundle", "Name a parametric one with --kernel.")
    listing = {
        "schema": CATALOG_SCHEMA,
        "declarations": [asdict(declaration) for declaration in catalog.declarations.values()],
        "runtime": [f"lib/{name}" for name in catalog.runtime.files],
        "builds": builds,
    }
    with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
        for name, code in files.items():
            Path(scratch, name).write_bytes(code)
        return create_bundle(
            [Path(scratch, name) for name in files],
            output,
            policy=policy,
            license_file=license_file,
            extra_files={CATALOG_NAME: to_json(listing).encode()},
        )


def _wanted(catalog: Catalog, kernels: Sequence[str]) -> dict[str, Declaration]:
    possible = {name: found for name, found in catalog.declarations.items() if not found.obstacle}
    wanted = {spell(found, {}): found for found in possible.values() if found.is_ready}
    for name, values in map(parse_binding, kernels):
        if name not in possible:
            raise RuneError(f"{catalog.name} has no kernel {name!r}; it has: {', '.join(possible)}")
        try:
            wanted[spell(possible[name], bind(possible[name], (), values, {}))] = possible[name]
        except TypeError as error:
            raise RuneError(str(error)) from None
    for declaration in possible.values():
        if declaration not in wanted.values():
            log.warning("leaving out %s: bind its parameters with --kernel", declaration.name)
    return wanted
