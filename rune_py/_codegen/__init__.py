"""Wrapping a module's kernels and ops in C entry points, and compiling them to shared libraries."""

from rune_py._codegen.exports import AMBIGUOUS as AMBIGUOUS
from rune_py._codegen.exports import Exports as Exports
from rune_py._codegen.exports import Origin as Origin
from rune_py._codegen.exports import function_names as function_names
from rune_py._codegen.exports import read_exports as read_exports
from rune_py._codegen.request import BuildRequest as BuildRequest
from rune_py._codegen.request import CompiledFunction as CompiledFunction
from rune_py._codegen.request import bound_kernels as bound_kernels
from rune_py._codegen.request import ready_kernels as ready_kernels
from rune_py._codegen.shared_libraries import LocalLibraries as LocalLibraries
from rune_py._codegen.shared_libraries import binding_of as binding_of
from rune_py._codegen.shared_libraries import build_libraries as build_libraries
from rune_py._codegen.snapshot import STRING as STRING
from rune_py._codegen.snapshot import Snapshot as Snapshot
from rune_py._codegen.snapshot import is_package as is_package
from rune_py._codegen.snapshot import snapshot_of_text as snapshot_of_text
from rune_py._codegen.snapshot import take_snapshot as take_snapshot
from rune_py._codegen.tuned_configs import TunedConfigs as TunedConfigs
from rune_py._codegen.tuned_configs import source_digest as source_digest
from rune_py._codegen.wrappers import Binding as Binding
