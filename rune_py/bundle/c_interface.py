"""Writing the C header of a bundle of ops, and the functions that it declares."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rune_py._errors import RuneError
from rune_py.calling import DTYPES, Argument, Declaration, Slot

_HEADER = """\
/* The ops of lib{name}.so. Written by Rune. Link with -l{name}.
 *
 * Arrays are in GPU memory, and their lengths, shapes and strides count elements. Null strides
 * mean a dense row-major array. An op queues its work and returns. It returns 0, or else
 * RUNE_REFUSED, RUNE_RAISED or RUNE_UNAVAILABLE, and then {name}_last_error() says why.
 */
#ifndef RUNE_LIBRARY_{name}_H
#define RUNE_LIBRARY_{name}_H

#include <stdbool.h>

#include "rune_convention.h"

#ifndef RUNE_QUEUE_DEFINED
#define RUNE_QUEUE_DEFINED
/* This machine cannot run the op: it has no driver, or no GPU that the op was built for. */
enum {{ RUNE_UNAVAILABLE = 3 }};

/* Where an op runs. A null RuneQueue, or one of zeros, means GPU 0 and CUDA's default stream.
 * `stream` is a cudaStream_t or a CUstream. `allocate`, if set, is called with `allocator`, and
 * returns scratch memory on a 128-byte boundary, or null. Free that after the op has returned, in
 * the order of the stream. With no `allocate`, scratch memory comes from MAX's pool. */
typedef struct {{
  int32_t device;
  void *stream;
  void *(*allocate)(void *allocator, int64_t bytes);
  void *allocator;
}} RuneQueue;
#endif

#ifdef __cplusplus
extern "C" {{
#endif

/* The message of this thread's last failed call. */
const char *{name}_last_error(void);
{declarations}
#ifdef __cplusplus
}}
#endif
#endif
"""
_SOURCE = """\
#define _GNU_SOURCE
#include "include/{name}.h"

static const struct {{ const char *target, *file; }} BUILDS[] = {{{builds}}};
static const char *const SYMBOLS[] = {{{symbols}}};

#include "dispatcher.h"

const char *{name}_last_error(void) {{ return last_error; }}
{definitions}"""
_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
_TYPES |= {name: f"{name}_t" for name in DTYPES if "int" in name}
# The keywords of C and C++, and the macros of their usual headers, that could name an argument.
_RESERVED = re.compile(
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|"
    "co_return|co_yield|compl|complex|concept|const|const_cast|consteval|constexpr|constinit|"
    "continue|decltype|default|delete|do|double|dynamic_cast|else|enum|errno|explicit|export|extern|"
    "false|float|for|friend|goto|if|inline|int|linux|long|mutable|namespace|new|noexcept|not|not_eq|"
    "nullptr|operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|"
    "return|short|signed|sizeof|static|static_assert|static_cast|stderr|stdin|stdout|struct|switch|"
    "template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|union|unix|unsigned|"
    r"using|virtual|void|volatile|while|xor|xor_eq|\w+_t|Rune\w*|[A-Z][A-Z0-9_]+|I"
)


@dataclass(frozen=True)
class COp:
    """A bound op. `symbol` names its export in each build."""

    declaration: Declaration
    expression: str
    symbol: str
    arguments: Sequence[Argument]
    alias: str | None = None

    def name(self, library: str, *, is_alias: bool = False) -> str:
        plain = _identifier(self.alias if is_alias and self.alias else self.symbol)
        return plain if plain.startswith(f"{library}_") else f"{library}_{plain}"


def library_name(source: Path) -> str:
    name = _identifier(source.absolute().name.removesuffix(".mojo"))
    return name if name[:1].isalpha() else f"ops_{name}".rstrip("_")


def c_header(library: str, ops: Sequence[COp]) -> str:
    names = [f"{library}_last_error", *(op.name(library) for op in ops)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise RuneError(f"two functions would both be {repeated[0]} in C", "Rename an op.")
    blocks = []
    for op in ops:
        function = _Function.of(library, op)
        about = " ".join(f"{op.expression}. {op.declaration.summary}".split())
        comment = re.sub(r"(?<=[*/])(?=[*/])", " ", about)
        listed = ",\n    ".join(f"{kind}{name}" for kind, name in function.parameters)
        blocks += [*function.structs, f"/* {comment} */\nint {function.name}(\n    {listed});"]
        if (alias := op.name(library, is_alias=True)) not in names:
            names.append(alias)
            blocks[-1] += f"\n#define {alias} {function.name}"
    return _HEADER.format(name=library, declarations="".join(f"\n{text}\n" for text in blocks))


def c_source(library: str, ops: Sequence[COp], files: Mapping[str, str]) -> str:
    """`files` maps each target to its build's name."""
    definitions = (_Function.of(library, op).definition(n) for n, op in enumerate(ops))
    return _SOURCE.format(
        name=library,
        builds=", ".join(f'{{"{target}", "{file}"}}' for target, file in files.items()),
        symbols=", ".join(f'"__tvm_ffi_{op.symbol}"' for op in ops),
        definitions="".join(definitions),
    )


@dataclass
class _Function:
    """A generated C function. `parameters` holds (type, name) pairs.

    The definition calls them p0, p1 and so on, so that no user's name can shadow one of Rune's.
    """

    name: str
    parameters: list[tuple[str, str]] = field(default_factory=list)
    structs: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    max_values: int = 1

    @classmethod
    def of(cls, library: str, op: COp) -> "_Function":
        function = cls(op.name(library))
        function._add("const RuneQueue *", "queue")
        for slot, argument in zip(op.declaration.arguments, op.arguments, strict=True):
            if argument.kind in ("pointer", "tensor", "view"):
                function._add_array(slot, argument)
            elif argument.kind == "key":
                function._add_numbers(replace(argument, kind="scalar", dtype=DTYPES["uint64"]))
            elif argument.kind == "list":
                raise RuneError(
                    f"{op.expression} takes a list of tensors, which its C function cannot",
                    "Leave it out with --exclude, or call its TVM FFI symbol in a --python bundle.",
                )
            else:
                function._add_numbers(argument)
        if op.declaration.returns:
            function._add_result(op)
        return function

    def definition(self, number: int) -> str:
        listed = ", ".join(f"{kind}p{i}" for i, (kind, _) in enumerate(self.parameters))
        lines = [
            f"RuneAny values[{self.max_values}], result = NONE;",
            "int count = 0;",
            *self.before,
            f'int status = dispatch(p0, {number}, "{self.name}", values, count, &result);',
            *self.after,
            "return status;",
        ]
        return f"\nint {self.name}({listed}) {{\n" + "".join(f"  {s}\n" for s in lines) + "}\n"

    def _add(self, kind: str, name: str) -> str:
        self.parameters.append((kind, _unique_name(name, [name for _, name in self.parameters])))
        return f"p{len(self.parameters) - 1}"

    def _pass(self, values: Sequence[str], unless_null: str | None) -> None:
        self.max_values += len(values)
        given = " ".join(f"values[count++] = {value};" for value in values)
        absent = "values[count++] = NONE;"
        self.before.append(
            f"if ({unless_null}) {{ {given} }} else {absent}" if unless_null else given
        )

    def _add_array(self, slot: Slot, argument: Argument) -> None:
        element = _TYPES.get(argument.dtype.name, "void")
        data = self._add(f"{'' if argument.writable else 'const '}{element} *", slot.name)
        rank, strides = "1", "NULL"
        if argument.kind != "pointer":
            is_fixed = argument.kind == "tensor"
            rank = (
                str(len(argument.shape)) if is_fixed else self._add("int32_t ", f"{slot.name}_rank")
            )
            shape = self._add("const int64_t *", f"{slot.name}_shape")
            strides = self._add("const int64_t *", f"{slot.name}_strides")
        elif slot.value_type.startswith("Pointer["):
            # A pointer has no length. Pass 1, or 0 for null, since only an empty array may be null.
            shape = f"&(int64_t){{{data} != NULL}}"
        else:
            shape = "&" + self._add("int64_t ", f"{slot.name}_length")
        fields = f"RUNE_CUDA, 0, {rank}, {argument.dtype.dlpack}, (int64_t *){shape}"
        self.before.append(
            f"RuneTensor {data}_array = {{(void *){data}, {fields}, (int64_t *){strides}, 0}};"
        )
        self._pass([f"array(&{data}_array)"], data if argument.optional else None)

    def _add_numbers(self, argument: Argument) -> None:
        kind = self._declare(argument, f"{self.name}_{_identifier(argument.name)}")
        name = self._add(f"const {kind} *" if argument.optional else f"{kind} ", argument.name)
        held = f"(*{name})" if argument.optional else name
        self._pass(list(_numbers(argument, held)), name if argument.optional else None)

    def _declare(self, argument: Argument, name: str) -> str:
        """Return the type of a number or a struct. C has no type for the narrow floats."""
        if argument.kind == "scalar":
            return _TYPES.get(argument.dtype.name, "float")
        lines = [
            f"  {self._declare(inner, f'{name}_{member}')} {member};\n"
            for member, inner in _members(argument)
        ]
        self.structs.append(f"typedef struct {{\n{''.join(lines)}}} {name}_t;")
        return f"{name}_t"

    def _add_result(self, op: COp) -> None:
        spelled = op.declaration.returns
        if named := re.fullmatch(r"Scalar\[(\w+)\]", spelled):
            bound = re.search(rf"\b{named[1]}=DType\.(\w+)[,\]]", op.expression)
            spelled = bound[1] if bound else spelled
        kinds = {"bool": "bool", r"byte|uint\d*": "uint64_t", r"int\d*": "int64_t"}
        kinds[r"b?float\w+"] = "double"
        found = (kind for pattern, kind in kinds.items() if re.fullmatch(pattern, spelled.lower()))
        kind = next(found, "RuneAny")
        value = {"double": "real_of(result)", "RuneAny": "result"}.get(kind, "result.value")
        name = self._add(f"{kind} *", "result")
        self.after.append(f"if (!status && {name}) *{name} = {value};")


def _numbers(argument: Argument, held: str) -> Iterator[str]:
    if argument.kind == "struct":
        for member, inner in _members(argument):
            yield from _numbers(inner, f"{held}.{member}")
    elif argument.dtype.name == "uint64":
        yield f"unsigned_integer({held})"
    else:
        yield f"{'integer' if argument.dtype.is_integer else 'real'}({held})"


def _members(struct: Argument) -> list[tuple[str, Argument]]:
    names: list[str] = []
    for inner in struct.fields:
        names.append(_unique_name(inner.name, names))
    return list(zip(names, struct.fields, strict=True))


def _identifier(text: str) -> str:
    """Collapse underscores too, since C++ reserves every name with two in a row."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


def _unique_name(wanted: str, taken: Sequence[str]) -> str:
    name = _identifier(wanted)
    name = name if name[:1].isalpha() else f"argument{name}"
    name += "_arg" if _RESERVED.fullmatch(name) else ""
    while name in taken:
        name += "_arg"
    return name
