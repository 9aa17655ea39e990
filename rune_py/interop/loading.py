"""`load`: from files or a bundle to a module of callable functions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

from rune_py._archives import is_archive
from rune_py._codegen import STRING, bound_kernels, is_package, snapshot_of_text, take_snapshot
from rune_py._util.values import Paths, as_paths, as_strings
from rune_py.build import BuildOptions
from rune_py.bundle import bundle_catalog
from rune_py.calling import Catalog, KernelModule
from rune_py.interop.jit import KernelSource
from rune_py.project import Project, find_project
from rune_py.target import Architecture, first_arch_to_load


def load(
    path: Paths = (),
    *,
    source: str | None = None,
    arch: str | Sequence[str] | None = None,
    include: Paths = (),
    defines: Mapping[str, object] | None = None,
    debug: bool = False,
    bindings: Sequence[str] = (),
) -> KernelModule:
    """Load kernels and ops from Mojo files and packages, or from a bundle made with `--python`.

    With no `path`, it loads the project's modules. `arch` lists the GPUs to build for (default: the
    project's, else each local one, else sm_80), and `include` and `defines` are the compiler's -I
    and -D. `debug` gives the kernels line tables. Each function is built when first named, from the
    files as they were at this call. Those in `bindings`, such as "scale[float32, 4]", are built at
    once, in one run of the compiler. It needs no GPU.

    `source` is Mojo code, in place of a `path`. It is treated as a file in the current folder, and
    errors call it "<string>".
    """
    paths = as_paths(path)
    if source is not None and (paths or not isinstance(source, str)):
        raise TypeError("`source` is a string of Mojo code, and takes the place of a path")
    if len(paths) == 1 and (
        is_archive(paths[0]) or (paths[0].is_dir() and not is_package(paths[0]))
    ):
        if arch or include or defines or debug:
            raise TypeError(
                "a bundle is already built, so it takes no arch, include, defines or debug"
            )
        catalog = bundle_catalog(paths[0])
    else:
        project = find_project(*paths[:1])
        archs = [str(Architecture.parse(name)) for name in as_strings(arch or project.arch)]
        options = BuildOptions(
            include=as_paths(include),
            defines=tuple(f"{name}={value}" for name, value in (defines or {}).items()),
            debug=bool(debug),
            project=project,
        )
        code = (paths or project.python_modules) if source is None else dedent(source)
        catalog = source_catalog(code, options, archs, as_strings(bindings))
    for expression, declaration in bound_kernels(
        catalog.declarations, as_strings(bindings)
    ).items():
        catalog.compiled(declaration, expression)
    return KernelModule(catalog)


def load_alone(path: Path) -> KernelModule:
    """Load one of Rune's own files, ignoring any user project that Rune is installed inside."""
    options = BuildOptions(project=Project(root=path.parent))
    return KernelModule(source_catalog([path], options, (), ()))


def source_catalog(
    code: Sequence[Path] | str, options: BuildOptions, archs: Sequence[str], bindings: Sequence[str]
) -> Catalog:
    """With no `archs`, each function is built for each GPU that it is called on."""
    is_local, archs = not archs, archs or [first_arch_to_load()]
    options = replace(options, arch=archs[0])
    if isinstance(code, str):
        name, snapshot = str(STRING), snapshot_of_text(code, options)
    else:
        name = ", ".join(str(path.absolute()) for path in code)
        snapshot = take_snapshot(code, options)
    source = KernelSource(snapshot, archs, for_every_card=is_local)
    source.build_all(bound_kernels(source.exports.declarations, bindings))
    return Catalog(name, source.exports.declarations, source.runtime, {}, source, archs)
