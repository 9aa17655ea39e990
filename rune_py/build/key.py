"""The cache key: a hash of everything that a compiler's output depends on.

The linker's inputs are known only after it has run, so cache.py records them in each entry.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from rune_py._util.linker_flags import library_files
from rune_py.build.cache import stamp
from rune_py.build.imports import Sources
from rune_py.build.plan import BuildPlan
from rune_py.target import Host
from rune_py.toolchain import CACHE_SETTING, Toolchain, require_c_compiler

_KEY_VERSION = 3
_LINKER_SETTINGS = ("LD_RUN_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_COMPILER_LIBRARIES = ("libmax.so", "libNVPTX.so", "libMSupportGlobals.so")


def cache_key(plan: BuildPlan, sources: Sources, command: Sequence[str]) -> str:
    toolchain = plan.toolchain
    settings = {
        name: value
        for name, value in toolchain.environment().items()
        if name.startswith(("MODULAR_", "MOJO_")) or name in _LINKER_SETTINGS
    }
    settings.pop(CACHE_SETTING, None)
    # The toolchain is too large to hash on each build. Its files are identified by size and mtime.
    named = filter(os.path.isfile, map(Path, settings.values()))
    stamps = sorted((path, stamp(path)) for path in {*_tools(toolchain, plan.host), *named})
    # A user's library can be rebuilt with the same size and mtime, so use its inode and ctime.
    folders = [Path(folder) for folder in settings.get("LIBRARY_PATH", "").split(":") if folder]
    libraries = [(path, _inode_and_ctime(path)) for path in library_files(plan.link, folders)]

    # A stripped output does not name the sources' folder, so it is valid for a copy anywhere.
    def name(path: Path) -> Path:
        is_inside = plan.strip and path.is_relative_to(plan.anchor)
        return path.relative_to(plan.anchor) if is_inside else path

    files = sorted((name(p), hashlib.sha256(text).digest()) for p, text in sources.files.items())
    # A folder in which nothing was found makes no difference.
    inputs = [*sources.files, *sources.packages]
    used = [
        name(folder) for folder in plan.folders if any(p.is_relative_to(folder) for p in inputs)
    ]
    found = (name(plan.source), files, sorted(map(name, sources.packages)), used)
    processor = _processor() if plan.cpu == "native" else None
    versions = (_KEY_VERSION, toolchain.mojo_version, toolchain.max_version)
    objects = [hashlib.sha256(content).digest() for content in plan.objects]
    facts = (
        versions,
        found,
        objects,
        command,
        stamps,
        libraries,
        sorted(settings.items()),
        processor,
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _inode_and_ctime(path: Path) -> tuple[int, int] | None:
    return ((stat := path.stat()).st_ino, stat.st_ctime_ns) if path.is_file() else None


def _tools(toolchain: Toolchain, host: Host) -> Iterator[Path]:
    yield from (toolchain.compiler, require_c_compiler(host), Path(shutil.which("ld") or "ld"))
    yield from (toolchain.root / "lib" / name for name in _COMPILER_LIBRARIES)
    yield from toolchain.packages.glob("**/*")
    yield from toolchain.configuration_files()


def _processor() -> list[str]:
    return re.findall(r"(?m)^(?:model name|flags)\s*:.*", Path("/proc/cpuinfo").read_text())[:2]
