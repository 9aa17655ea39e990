"""Building Mojo sources: options and a project become a plan, which compiles to an artifact."""

from rune_py.build.cache import CacheUsage, cache_usage, clear_cache
from rune_py.build.cache import recall as recall
from rune_py.build.cache import remember as remember
from rune_py.build.cache import stamp as stamp
from rune_py.build.commands import build_all, run_program
from rune_py.build.compile import Artifact, build
from rune_py.build.compile import build_from_plan as build_from_plan
from rune_py.build.compile import document as document
from rune_py.build.compile import llvm_ir as llvm_ir
from rune_py.build.compile import object_file as object_file
from rune_py.build.imports import implicit_folders as implicit_folders
from rune_py.build.imports import read_sources as read_sources
from rune_py.build.options import BuildOptions
from rune_py.build.plan import BuildPlan as BuildPlan
from rune_py.build.plan import archs_for as archs_for
from rune_py.build.plan import import_path as import_path
from rune_py.build.plan import link_for as link_for
from rune_py.build.plan import plan_build as plan_build
from rune_py.build.plan import plan_builds as plan_builds
from rune_py.toolchain import BuildError

__all__ = [
    "Artifact",
    "BuildError",
    "BuildOptions",
    "CacheUsage",
    "build",
    "build_all",
    "cache_usage",
    "clear_cache",
    "run_program",
]
