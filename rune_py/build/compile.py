"""Building one source file, through the cache."""

import hashlib
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py._log import log
from rune_py._paths import mojo_include_dir
from rune_py.build import cache
from rune_py.build.imports import read_sources
from rune_py.build.target import DEFAULT_CPU, Architecture, default_arch
from rune_py.toolchain import Toolchain, ensure_toolchain, host
from rune_py.toolchain.compiler import run_compiler, supported_architectures

_KEY_VERSION = 1
_LINKER_SETTINGS = ("LD_RUN_PATH", "LIBRARY_PATH")


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """How to build.

    `arch` defaults to the local GPU's, else sm_80, and `toolchain` to `ensure_toolchain()`.
    `defines` are `KEY=VALUE` strings. `shared` makes a shared library. `debug` keeps line
    tables, and `strip` drops the symbols. `timeout` is in seconds.
    """

    arch: str | None = None
    cpu: str = DEFAULT_CPU
    include: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    shared: bool = False
    debug: bool = False
    strip: bool = False
    timeout: float = 900
    toolchain: Toolchain | None = None

    def resolved(self) -> "BuildOptions":
        """Check the options and fill in the defaults, once for many builds."""
        arch = str(Architecture.parse(self.arch or default_arch()))
        for folder in self.include:
            if not Path(folder).is_dir():
                raise RuneError(f"the include folder {folder} does not exist")
        host.require_c_compiler()
        return replace(self, arch=arch, toolchain=self.toolchain or ensure_toolchain())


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
    arch, toolchain = options.arch, options.toolchain
    assert arch and toolchain
    include = include_folders(options)
    arguments = _arguments(source, include, options)

    key = _cache_key(source, include, arguments, toolchain)
    warnings = cache.fetch(key, output)
    if warnings is not None:
        return Artifact(source, output, arch, toolchain, True, warnings)

    if arch not in (known := supported_architectures(toolchain)):
        raise RuneError(
            f"Mojo {toolchain.mojo_version} cannot build for {arch}",
            f"Give --arch one of: {', '.join(known)}.",
        )
    log.info("Compiling %s for %s", os.path.relpath(source), arch)
    with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
        built = Path(scratch, output_name(source, options))
        warnings = run_compiler(
            toolchain, "build", source, [*arguments, "-o", str(built)], options.timeout
        )
        # A file saved during the build would put the new code under the old content's key.
        if key == _cache_key(source, include, arguments, toolchain):
            cache.store(key, built, warnings)
        _files.copy_file(built, output, executable=True)
    return Artifact(source, output, arch, toolchain, False, warnings)


def output_name(source: Path, options: BuildOptions) -> str:
    return f"lib{source.stem}.so" if options.shared else source.stem


def require_source(source: Path) -> Path:
    if not source.is_file():
        raise RuneError(f"{source} {'is not a file' if source.exists() else 'does not exist'}")
    if source.suffix != ".mojo":
        raise RuneError(f"{source} is not a Mojo source file", "Its name must end in .mojo.")
    return source.absolute()


def include_folders(options: BuildOptions) -> list[Path]:
    folders = [Path(folder).absolute() for folder in options.include]
    # A folder that is merely called `rune`, such as a clone, must not hide the package.
    own = [folder for folder in folders if (folder / "rune/__init__.mojo").is_file()]
    return list(
        dict.fromkeys([*folders, mojo_include_dir()] if own else [mojo_include_dir(), *folders])
    )


def _require_replaceable(output: Path) -> None:
    if not output.exists():
        return
    if output.is_file():
        with output.open("rb") as file:
            if file.read(4) in (b"\x7fELF", b""):
                return
    raise RuneError(f"{output} exists and is not a built program", "Choose another output path.")


def _arguments(source: Path, include: list[Path], options: BuildOptions) -> list[str]:
    arguments = [f"--target-accelerator={options.arch}", f"--target-cpu={options.cpu}"]
    for folder in include:
        arguments += ["-I", str(folder)]
    for define in options.defines:
        arguments += ["-D", define]
    if options.shared:
        arguments.append("--emit=shared-lib")
    if options.debug:
        arguments.append("--debug-level=line-tables")
    if options.strip:
        arguments += ["-Xlinker", "--strip-all", f"-strip-file-prefix={source.parent}"]
    return arguments


def _cache_key(
    source: Path, include: list[Path], arguments: list[str], toolchain: Toolchain
) -> str:
    root = toolchain.root
    # The toolchain is too large to hash on each build. Its files are known by size and time.
    tools = [toolchain.compiler, host.require_c_compiler(), *root.glob("lib/mojo/*.mojo*")]
    stamps = [(tool, (stat := tool.stat()).st_size, stat.st_mtime_ns) for tool in sorted(tools)]
    settings = sorted(
        (name, value)
        for name, value in toolchain.environment().items()
        if name.startswith(("MODULAR_", "MOJO_")) or name in _LINKER_SETTINGS
    )
    sources = sorted(
        (path, hashlib.sha256(content).digest())
        for path, content in read_sources(source, include).items()
    )
    versions = (_KEY_VERSION, toolchain.mojo_version, toolchain.max_version)
    facts = (versions, source, arguments, stamps, settings, sources)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
