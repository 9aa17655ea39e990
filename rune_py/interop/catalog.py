"""python/kernels.json, which lists the functions in a bundle, and reading a bundle by it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._values import from_json
from rune_py.bundle_format import CATALOG_NAME, FASTCALL_NAME, SUPPORT_NAME, read_manifest, unpacked
from rune_py.calling import Build, Catalog, Declaration, Runtime
from rune_py.interop.runtime import named

CATALOG_SCHEMA = 2


@dataclass(frozen=True)
class Listing:
    """`runtime` and `builds` hold paths in the bundle. `builds` maps each bound function to its
    library for each target, `symbols` to the name of its exports, and `kernels`, for a kernel, to
    its name in each target's PTX. Schema 1 has neither of the last two, and a library a kernel.
    """

    declarations: tuple[Declaration, ...]
    runtime: tuple[str, ...]
    builds: dict[str, dict[str, str]]
    symbols: dict[str, str]
    kernels: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Code:
    """A bound function's library for each target, and if it is a kernel, its name in each.

    `alias` is a plainer name than `symbol`, if it has one.
    """

    declaration: Declaration
    libraries: Mapping[str, bytes]
    symbol: str
    kernels: Mapping[str, str]
    alias: str | None = None


def bundle_catalog(path: Path) -> Catalog:
    with _opened(path) as (listing, read):
        files = {Path(name).name: read(name) for name in listing.runtime}
        files = {name: named(name, content) for name, content in files.items()}
        runtime = Runtime(files, f"the bundle {path}")
        builds = {
            expression: Build(code.libraries, runtime, code.symbol)
            for expression, code in _code(listing, read).items()
        }
        return Catalog(str(path), {d.name: d for d in listing.declarations}, runtime, builds)


def bundled_code(path: Path) -> tuple[dict[str, Declaration], dict[str, Code]]:
    """Return a bundle's declarations and its code, none of which is loaded."""
    with _opened(path) as (listing, read):
        return {found.name: found for found in listing.declarations}, _code(listing, read)


def _code(listing: Listing, read: Callable[[str], bytes]) -> dict[str, Code]:
    declarations = {found.name: found for found in listing.declarations}
    return {
        expression: Code(
            declarations[expression.partition("[")[0]],
            {target: read(name) for target, name in builds.items()},
            listing.symbols.get(expression, ""),
            listing.kernels.get(expression, {}),
        )
        for expression, builds in listing.builds.items()
    }


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Listing, Callable[[str], bytes]]]:
    """Yield the listing, and a function that reads a file if it has its hash."""
    with unpacked(path) as folder:
        hashes = read_manifest(folder).files
        if CATALOG_NAME not in hashes:
            raise RuneError(
                f"{path} holds no kernels for Python", "Make it with `bundle --python`."
            )

        @cache
        def verified(name: str) -> bytes:
            file = folder / name
            if name not in hashes or not file.is_file() or _files.sha256(file) != hashes[name]:
                raise RuneError(f"{name} in {path} is missing or has changed", "Copy it again.")
            return file.read_bytes()

        verified(CATALOG_NAME)
        yield _read_listing(folder / CATALOG_NAME), verified


def _read_listing(path: Path) -> Listing:
    try:
        document = _files.read_versioned_json(path, CATALOG_SCHEMA)
        listing = from_json(Listing, {"symbols": {}, "kernels": {}} | document)
        if not {SUPPORT_NAME, FASTCALL_NAME} <= {Path(name).name for name in listing.runtime}:
            raise ValueError("its runtime is incomplete")
        names = {found.name for found in listing.declarations}
        for expression, builds in listing.builds.items():
            has_symbol = document["schema"] == 1 or listing.symbols.get(expression)
            if not (builds and has_symbol and expression.partition("[")[0] in names):
                raise ValueError(f"{expression} lacks a build, a symbol or a declaration")
    except ValueError as error:
        raise RuneError(f"{path} is damaged: {error}", "Make the bundle again.") from error
    return listing
