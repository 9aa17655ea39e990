"""Building one source file, through the cache."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rune_py import _files, _outputs
from rune_py._errors import RuneError
from rune_py._log import log
from rune_py.build import cache
from rune_py.build.edits import watching
from rune_py.build.imports import read_sources
from rune_py.build.key import cache_key
from rune_py.build.options import BuildOptions, build_flags, include_flags, include_folders
from rune_py.toolchain import Toolchain
from rune_py.toolchain.compiler import require_architecture, run_compiler

# An ELF file whose type is a program or a shared library.
_BINARY = _outputs.Kind(
    "a built program", _outputs.starts_with(rb"\x7fELF.{12}[\x02\x03]\0"), executable=True
)


@dataclass(frozen=True)
class Artifact:
    """A built file. `cached` says that the compiler did not have to run."""

    source: Path
    path: Path
    arch: str
    toolchain: Toolchain
    cached: bool
    warnings: str


def build(source: Path, output: Path, options: BuildOptions | None = None) -> Artifact:
    """Compile `source` to `output`. A failed build leaves `output` as it was."""
    source, output = require_source(Path(source)), Path(output)
    _outputs.require_replaceable(output, _BINARY)
    options = (options or BuildOptions()).resolved()
    assert options.arch and options.toolchain
    built, cached = _compile(source, ["build", *build_flags(source, options)], options)
    with _outputs.writing(output, _BINARY) as file:
        file.write(built.content)
    return Artifact(source, output, options.arch, options.toolchain, cached, built.warnings)


def document(source: Path, options: BuildOptions) -> bytes:
    """Return what `mojo doc` says of `source`, as JSON."""
    return _compile(source, ["doc", *include_flags(options)], options.resolved())[0].content


def _compile(source: Path, command: list[str], options: BuildOptions) -> tuple[cache.Built, bool]:
    """Return the compiler's output, and whether the cache had it."""
    assert options.arch and options.toolchain
    sources = read_sources(source, include_folders(options))
    key = cache_key(source, sources, command, options)
    if built := cache.fetch(key):
        return built, True
    require_architecture(options.toolchain, options.arch)
    shown = os.path.relpath(source) if source.is_relative_to(Path.cwd()) else source.name
    log.info("Compiling %s for %s", shown, options.arch)
    with _files.scratch_folder() as scratch, watching(sources) as were_touched:
        started = scratch.stat().st_ctime_ns
        made, listing = scratch / output_name(source, options), scratch / "linked.d"
        links = ["-Xlinker", f"--dependency-file={listing}"] if command[0] == "build" else []
        words = [*command, *links, "-o", str(made)]
        warnings = run_compiler(
            options.toolchain, source, words, scratch, options.timeout, options.verbose
        )
        built = cache.Built(made.read_bytes(), warnings)
        linked = _linked_files(listing) if links else []
        # After an edit, nobody knows which version the compiler read. The order matters: a
        # change between the first key and the start of the watch shows only in the second key.
        again = source.is_file() and read_sources(source, include_folders(options))
        is_same = again and key == cache_key(source, again, command, options) and not were_touched()
        if is_same and all(path.stat().st_ctime_ns < started for path in linked):
            cache.store(key, built, linked)
    return built, False


def _linked_files(listing: Path) -> list[Path]:
    """Read the linker's list of its inputs. It is in make's format, which some linkers escape."""
    lines = os.fsdecode(listing.read_bytes()).splitlines()
    names = [line.removesuffix(":") for line in lines if line.endswith(":")]
    paths = (Path(form) for name in names for form in {name, re.sub(r"\\(.)", r"\1", name)})
    return [p.absolute() for p in paths if p.is_file() and not p.is_relative_to(listing.parent)]


def output_name(source: Path, options: BuildOptions) -> str:
    return f"lib{source.stem}.so" if options.shared else source.stem


def require_source(source: Path) -> Path:
    if not source.is_file():
        raise RuneError(f"{source} {'is not a file' if source.exists() else 'does not exist'}")
    if source.suffix != ".mojo":
        raise RuneError(f"{source} is not a Mojo source file", "Its name must end in .mojo.")
    return source.absolute()
