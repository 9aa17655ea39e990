"""Bundling a file's kernels, so that `load` needs no toolchain."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._files import to_json
from rune_py._log import log
from rune_py._parallel import in_parallel
from rune_py._values import listed
from rune_py.audit import Policy
from rune_py.build import BuildOptions
from rune_py.build.compile import require_source
from rune_py.bundle import Bundle, create_bundle
from rune_py.bundle.output import require_replaceable
from rune_py.bundle_format import CATALOG_NAME, FASTCALL_NAME, SUPPORT_NAME
from rune_py.interop.binding import bind, parse_binding, spell
from rune_py.interop.catalog import CATALOG_SCHEMA, Catalog, Listing, source_catalog
from rune_py.interop.declarations import Declaration
from rune_py.interop.glue import Source
from rune_py.interop.kernel import Kernel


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
    require_replaceable(Path(output))
    catalog = source_catalog(Source.read(source, options), listed(archs) or [str(options.arch)])
    wanted = _wanted(catalog, listed(kernels))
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
    runtime = tuple(f"lib/{name}" for name in catalog.runtime.files)
    listing = Listing(tuple(catalog.declarations.values()), runtime, builds)
    with _files.scratch_folder() as scratch:
        for name, code in files.items():
            (scratch / name).write_bytes(code)
        return create_bundle(
            [scratch / name for name in files],
            output,
            policy=policy,
            license_file=license_file,
            extra_files={
                CATALOG_NAME: to_json({"schema": CATALOG_SCHEMA, **asdict(listing)}).encode()
            },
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
