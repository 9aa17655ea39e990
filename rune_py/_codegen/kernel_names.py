"""Giving a library's kernels the names of their functions, which profilers and sanitizers show.

Mojo's own symbol is the first 32 characters of the module, the function and its types, then a code
for the punctuation among those, and then a hash. `py_ops_scale_DType6A6AcB6A6A_5f1882d34fb33b58`
becomes `scale_5f1882d3`, which is the form that Mojo gives a kernel with `@__name`.

A building block's kernel takes the name of the op that launches it: `rune_rows` becomes
`rms_norm_rows`. One that several ops share keeps `rune_`.
"""

import re
from collections.abc import Iterable, Mapping

from rune_py.binary import reachable_strings

_MANGLED = re.compile(r"(\w+?)6A6A[0-9A-Za-z]*_([0-9a-f]{8})[0-9a-f]{8}")
_KEPT_CHARACTERS = 32
# names.mojo leaves this room in the symbol.
_BLOCK_KERNEL = re.compile(r"rune(_\w+)_0{32}(_[0-9a-f]{8})")


def with_readable_names(
    library: bytes, symbols: Iterable[str], functions: Iterable[tuple[str, str]]
) -> bytes:
    """`functions` are pairs of a module and a function in it. No offset in the library changes."""
    functions = list(functions)
    for symbol in set(symbols):
        if (name := readable_name(symbol, functions)) and f"{symbol}\0".encode() in library:
            library = _renamed(library, symbol.encode(), name.encode())
    return library


def with_op_names(library: bytes, symbols: Iterable[str], ops: Mapping[str, str]) -> bytes:
    """`ops` maps each op's exported symbol to its name."""
    kernels = {symbol: parts for symbol in symbols if (parts := _BLOCK_KERNEL.fullmatch(symbol))}
    if len(set(ops.values())) > 1 and kernels:
        launched = reachable_strings(library, ops, kernels)
    else:
        launched = {export: set(kernels) for export in ops}
    for symbol, parts in kernels.items():
        names = {name for export, name in ops.items() if symbol in launched[export]}
        op = names.pop() if len(names) == 1 and min(names).isascii() else "rune"
        suffix = parts[1] + parts[2]
        name = op[: len(symbol) - len(suffix)] + suffix
        library = _renamed(library, symbol.encode(), name.encode())
    return library


def readable_name(symbol: str, functions: Iterable[tuple[str, str]]) -> str | None:
    """Return None if the symbol is not mangled by Mojo, or matches several functions."""
    if not (parts := _MANGLED.fullmatch(symbol)):
        return None
    complete, truncated = set(), set()
    for module, function in functions:
        path = f"{module}.{function}".replace(".", "::")
        start = re.sub(r":+", "_", path[:_KEPT_CHARACTERS].rstrip(":"))
        if len(path) >= _KEPT_CHARACTERS:
            truncated |= {function} if parts[1] == start else set()
        elif f"{parts[1]}_".startswith(f"{start}_"):
            complete.add(function)
    # The longest name wins: `scale_rows_Pointer` belongs to `scale_rows`, not to `scale`.
    found = truncated or ({max(complete, key=len)} if complete else set())
    if len(found) != 1 or not (function := found.pop()).isascii():
        return None
    return f"{function[: len(symbol) - 9]}_{parts[2]}"


def _renamed(library: bytes, old: bytes, new: bytes) -> bytes:
    """The host's copy of the name is a C string, and in PTX it also starts other identifiers."""
    library = library.replace(old + b"\0", new.ljust(len(old) + 1, b"\0"))
    return re.sub(old + rb"([\w$]*)", lambda use: (new + use[1]).ljust(len(use[0])), library)
