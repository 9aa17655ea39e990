"""Building what Python loads: a small module for each kernel, and the runtime that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py import _files
from rune_py._parallel import in_parallel
from rune_py.binary import assemble, embedded_kernels, narrowest, ptx_kernels
from rune_py.build import BuildOptions, build, carry_out, implicit_folders
from rune_py.bundle_format import FASTCALL_NAME, SUPPORT_NAME
from rune_py.interop.declarations import Declaration
from rune_py.interop.exports import Exports, read_exports
from rune_py.interop.snapshot import Snapshot, take_snapshot
from rune_py.project import Project
from rune_py.target import DEFAULT_ARCH
from rune_py.toolchain import compile_helper

_HERE = Path(__file__).parent
_MODULE = """\
from rune.gpu import *
from {module} import *
from {module} import {name} as _named
import rune_interop.arguments as _arguments
import rune_interop.calls as _calls
import rune_interop.kernel as _kernel

comptime _bound = {expression}
comptime _Declared = _arguments.ArgumentsOf[_bound]
comptime _description = String("[", {descriptions}"]")
comptime _supported = _arguments.UNSUPPORTED not in _description


@export("rune_describe")
def _rune_describe(text: _calls.Text, capacity: Int) abi("C"):
    _calls.write_text(text, capacity, _description)


@export("rune_open")
def _rune_open(
    ctx: _calls.Context, opened: _calls.Handle[Int], message: _calls.Text
) abi("C") -> Int32:
    def work() raises {{imm}}:
        comptime if _supported:
            opened[] = _kernel.open_kernel[_bound](ctx[])

    return _calls.guarded(message, work)


@export("rune_launch")
def _rune_launch(
    opened: Int, stream: Int, words: _arguments.Words, message: _calls.Text
) abi("C") -> Int32:
    def work() raises {{imm}}:
        comptime if _supported:
            {take}
            _kernel.launch_kernel[_bound](opened, stream, words{values})

    return _calls.guarded(message, work)
"""


@dataclass(frozen=True)
class KernelSource:
    """Mojo files as they were when they were loaded, and the functions that they offer."""

    snapshot: Snapshot
    exports: Exports

    @classmethod
    def read(cls, paths: Sequence[Path], options: BuildOptions) -> "KernelSource":
        snapshot = take_snapshot(paths, options)
        return cls(snapshot, read_exports(snapshot))

    def build(
        self,
        declaration: Declaration,
        expression: str,
        archs: Sequence[str],
        *,
        assembled: bool = False,
    ) -> dict[str, bytes]:
        """Return a bound kernel's library for each target. `assembled` also tries its PTX."""
        origin = self.exports.origins[declaration.name]
        module = self.snapshot.module_name(origin.file)
        glue = _module_text(module, origin.name, declaration, expression)

        def build_for(arch: str) -> tuple[str, bytes]:
            with (
                _files.scratch_folder() as out,
                self.snapshot.planned(origin.file, arch, (declaration.name, glue)) as plan,
            ):
                built = carry_out(plan, out / "kernel.so").path
                for kernel, ptx in ptx_kernels(built) if assembled else ():
                    assemble(ptx, kernel.target)
                return str(narrowest(embedded_kernels(built)) or arch), built.read_bytes()

        return dict(in_parallel(build_for, archs, None))


@dataclass(frozen=True)
class Source:
    """What pickles of Rune 0.1.0 hold in place of a `KernelSource`: one file, without imports."""

    path: Path
    text: bytes
    options: BuildOptions

    def build(
        self, declaration: Declaration, expression: str, archs: Sequence[str]
    ) -> dict[str, bytes]:
        include = tuple(filter(Path.is_dir, [*implicit_folders(self.path), *self.options.include]))
        with _files.scratch_folder() as scratch:
            (copy := scratch / self.path.name).write_bytes(self.text)
            options = replace(self.options, include=include, project=Project(root=scratch))
            return KernelSource.read([copy], options).build(declaration, expression, archs)


def build_runtime(folder: Path, options: BuildOptions) -> list[Path]:
    """Build the two libraries that every kernel's module needs beside Modular's."""
    # It holds no kernel, so one build serves every GPU, and no project's settings apply.
    plain = BuildOptions(
        arch=DEFAULT_ARCH,
        cpu=options.cpu,
        shared=True,
        strip=True,
        toolchain=options.toolchain,
        project=Project(root=_HERE),
    )
    build(_HERE / "mojo/support.mojo", folder / SUPPORT_NAME, plain)
    compile_helper(_HERE / "fastcall.c", folder / FASTCALL_NAME, "-O2", "-shared", "-fPIC")
    return [folder / SUPPORT_NAME, folder / FASTCALL_NAME]


def _module_text(module: str, name: str, declaration: Declaration, expression: str) -> str:
    types = [f"_arguments.Type[_Declared[{i}]]()" for i in range(len(declaration.arguments))]
    take = [f"var _{i} = _arguments.take(rest, {declared})" for i, declared in enumerate(types)]
    start = f"{'var rest' if take else '_'} = words.unsafe_offset(_kernel.GEOMETRY_WORDS)"
    return _MODULE.format(
        module=module,
        name=name,
        expression="_named" + expression.removeprefix(declaration.name),
        descriptions='",", '.join(f"_arguments.describe({declared}), " for declared in types),
        take="\n            ".join([start, *take]),
        values="".join(f", _{i}" for i in range(len(types))),
    )
