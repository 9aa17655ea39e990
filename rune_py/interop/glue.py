"""Building what Python loads: a small module for each kernel, and the runtime that they share."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py import _process
from rune_py.build import BuildError, BuildOptions, build
from rune_py.build.compile import document
from rune_py.build.imports import implicit_folders
from rune_py.build.target import DEFAULT_ARCH
from rune_py.interop.declarations import Declaration, read_declarations
from rune_py.interop.native import FASTCALL_NAME, SUPPORT_NAME
from rune_py.toolchain.host import require_c_compiler

_HERE = Path(__file__).parent
_MODULE = """\
from rune.gpu import *
from {module} import *
from {module} import {name}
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
class Source:
    """A Mojo file as it was when it was loaded, although its kernels are built later."""

    path: Path
    text: bytes
    options: BuildOptions

    def declarations(self) -> dict[str, Declaration]:
        with self._copied() as (copy, options):
            document(copy, copy.with_suffix(".json"), options)
            return read_declarations(json.loads(copy.with_suffix(".json").read_bytes()))

    def build_kernel(
        self, declaration: Declaration, expression: str, arch: str, output: Path
    ) -> None:
        with self._copied() as (copy, options):
            glue = copy.with_name(f"kernel_{declaration.name}.mojo")
            glue.write_text(_module_text(copy.stem, declaration, expression), encoding="utf-8")
            build(glue, output, replace(options, arch=arch))

    @contextmanager
    def _copied(self) -> Iterator[tuple[Path, BuildOptions]]:
        """The copy has a name that can be imported, whatever the original is called."""
        beside = [folder for folder in implicit_folders(self.path) if folder.is_dir()]
        options = _library_options(self.options, *beside)
        with tempfile.TemporaryDirectory(prefix="rune-") as scratch:
            copy = Path(scratch, f"py_{re.sub(r'[^A-Za-z0-9_]', '_', self.path.stem)}.mojo")
            copy.write_bytes(self.text)
            try:
                yield copy, options
            except BuildError as error:
                glue = rf"{re.escape(scratch)}/kernel_\w+\.mojo(?= does not compile)"
                message = re.sub(
                    rf"^{glue}|(?:{re.escape(scratch)}/)?{copy.name}",
                    lambda _: str(self.path),
                    error.message,
                )
                raise BuildError(message, error.hint) from None


def build_runtime(folder: Path, options: BuildOptions) -> list[Path]:
    """Build the two libraries that every kernel's module needs beside Modular's."""
    # It holds no kernel, so one build serves every GPU.
    plain = BuildOptions(arch=DEFAULT_ARCH, cpu=options.cpu, toolchain=options.toolchain)
    build(_HERE / "mojo/support.mojo", folder / SUPPORT_NAME, _library_options(plain))
    flags = ["-O2", "-march=x86-64", "-shared", "-fPIC", "-s", "-Wl,--build-id=none"]
    command: _process.Command = [
        require_c_compiler(),
        *flags,
        _HERE / "fastcall.c",
        "-o",
        folder / FASTCALL_NAME,
    ]
    _process.run(command, timeout=120).require("cannot compile Rune's bridge to Python")
    return [folder / SUPPORT_NAME, folder / FASTCALL_NAME]


def _library_options(options: BuildOptions, *first: Path) -> BuildOptions:
    include = (_HERE / "mojo", *first, *options.include)
    return replace(options, shared=True, strip=not options.debug, include=include)


def _module_text(module: str, declaration: Declaration, expression: str) -> str:
    types = [f"_arguments.Type[_Declared[{i}]]()" for i in range(len(declaration.arguments))]
    take = [f"var _{i} = _arguments.take(rest, {declared})" for i, declared in enumerate(types)]
    start = f"{'var rest' if take else '_'} = words.unsafe_offset(_kernel.GEOMETRY_WORDS)"
    return _MODULE.format(
        module=module,
        name=declaration.name,
        expression=expression,
        descriptions='",", '.join(f"_arguments.describe({declared}), " for declared in types),
        take="\n            ".join([start, *take]),
        values="".join(f", _{i}" for i in range(len(types))),
    )
