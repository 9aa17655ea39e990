"""Building for another host: the same Mojo compiler, a cross linker, and that host's runtime."""

import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rune_py._errors import RuneError
from rune_py._util import fs
from rune_py._util.log import log
from rune_py._util.paths import cache_dir
from rune_py.target import HOST, Host
from rune_py.toolchain.host import require_c_compiler
from rune_py.toolchain.install import install_lock, install_toolchain
from rune_py.toolchain.layout import GPU_RUNTIME, Toolchain
from rune_py.toolchain.pins import Pins, current_pins

_COMPILER_RUNTIME = "libKGENCompilerRTShared.so"
# The libraries that a built program loads, under the wheel that holds them.
_RUNTIME_LIBRARIES = {
    "mojo-compiler": (_COMPILER_RUNTIME, "libAsyncRTRuntimeGlobals.so", "libMSupportGlobals.so"),
    "max-core": (GPU_RUNTIME,),
}


@dataclass(frozen=True)
class CrossToolchain(Toolchain):
    """A toolchain whose `mojo build` links with `linker`, against the libraries in `runtime`."""

    native: Toolchain
    linker: Path
    runtime: Path

    @property
    def runtime_folder(self) -> Path:
        return self.runtime

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "MODULAR_MOJO_MAX_LINKER_DRIVER": str(self.linker),
            "MODULAR_MOJO_MAX_COMPILERRT_PATH": str(self.runtime / _COMPILER_RUNTIME),
            "MODULAR_MOJO_MAX_SHARED_LIBS_ARTMB": str(self.gpu_runtime),
            # This replaces the -rpath and the libraries of this host. An empty value would not.
            "MODULAR_MOJO_MAX_SHARED_LIBS": "-lm",
        }


def toolchain_for(toolchain: Toolchain, host: Host) -> Toolchain:
    """Return the toolchain that builds for `host`. Another host's runtime is downloaded once."""
    if isinstance(toolchain, CrossToolchain):
        toolchain = toolchain.native
    if host is HOST:
        return toolchain
    linker, pins = require_c_compiler(host), current_pins()
    # Only the pinned release's runtime has a known hash, and it must match the compiler.
    pinned = (pins.mojo.version, pins.max_core.version)
    if (toolchain.mojo_version, toolchain.max_version) != pinned:
        if toolchain.origin == "named":
            raise RuneError(
                f"{toolchain.root} has {toolchain}, and a build for {host.name} needs {pins}",
                "Leave out --toolchain and RUNE_TOOLCHAIN, so that Rune uses the pinned toolchain.",
            )
        toolchain = install_toolchain()
    runtime = _install_runtime(pins, host)
    return CrossToolchain(**vars(toolchain), native=toolchain, linker=linker, runtime=runtime)


def is_cross_runtime(library: Path) -> bool:
    """Whether `library` is one that `toolchain_for` installed, and so has the pinned version."""
    return library.parent.parent.resolve() == _runtimes_folder(current_pins()).resolve()


def _runtimes_folder(pins: Pins) -> Path:
    name = f"mojo-{pins.mojo.version}-max-{pins.max_core.version}-runtimes"
    return cache_dir() / "toolchains" / name


def _install_runtime(pins: Pins, host: Host) -> Path:
    folder = _runtimes_folder(pins) / host.machine

    def is_complete() -> bool:
        return all((folder / n).is_file() for names in _RUNTIME_LIBRARIES.values() for n in names)

    if not is_complete():
        with install_lock(folder, f"the {host.name} runtime"):
            if not is_complete():
                log.info("Installing the %s runtime of %s in %s", host.name, pins, folder)
                with fs.replacing_folder(folder) as staged:
                    _extract_runtime(pins, host, staged)
    return folder


def _extract_runtime(pins: Pins, host: Host, folder: Path) -> None:
    from rune_py.toolchain.wheels import download

    for wheel in pins.wheels:
        if wheel.is_for(host) and (wanted := _RUNTIME_LIBRARIES.get(wheel.name)):
            with (
                tempfile.TemporaryDirectory(dir=folder) as scratch,
                zipfile.ZipFile(download(wheel, Path(scratch, "wheel"))) as archive,
            ):
                members = {PurePosixPath(member).name: member for member in archive.namelist()}
                for name in wanted:
                    (folder / name).write_bytes(archive.read(members[name]))
