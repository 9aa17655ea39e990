"""Type stubs for a library's kernels and ops, from their Mojo declarations."""

import keyword
import re
from collections.abc import Iterable, Sequence

from rune_py.calling import Declaration, Slot

# A Mojo function may be named `int` or `float`, so the stub refers to built-ins through `_b`.
_PREAMBLE = """\
import builtins as _b
from collections.abc import Sequence as _Sequence
from typing import Any as _Any, Protocol as _Protocol, Self as _Self

from {measurement_module} import Measurement as _Measurement

class _DLPack(_Protocol):
    def __dlpack__(self, *args: _Any, **named: _Any) -> _Any: ...

class _CudaArray(_Protocol):
    @_b.property
    def __cuda_array_interface__(self) -> _Any: ...

_Array = _DLPack | _CudaArray
_Arrays = _Sequence[_Array]
_Sizes = _b.int | _b.tuple[_b.int, ...]
"""
_SCALAR_TYPES = {
    r"Bool": "_b.bool",
    r"Byte|U?Int\d*": "_b.int",
    r"B?Float\w+|Scalar\[.*\]": "_b.float",
}
_DEVICE = {"device": "_b.int | None"}
_STREAM = {"stream": "_b.object"}
_GEOMETRY = {"grid": "_Sizes | None", "block": "_Sizes", "count": "_b.int | None"}
_GEOMETRY["shared_mem_bytes"] = "_b.int"
_TIMING = {"bytes": "_b.int", "flops": "_b.int", "cold_l2": "_b.bool"}
_TIMING |= {"max_noise": "_b.float", "max_seconds": "_b.float"}


def package_stub(errors_module: str) -> str:
    names = ", ".join(f"{name} as {name}" for name in ("GpuError", "NoGpuError", "RuneError"))
    return f"from . import ops as ops\nfrom {errors_module} import {names}\n"


def ops_stub(declarations: Iterable[Declaration], measurement_module: str) -> str:
    """`measurement_module` is the module from which the stub imports `Measurement`."""
    named = (declaration for declaration in declarations if not keyword.iskeyword(declaration.name))
    preamble = _PREAMBLE.format(measurement_module=measurement_module)
    return "\n".join([preamble, *map(_function, named)])


def _function(declaration: Declaration) -> str:
    common = _DEVICE if declaration.is_op else _GEOMETRY | _DEVICE
    result = _scalar_type(declaration.returns) if declaration.returns else "None"
    call_parameters = _parameters(declaration.arguments, common | _STREAM)
    bench_parameters = _parameters(declaration.arguments, common | _TIMING)
    lines = [
        f"class _{declaration.name}_function:",
        f"    def __call__({call_parameters}) -> {result}:",
        f"        {declaration.summary or str(declaration)!r}",
        f"    def bench({bench_parameters}) -> _Measurement: ...",
    ]
    if declaration.parameters:
        lines += [
            "    def __getitem__(self, values: _b.object) -> _Self: ...",
            "    def bind(self, /, *values: _b.object, **named: _b.object) -> _Self: ...",
        ]
    if declaration.is_op:
        lines += ["    def to_tvm_ffi(self, device: _b.int = ...) -> _Any: ..."]
    return "\n".join([*lines, "", f"{declaration.name}: _{declaration.name}_function", ""])


def _parameters(slots: Sequence[Slot], keywords: dict[str, str]) -> str:
    """Format a parameter list.

    An argument is positional-only if its name is a Python keyword or one of the call's own options.
    """
    names = [slot.name for slot in slots]
    keywords = {
        name: kind for name, kind in keywords.items() if name != "count" or name not in names
    }
    reserved = (*keywords, "self")
    renamed = [i for i, s in enumerate(slots) if s.name != s.python_name or s.name in reserved]
    positional_only_count = max(renamed, default=-1) + 1
    # A positional-only argument can have a default only if no required argument follows it.
    last_required = max((i for i, slot in enumerate(slots) if not slot.can_be_omitted), default=-1)
    parts, has_default, has_star = ["self"], False, False
    for i, slot in enumerate(slots):
        name = f"_{i}_{slot.python_name}" if i in renamed else slot.name
        is_optional = slot.can_be_omitted and (i >= positional_only_count or i > last_required)
        if has_default and not is_optional and not has_star:
            parts, has_star = [*parts, "*"], True
        has_default |= is_optional
        parts.append(f"{name}: {_type(slot)}{' = ...' if is_optional else ''}")
        parts += ["/"] if i + 1 == positional_only_count else []
    parts += [] if has_star else ["*"]
    return ", ".join([*parts, *(f"{name}: {kind} = ..." for name, kind in keywords.items())])


def _type(slot: Slot) -> str:
    annotation = "_Array" if slot.is_array else _scalar_type(slot.value_type)
    if slot.is_list or slot.is_key:
        annotation = "_Arrays" if slot.is_list else "_Array | _b.int"
    return f"{annotation} | None" if slot.is_optional else annotation


def _scalar_type(mojo_type: str) -> str:
    """The Python type for a Mojo scalar. A struct is `object`: it may be a tuple or a dict."""
    kinds = (kind for pattern, kind in _SCALAR_TYPES.items() if re.fullmatch(pattern, mojo_type))
    return next(kinds, "_b.object")
