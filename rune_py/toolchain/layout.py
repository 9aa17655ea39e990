"""A toolchain on disk, as wheels or conda packages lay it out."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import platformdirs

from rune_py._errors import RuneError
from rune_py._util import subprocesses
from rune_py._util.paths import cache_dir, make_writable

Origin = Literal["named", "environment", "cache"]

# The compiler refuses GPU builds without libmax.so, although no program links it.
GPU_RUNTIME = "libAsyncRTMojoBindings.so"
_MAX_FILES = ("lib/libmax.so", f"lib/{GPU_RUNTIME}", "lib/mojo/max.mojoc")
_COMPILER_FILES = ("bin/mojo", "lib/libKGENCompilerRTShared.so", "lib/mojo/std.mojoc")
_OWN_CONFIGURATION = "share/max/modular.cfg"

QUIET_SETTINGS = {
    "MODULAR_TELEMETRY_ENABLED": "false",
    "MODULAR_CRASH_REPORTING_ENABLED": "false",
}
CACHE_SETTING = "MODULAR_CACHE_DIR"
# Relative to the toolchain's root.
PATH_SETTINGS = {
    "MODULAR_MAX_PACKAGE_ROOT": "",
    "MODULAR_MOJO_MAX_PACKAGE_ROOT": "",
    "MODULAR_MOJO_MAX_DRIVER_PATH": "bin/mojo",
    "MODULAR_MOJO_MAX_IMPORT_PATH": "lib/mojo",
}


def _quiet_environment() -> dict[str, str]:
    """This process's environment, with telemetry off unless the user has turned it on."""
    return QUIET_SETTINGS | dict(os.environ)


def program_environment() -> dict[str, str]:
    """The environment for a built program. As in launcher.c, MAX pins no host memory up front."""
    return {"MODULAR_DEVICE_CONTEXT_HOST_MEMORY_MANAGER_CHUNK_PERCENT": "0"} | _quiet_environment()


@dataclass(frozen=True)
class Toolchain:
    """A Mojo compiler under `root`. `max_version` is None if max-core is not beside it."""

    root: Path
    mojo_version: str
    max_version: str | None
    origin: Origin

    def __str__(self) -> str:
        companion = f"max-core {self.max_version}" if self.max_version else "no max-core"
        return f"Mojo {self.mojo_version} with {companion}"

    @property
    def compiler(self) -> Path:
        return self.root / "bin" / "mojo"

    @property
    def packages(self) -> Path:
        return self.root / "lib" / "mojo"

    @property
    def runtime_folder(self) -> Path:
        """The folder of the libraries that built programs load."""
        return self.root / "lib"

    @property
    def gpu_runtime(self) -> Path:
        return self.runtime_folder / GPU_RUNTIME

    def package_names(self) -> frozenset[str]:
        """The toolchain's packages, which shadow any of the same name on the import path."""
        return frozenset(path.stem for path in self.packages.glob("*.mojoc"))

    def import_flags(self) -> list[str]:
        """The compiler splits `environment`'s import path at commas, but takes -I's value whole."""
        return ["-I", str(self.packages)] if "," in str(self.packages) else []

    def environment(self) -> dict[str, str]:
        """The environment that `compiler` must run in."""
        return _compiler_environment(self.root)

    def configuration_files(self) -> list[Path]:
        """The places where the compiler looks for settings."""
        return [self.root / _OWN_CONFIGURATION, *_default_configurations()]


def read_toolchain(place: Path, origin: Origin) -> Toolchain | None:
    """Describe the toolchain at an environment's prefix, a folder of wheels or `bin/mojo`."""
    folder = place.resolve().parent.parent if place.is_file() else place.absolute()
    candidates = [folder / "modular", *folder.glob("lib/python3*/site-packages/modular"), folder]
    root = next((root for root in candidates if _has(root, _COMPILER_FILES)), None)
    if root is None:
        return None
    root = root.resolve()
    mojo = _package_version(root, "mojo-compiler") or _query_version(root)
    max_core = (_package_version(root, "max-core") or "unknown") if _has(root, _MAX_FILES) else None
    return Toolchain(root, mojo, max_core, origin)


def require_linkable(root: Path) -> None:
    """Programs find the runtime through an RPATH, which has no way to quote these."""
    if found := re.search(r":|\$\{?(ORIGIN|LIB|PLATFORM)\b", str(root)):
        raise RuneError(
            f"the toolchain's path {root} has `{found[0]}`, which a program's RPATH cannot hold",
            "Move the toolchain. RUNE_CACHE_DIR names the folder for Rune's own copy.",
        )


def _has(root: Path, names: tuple[str, ...]) -> bool:
    return all(map(os.path.isfile, (root / name for name in names)))


def _package_version(root: Path, name: str) -> str | None:
    """Read a version from the name of the record that pip or conda keeps."""
    for record in root.glob(f"conda-meta/{name}-[0-9]*.json"):
        return record.name.rsplit("-", 2)[1]
    for record in root.parent.glob(f"{name.replace('-', '_')}-*.dist-info"):
        return record.stem.split("-")[1]
    return None


def _query_version(root: Path) -> str:
    answer = subprocesses.run(
        [root / "bin/mojo", "--version"], env=_compiler_environment(root), timeout=60
    ).require(f"the Mojo compiler in {root} does not run")
    found = re.search(r"Mojo (\S+)", answer.output)
    return found[1] if found else "unknown"


def _compiler_environment(root: Path) -> dict[str, str]:
    # An activated environment's settings would mix its files into another toolchain's builds.
    env = {
        name: value
        for name, value in _quiet_environment().items()
        if name != "MODULAR_HOME" and not name.startswith("MODULAR_MOJO_MAX_")
    }
    env |= {name: str(root / relative) for name, relative in PATH_SETTINGS.items()}
    if home := _modular_home(root):
        env["MODULAR_HOME"] = str(home)
    if cache := _compiler_cache(env.pop(CACHE_SETTING, None)):
        env[CACHE_SETTING] = str(cache)
    return env


def _default_configurations() -> list[Path]:
    home = Path(os.environ.get("HOME", "/"))
    user = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    folders = (home / ".modular", user / "modular", "/opt/modular", "/etc/modular")
    return [Path(folder, "modular.cfg") for folder in folders]


def _modular_home(root: Path) -> Path | None:
    """The folder to read modular.cfg from, or None for the default ones. `root` itself has none."""
    if os.path.lexists(own := root / _OWN_CONFIGURATION):
        return root if _hangs_compiler(own) else own.parent
    return root if any(map(_hangs_compiler, _default_configurations())) else None


def _hangs_compiler(configuration: Path) -> bool:
    """The compiler deadlocks if it may not look for this file, or cannot name a lock beside it."""
    try:
        configuration.open("rb").close()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return "%" in str(configuration)


def _compiler_cache(named: str | None) -> Path | None:
    """The first folder that the compiler can cache in: the user's choice, plain `mojo`'s, Rune's.

    Left to itself, it takes one under HOME or MODULAR_HOME, and fails if that is not writable.
    LLVM cannot create a lock file under a path with `%`.
    """
    choices = (named, platformdirs.user_cache_path("modular"), cache_dir() / "modular")
    folders = (Path(os.path.realpath(choice)) for choice in choices if choice)
    return next(
        (f for f in folders if "%" not in str(f) and make_writable(f / ".mojo_cache")), None
    )
