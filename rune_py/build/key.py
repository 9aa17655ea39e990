"""The cache key: a hash of everything that a compiler's output depends on.

What the linker reads is known only once it has run, so cache.py keeps that with each entry.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from rune_py.build.cache import stamp
from rune_py.build.imports import Sources
from rune_py.build.options import BuildOptions
from rune_py.toolchain import Toolchain, host

_KEY_VERSION = 2
_LINKER_SETTINGS = ("LD_RUN_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_COMPILER_LIBRARIES = ("libmax.so", "libNVPTX.so", "libMSupportGlobals.so")


def cache_key(source: Path, sources: Sources, command: Sequence[str], options: BuildOptions) -> str:
    toolchain = options.toolchain
    assert toolchain
    settings = {
        name: value
        for name, value in toolchain.environment().items()
        if name.startswith(("MODULAR_", "MOJO_")) or name in _LINKER_SETTINGS
    }
    # The toolchain is too large to hash on each build. Its files are known by size and time.
    named = filter(os.path.isfile, map(Path, settings.values()))
    stamps = sorted((path, stamp(path)) for path in {*_tools(toolchain), *named})

    # A stripped output does not name the source's folder, so it serves a copy anywhere.
    def name(path: Path) -> Path:
        is_inside = options.strip and path.is_relative_to(source.parent)
        return path.relative_to(source.parent) if is_inside else path

    files = sorted(
        (name(path), hashlib.sha256(text).digest()) for path, text in sources.files.items()
    )
    found = (name(source), files, sorted(map(name, sources.packages)))
    flags = [
        name(Path(word)) if before == "-I" else re.sub(r"(?s)^(-strip-file-prefix)=.*", r"\1", word)
        for before, word in zip(["", *command], command, strict=False)
    ]
    processor = _processor() if options.cpu == "native" else None
    versions = (_KEY_VERSION, toolchain.mojo_version, toolchain.max_version)
    facts = (versions, found, flags, stamps, sorted(settings.items()), processor)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _tools(toolchain: Toolchain) -> Iterator[Path]:
    yield from (toolchain.compiler, host.require_c_compiler(), Path(shutil.which("ld") or "ld"))
    yield from (toolchain.root / "lib" / name for name in _COMPILER_LIBRARIES)
    yield from toolchain.root.glob("lib/mojo/**/*")
    yield from toolchain.configuration_files()


def _processor() -> list[str]:
    return re.findall(r"(?m)^(?:model name|flags)\s*:.*", Path("/proc/cpuinfo").read_text())[:2]
