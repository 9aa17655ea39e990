"""`load`, and the objects through which Python reaches a file's kernels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rune_py._values import Paths, as_paths, listed
from rune_py.build import BuildOptions
from rune_py.bundle_format import is_archive
from rune_py.interop.arrays import read_array
from rune_py.interop.binding import bind, spell
from rune_py.interop.catalog import Catalog, bundle_catalog, source_catalog
from rune_py.interop.declarations import Declaration
from rune_py.interop.glue import KernelSource
from rune_py.interop.kernel import Kernel, Measurement
from rune_py.interop.signature import naming, order_arguments
from rune_py.interop.snapshot import is_package
from rune_py.project import find_project
from rune_py.target import Architecture, default_arch

_INFERRED_TYPES = ("DType", "TensorLayout")


def load(
    path: Paths = (),
    *,
    arch: str | Sequence[str] | None = None,
    include: Paths = (),
    defines: Mapping[str, object] | None = None,
) -> "KernelModule":
    """Load kernels from Mojo files and packages, or from a bundle made with `--python`.

    With no `path`, it loads the project's modules. `arch` lists the GPUs to build for (default: the
    project's, else the local one, else sm_80), and `include` and `defines` are the compiler's -I
    and -D. Each kernel is built when first named, from the files as they were at this call. It
    needs no GPU.
    """
    paths = as_paths(path)
    if len(paths) == 1 and (
        is_archive(paths[0]) or (paths[0].is_dir() and not is_package(paths[0]))
    ):
        if arch or include or defines:
            raise TypeError("a bundle is already built, so it takes no arch, include or defines")
        return KernelModule(bundle_catalog(paths[0]))
    project = find_project(*paths[:1])
    # Starting CUDA here would leave it unusable in any worker that the caller forks.
    names = listed(arch or project.arch or default_arch(in_child_process=True))
    archs = [str(Architecture.parse(name)) for name in names]
    options = BuildOptions(
        arch=archs[0],
        include=as_paths(include),
        defines=tuple(f"{name}={value}" for name, value in (defines or {}).items()),
        project=project,
    )
    source = KernelSource.read(paths := paths or project.python_modules, options)
    name = ", ".join(str(path.absolute()) for path in paths)
    return KernelModule(source_catalog(name, source, archs))


class KernelModule:
    """A file's kernels, as attributes. Iterating gives their names."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __repr__(self) -> str:
        return f"<Mojo kernels of {self._catalog.name}: {', '.join(self)}>"

    def __reduce__(self) -> tuple[type["KernelModule"], tuple[Catalog]]:
        return KernelModule, (self._catalog,)

    def __iter__(self) -> Iterator[str]:
        return (name for name, found in self._catalog.declarations.items() if not found.obstacle)

    def __dir__(self) -> list[str]:
        return list(self)

    def __getattr__(self, name: str) -> Any:
        declaration = self._catalog.declarations.get(name)
        if declaration is None:
            known = ", ".join(self) or "none"
            raise AttributeError(f"{self._catalog.name} has no kernel {name!r}; it has: {known}")
        if declaration.obstacle:
            raise TypeError(f"{declaration} cannot be a kernel: {declaration.obstacle}")
        template = KernelTemplate(self._catalog, declaration, {})
        setattr(self, name, template if declaration.parameters else template.bind())
        return getattr(self, name)


class KernelTemplate:
    """A parametric kernel. `template[a, b]` and `template.bind(name=a)` give its parameters.

    A call takes any DType or TensorLayout that is still unbound from the arrays.
    """

    def __init__(self, catalog: Catalog, declaration: Declaration, bound: dict[str, str]) -> None:
        self._catalog, self._declaration, self._bound = catalog, declaration, bound
        self._children: dict[object, Kernel | KernelTemplate] = {}
        self.__name__, self.__doc__ = declaration.name, declaration.summary

    def __repr__(self) -> str:
        return f"<parametric Mojo kernel {self._declaration}>"

    def __reduce__(self) -> tuple[type["KernelTemplate"], tuple[object, ...]]:
        return KernelTemplate, (self._catalog, self._declaration, self._bound)

    def __getitem__(self, values: object) -> Any:
        return self.bind(*values) if isinstance(values, tuple) else self.bind(values)

    def bind(self, /, *values: object, **named: object) -> Any:
        """Return a Kernel, or a KernelTemplate while a parameter with no default is unbound."""
        key = repr((values, named))
        if key not in self._children:
            bound = self._bound | bind(self._declaration, self._bound, values, named)
            if all(s.name in bound or s.has_default for s in self._declaration.parameters):
                builds = self._catalog.compiled(self._declaration, spell(self._declaration, bound))
                self._children[key] = Kernel(self._declaration, builds, self._catalog.runtime)
            else:
                self._children[key] = KernelTemplate(self._catalog, self._declaration, bound)
        return self._children[key]

    def __call__(self, /, *args: object, **options: Any) -> None:
        self._infer(args, options)(*args, **options)

    def bench(self, /, *args: object, **options: Any) -> Measurement:
        return self._infer(args, options).bench(*args, **options)

    def _infer(self, args: tuple[object, ...], options: dict[str, object]) -> Kernel:
        declaration, inferred = self._declaration, {}
        named = {s.name: options[s.name] for s in declaration.arguments if s.name in options}
        given = list(
            zip(declaration.arguments, order_arguments(declaration, args, named), strict=True)
        )
        arrays = [
            (s, value) for s, value in given if s.type.startswith(("Pointer[", "TileTensor["))
        ]
        for parameter in declaration.parameters:
            if parameter.name in self._bound or parameter.type not in _INFERRED_TYPES:
                continue
            for slot, value in [pair for pair in arrays if pair[0].mentions(parameter)][:1]:
                reader = self._catalog.runtime.support.read_dlpack
                array = naming(declaration.name, slot.name, read_array, value, reader)
                is_dtype = parameter.type == "DType"
                inferred[parameter.name] = array.dtype if is_dtype else (None,) * len(array.shape)
        kernel = self.bind(**inferred)
        if isinstance(kernel, KernelTemplate):
            missing = [s.name for s in declaration.parameters if s.name not in kernel._bound]
            raise TypeError(f"{declaration} needs a value for {missing[0]!r}: give it to `bind`")
        assert isinstance(kernel, Kernel)
        return kernel
