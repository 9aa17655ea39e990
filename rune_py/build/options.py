"""How to build, and the compiler's flags for that."""

from dataclasses import dataclass, replace
from pathlib import Path

from rune_py._errors import RuneError
from rune_py._paths import mojo_include_dir
from rune_py._values import as_paths, listed
from rune_py.target import HOST, Architecture, default_arch
from rune_py.toolchain import Toolchain, ensure_toolchain, host


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """How to build.

    `arch` defaults to the local GPU's, else sm_80, and `toolchain` to `ensure_toolchain()`.
    `defines` are `KEY=VALUE` strings. `shared` makes a shared library. `debug` keeps line
    tables, and `strip` drops the symbols and the source's folder. `timeout` is in seconds. With
    `verbose`, an error has the compiler's whole text even if Rune can explain it in short.
    """

    arch: str | None = None
    cpu: str = HOST.cpu
    include: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    shared: bool = False
    debug: bool = False
    strip: bool = False
    timeout: float = 900
    verbose: bool = False
    toolchain: Toolchain | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "include", as_paths(self.include))
        object.__setattr__(self, "defines", listed(self.defines))

    def resolved(self) -> "BuildOptions":
        """Check the options and fill in the defaults, once for many builds."""
        arch = str(Architecture.parse(self.arch or default_arch()))
        require_folders(self)
        host.require_c_compiler()
        return replace(self, arch=arch, toolchain=self.toolchain or ensure_toolchain())


def require_folders(options: BuildOptions) -> None:
    for folder in options.include:
        if not folder.is_dir():
            raise RuneError(f"the include folder {folder} does not exist")


def include_folders(options: BuildOptions) -> list[Path]:
    folders = [Path(folder).absolute() for folder in options.include]
    # The user's own copy of the package wins, but not a folder that is merely called `rune`.
    has_copy = any((folder / "rune/__init__.mojo").is_file() for folder in folders)
    folders.insert(len(folders) if has_copy else 0, mojo_include_dir())
    return list(dict.fromkeys(folders))


def include_flags(options: BuildOptions) -> list[str]:
    return [word for folder in include_folders(options) for word in ("-I", str(folder))]


def build_flags(source: Path, options: BuildOptions) -> list[str]:
    flags = [f"--target-accelerator={options.arch}", f"--target-cpu={options.cpu}"]
    flags += include_flags(options)
    for define in options.defines:
        flags += ["-D", define]
    if options.shared:
        flags.append("--emit=shared-lib")
    if options.debug:
        flags.append("--debug-level=line-tables")
    if options.strip:
        flags += ["-Xlinker", "--strip-all", f"-strip-file-prefix={source.parent}"]
    return flags
