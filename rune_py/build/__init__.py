"""A source, a target and a toolchain give an artifact."""

from rune_py.build.cache import CacheUsage, cache_usage, clear_cache
from rune_py.build.compile import Artifact, build
from rune_py.build.compile import output_name as output_name
from rune_py.build.options import BuildOptions
from rune_py.build.project import find_programs as find_programs
from rune_py.build.project import is_environment as is_environment
from rune_py.toolchain.compiler import BuildError

__all__ = [
    "Artifact",
    "BuildError",
    "BuildOptions",
    "CacheUsage",
    "build",
    "cache_usage",
    "clear_cache",
]
