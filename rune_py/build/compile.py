"""Building one source file, through the cache."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._log import log
from rune_py.build import cache
from rune_py.build.key import cache_key
from rune_py.build.options import BuildOptions, build_flags, include_flags
from rune_py.toolchain import Toolchain
from rune_py.toolchain.compiler import require_architecture, run_compiler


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
    _require_replaceable(output)
    options = (options or BuildOptions()).resolved()
    assert options.arch and options.toolchain
    cached, warnings = _compile(source, ["build", *build_flags(source, options)], output, options)
    return Artifact(source, output, options.arch, options.toolchain, cached, warnings)


def document(source: Path, output: Path, options: BuildOptions) -> None:
    """Write what `mojo doc` says of `source`, as JSON."""
    _compile(source, ["doc", *include_flags(options)], output, options.resolved())


def _compile(
    source: Path, command: list[str], output: Path, options: BuildOptions
) -> tuple[bool, str]:
    """Return whether the cache had the output, and the compiler's warnings."""
    assert options.arch and options.toolchain
    key = cache_key(source, command, options)
    if (warnings := cache.fetch(key, output)) is not None:
        return True, warnings
    require_architecture(options.toolchain, options.arch)
    shown = os.path.relpath(source) if source.is_relative_to(Path.cwd()) else source.name
    log.info("Compiling %s for %s", shown, options.arch)
    with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
        made = Path(scratch, output_name(source, options))
        warnings = run_compiler(
            options.toolchain, source, [*command, "-o", str(made)], options.timeout, options.verbose
        )
        # A file saved during the build would put the new code under the old content's key.
        if key == cache_key(source, command, options):
            cache.store(key, made, warnings)
        _files.copy_file(made, output, executable=True)
    return False, warnings


def output_name(source: Path, options: BuildOptions) -> str:
    return f"lib{source.stem}.so" if options.shared else source.stem


def require_source(source: Path) -> Path:
    if not source.is_file():
        raise RuneError(f"{source} {'is not a file' if source.exists() else 'does not exist'}")
    if source.suffix != ".mojo":
        raise RuneError(f"{source} is not a Mojo source file", "Its name must end in .mojo.")
    return source.absolute()


def _require_replaceable(output: Path) -> None:
    if not output.exists():
        return
    if output.is_file():
        with output.open("rb") as file:
            if file.read(4) in (b"\x7fELF", b""):
                return
    raise RuneError(f"{output} exists and is not a built program", "Choose another output path.")
