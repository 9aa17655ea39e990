"""The cache key: a hash of everything that a compiler's output depends on."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from rune_py.build.imports import read_sources
from rune_py.build.options import BuildOptions, include_folders
from rune_py.toolchain import host

_KEY_VERSION = 1
_LINKER_SETTINGS = ("LD_RUN_PATH", "LIBRARY_PATH")


def cache_key(source: Path, command: Sequence[str], options: BuildOptions) -> str:
    toolchain = options.toolchain
    assert toolchain
    # The toolchain is too large to hash on each build. Its files are known by size and time.
    tools = [toolchain.compiler, host.require_c_compiler(), *toolchain.root.glob("lib/mojo/*")]
    stamps = [(tool, (stat := tool.stat()).st_size, stat.st_mtime_ns) for tool in sorted(tools)]
    settings = sorted(
        (name, value)
        for name, value in toolchain.environment().items()
        if name.startswith(("MODULAR_", "MOJO_")) or name in _LINKER_SETTINGS
    )

    # A stripped output does not name the source's folder, so it serves a copy anywhere.
    def name(path: Path) -> Path:
        is_inside = options.strip and path.is_relative_to(source.parent)
        return path.relative_to(source.parent) if is_inside else path

    contents = read_sources(source, include_folders(options))
    sources = sorted((name(path), hashlib.sha256(text).digest()) for path, text in contents.items())
    flags = [word.partition("=")[0] if word.startswith("-strip-file") else word for word in command]
    versions = (_KEY_VERSION, toolchain.mojo_version, toolchain.max_version)
    facts = (versions, name(source), flags, stamps, settings, sources)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
