"""Building what Python loads: a small module for each kernel, and the runtime that they share."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py import _files
from rune_py._paths import mojo_include_dir
from rune_py.build import BuildError, BuildOptions, build
from rune_py.build.compile import document
from rune_py.build.imports import implicit_folders, read_sources
from rune_py.build.options import require_folders
from rune_py.bundle_format import FASTCALL_NAME, SUPPORT_NAME
from rune_py.interop.declarations import Declaration, read_declarations
from rune_py.target import DEFAULT_ARCH
from rune_py.toolchain import compile_helper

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
    """A Mojo file and its imports as they were when it was loaded. Its kernels are built later.

    `imports` maps each search folder to its files, and to None for each package's folder. It is
    None in the pickles of Rune 0.1.0, whose imports are read from the disk.
    """

    path: Path
    text: bytes
    options: BuildOptions
    imports: dict[Path, dict[Path, bytes | None]] | None = None

    @classmethod
    def read(cls, path: Path, options: BuildOptions) -> "Source":
        require_folders(options)
        found = read_sources(path, [folder.absolute() for folder in options.include])
        held = {**dict.fromkeys(found.packages), **found.files}
        theirs = [p for p in held if not p.is_relative_to(mojo_include_dir() / "rune")]
        imports = {
            folder: {p.relative_to(folder): held[p] for p in theirs if p.is_relative_to(folder)}
            for folder in found.folders
        }
        return cls(path, found.files[path], options, imports)

    def declarations(self) -> dict[str, Declaration]:
        with self._copied() as (copy, options):
            return read_declarations(json.loads(document(copy, options)))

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
        with _files.scratch_folder() as scratch:
            copy = scratch / f"py_{re.sub(r'[^A-Za-z0-9_]', '_', self.path.stem)}.mojo"
            copy.write_bytes(self.text)
            folders = self._write_imports(scratch)
            try:
                yield copy, _library_options(replace(self.options, include=tuple(folders)))
            except BuildError as error:
                place = re.escape(str(scratch))
                message = re.sub(
                    rf"^{place}/kernel_\w+\.mojo(?= does not compile)|(?:{place}/)?{copy.name}",
                    lambda _: str(self.path),
                    error.message,
                )
                for written, original in folders.items():
                    message = message.replace(f"{written}/", f"{original}/")
                raise BuildError(message, error.hint) from None

    def _write_imports(self, scratch: Path) -> dict[Path, Path]:
        """Map each folder to import from to the user's folder that it stands for."""
        if self.imports is None:
            beside = filter(Path.is_dir, implicit_folders(self.path))
            return {folder: folder for folder in (*beside, *self.options.include)}
        folders = {scratch / f".{i}": folder for i, folder in enumerate(self.imports)}
        for written, folder in folders.items():
            written.mkdir()
            for name, content in self.imports[folder].items():
                path = written / name
                (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
                if content is not None:
                    path.write_bytes(content)
        return folders


def build_runtime(folder: Path, options: BuildOptions) -> list[Path]:
    """Build the two libraries that every kernel's module needs beside Modular's."""
    # It holds no kernel, so one build serves every GPU.
    plain = BuildOptions(arch=DEFAULT_ARCH, cpu=options.cpu, toolchain=options.toolchain)
    build(_HERE / "mojo/support.mojo", folder / SUPPORT_NAME, _library_options(plain))
    compile_helper(_HERE / "fastcall.c", folder / FASTCALL_NAME, "-O2", "-shared", "-fPIC")
    return [folder / SUPPORT_NAME, folder / FASTCALL_NAME]


def _library_options(options: BuildOptions) -> BuildOptions:
    include = (_HERE / "mojo", *options.include)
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
