"""`KernelModule`, which `load` returns, and the templates that bind a function's parameters."""

from collections.abc import Iterator, Sequence
from typing import Any

from .arrays import Array, read_array
from .binding import bind, format_binding, infer
from .catalog import Catalog
from .compiled import function_of
from .declarations import Declaration, Slot
from .entry import Entry
from .function import Function, KernelCalls, OpCalls
from .pickling import Reduced, reduced
from .signature import checked_list, with_argument_name


class KernelModule:
    """A file's kernels and ops, as attributes. Iterating gives their names."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __repr__(self) -> str:
        return f"<Mojo kernels of {self._catalog.name}: {', '.join(self)}>"

    def __reduce__(self) -> Reduced:
        return reduced("module", catalog=self._catalog)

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
            kind = "an op" if declaration.is_op else "a kernel"
            raise TypeError(f"{declaration} cannot be {kind}: {declaration.obstacle}")
        template = template_of(self._catalog, declaration, {})
        function: Function = template if declaration.parameters else template.bind()
        if self._catalog.module:
            function._installed_as = (self._catalog.module, name, None)
        setattr(self, name, function)
        return function


class _Template(Function):
    def __init__(self, catalog: Catalog, declaration: Declaration, bound: dict[str, str]) -> None:
        super().__init__(declaration, catalog.runtime)
        self._catalog, self._bound = catalog, bound
        self._children: dict[object, Function] = {}

    def __reduce__(self) -> Reduced:
        catalog, declaration = self._catalog, self._declaration
        return reduced("template", catalog=catalog, declaration=declaration, bound=self._bound)

    def __getitem__(self, values: object) -> Any:
        return self.bind(*values) if isinstance(values, tuple) else self.bind(values)

    def bind(self, /, *values: object, **named: object) -> Any:
        """Return a Kernel or an Op, or a template while a parameter with no default is unbound."""
        if (key := repr((values, named))) not in self._children:
            given = bind(self._declaration, self._bound, values, named)
            self._children[key] = self._with_parameters(self._bound | given)
        return self._children[key]

    def _with_parameters(self, bound: dict[str, str]) -> Function:
        catalog, declaration = self._catalog, self._declaration
        if (key := frozenset(bound.items())) not in self._children:
            child: Function
            if all(slot.name in bound or slot.has_default for slot in declaration.parameters):
                build = catalog.compiled(declaration, format_binding(declaration, bound))
                child = function_of(declaration, build)
            else:
                child = type(self)(catalog, declaration, bound)
            if catalog.module:
                child._installed_as = (catalog.module, declaration.name, bound)
            self._children[key] = child
        return self._children[key]

    def _entry_for(self, values: Sequence[object]) -> Entry:
        arrays = {}
        for slot, value in zip(self._declaration.arguments, values, strict=True):
            is_given = slot.is_array and not (value is None and slot.is_optional)
            if is_given and any(map(slot.mentions, self._declaration.parameters)):
                with with_argument_name(self.__name__, slot.name):
                    for array in checked_list(value)[:1] if slot.is_list else [value]:
                        arrays[slot] = read_array(array, self._support.read_dlpack)
        return self._entry_for_arrays(arrays)

    def _entry_for_arrays(self, arrays: dict[Slot, Array]) -> Entry:
        child: Function = self.bind(**infer(self._declaration, self._bound, arrays))
        if isinstance(child, _Template):
            unbound = (s for s in self._declaration.parameters if s.name not in child._bound)
            missing = next(slot.name for slot in unbound if not slot.has_default)
            raise TypeError(f"{self._declaration} needs a value for {missing!r}: give it to `bind`")
        return child._entry_for_arrays(arrays)


class KernelTemplate(_Template, KernelCalls):
    """A parametric kernel. `template[a, b]` and `template.bind(name=a)` give its parameters.

    A call takes any DType or TensorLayout that is still unbound from the arrays.
    """

    def __repr__(self) -> str:
        return f"<parametric Mojo kernel {self._declaration}>"


class OpTemplate(_Template, OpCalls):
    """A parametric op. It is bound, and infers its parameters, as a `KernelTemplate` is."""

    def __repr__(self) -> str:
        return f"<parametric Mojo op {self._declaration}>"


def template_of(
    catalog: Catalog, declaration: Declaration, bound: dict[str, str]
) -> KernelTemplate | OpTemplate:
    return (OpTemplate if declaration.is_op else KernelTemplate)(catalog, declaration, bound)
