"""Generating the Mojo module that exports bound functions with the ABI of convention.h."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rune_py._codegen.size_dispatch import SizeDispatch
from rune_py.calling import Declaration, Slot

_IMPORTS = """\
import rune_interop.arguments as _arguments
from rune_interop.foreign import Text as _Text, stack_alloc as _stack_alloc
from rune_interop.reader import Reader as _Reader
"""
# A parameter's value may name anything that the user's module could.
_SCOPE = """\
from rune.gpu import *
from {module} import *
from layout.tile_layout import Layout as _TileLayout
"""
_COMMON = """
from _rune_bound_{scope} import _bound_{n}

comptime _Of_{n}[
    {types}_Result: AnyType, //, function: def({signature}) raises thin -> _Result
] = _arguments.Types[{declared}].listed
comptime _Declared_{n} = _Of_{n}[_bound_{n}]
comptime _passable_{n} = {passable}


@export("rune_describe_{symbol}")
def _describe_{n}(address: Int, capacity: Int) abi("C") -> Int:
    {variables}
    var text = _Text(address, capacity)
    text.add("[")
    {describe}
    text.add("]")
    return text.length
"""
# defaults.mojo says how this works.
_DEFAULTS = """

def _stand_in_{n}({arguments}){returns}:
    comptime if _passable_{n}:
        {writes}
    return{result}


@export("rune_defaults_{symbol}")
def _defaults_{n}(address: Int, capacity: Int) abi("C") -> Int:
    var text = _defaults.report["rune_defaults_{symbol}"]()
    text[] = _Text(address, capacity)
    var function = _bound_{n}
    function = _stand_in_{n}
    try:
        _ = function({required})
    except:
        pass
    return text[].length
"""
_KERNEL = """

@export("rune_code_{symbol}")
def _code_{n}(address: Int, capacity: Int) abi("C") -> Int:
    var text = _Text(address, capacity)
    comptime if _passable_{n}:
        _kernel.write_code[_bound_{n}](text)
    return text.length


@export("rune_kernel_{symbol}")
def _launch_{n}(launch: Int, values: Int, count: Int32, result: Int) abi("C") -> Int32:
    var reader = _Reader(values, Int(count))
    var parameters = _stack_alloc[Int, {count} + 1]()
    var end = parameters
    comptime if _passable_{n}:
        {body}
    return _kernel.enqueue(launch, reader, parameters, end)
"""
_OP = """

def _run_{n}(mut call: _op.Call) raises:
    comptime if _passable_{n}:
        {body}
    else:
        raise Error("it has an argument that cannot be passed")
"""
_EXPORT = """

@export("__tvm_ffi_{symbol}")
def _dispatch_{symbol}(handle: Int, values: Int, count: Int32, result: Int) abi("C") -> Int32:
    return _op.dispatch[{bindings}]("{name}", handle, values, count, result)
"""
_PLAIN_VALUE = re.compile(r"\w+=(?:DType\.)?([A-Za-z0-9]+(?:_[a-z0-9]+)?)")


@dataclass(frozen=True)
class Binding:
    """A function with its parameters bound.

    `expression` spells it under its Python name. `module` defines it as `name`, in the snapshot's
    `file`.
    """

    declaration: Declaration
    expression: str
    file: str
    module: str
    name: str

    @property
    def symbol(self) -> str:
        """The stem of its exports: `scale__float32__4`, or a hash if a value is no identifier."""
        name, _, listed = self.expression.removesuffix("]").partition("[")
        values = [_PLAIN_VALUE.fullmatch(value) for value in listed.split(", ") if listed]
        if all(values) and len(values) in (0, len(self.declaration.parameters)):
            return "__".join([name, *(value[1] for value in values if value)])
        return f"{name}__{hashlib.sha256(self.expression.encode()).hexdigest()[:8]}"

    @property
    def alias(self) -> str | None:
        """A second name such as `scale__float32`, if only trailing parameters are unbound."""
        name, _, listed = self.expression.removesuffix("]").partition("[")
        values = [_PLAIN_VALUE.fullmatch(value) for value in listed.split(", ")]
        first = [slot.name for slot in self.declaration.parameters[:-1]][: len(values)]
        if [value and value[0].partition("=")[0] for value in values] != first:
            return None
        return "__".join([name, *(value[1] for value in values if value)])


def wrapper_modules(
    bindings: Sequence[Binding],
    choices: Mapping[Binding, SizeDispatch],
    forked: Collection[Binding],
    *,
    can_run_dry: bool,
) -> dict[str, str]:
    """Return the module to build, and one that binds the functions of each user module.

    An op among `choices` runs one of its tuned configs in place of its own binding. One among
    `forked` runs on its context's stream, as a function of a DeviceContext does. The others
    `can_run_dry` if they reach the GPU only through their queue's methods.
    """
    scopes = list(dict.fromkeys(binding.module for binding in bindings))
    main = [_IMPORTS]
    # These modules are slow to compile, so each is imported only if needed.
    if any(binding.declaration.is_op for binding in bindings):
        main.append("import rune_interop.op as _op\n")
    if not all(binding.declaration.is_op for binding in bindings):
        main.append("import rune_interop.kernel as _kernel\n")
    slots = [slot for binding in bindings for slot in binding.declaration.arguments]
    if any(_reader_module(slot) == "_tensors" for slot in slots):
        main.append("import rune_interop.tensors as _tensors\n")
    if any(_reader_module(slot) == "_views" for slot in slots):
        main.append("import rune_interop.views as _views\n")
    if any(slot.has_computed_default for slot in slots):
        main.append("import rune_interop.defaults as _defaults\n")
    if choices:
        main.append("import rune_interop.nearest as _nearest\n")
    for n, binding in enumerate(bindings):
        scope, choice = scopes.index(binding.module), choices.get(binding)
        forks = binding in forked
        queue = f"call.queue(forks={forks}, can_run_dry={can_run_dry and not forks})"
        main.append(_binding_text(binding, n, scope, choice, queue))
    main += _op_exports(bindings)
    bound = {f"_rune_bound_{i}": _scope_text(m, bindings, choices) for i, m in enumerate(scopes)}
    return {"_rune_exports": "".join(main), **bound}


def _scope_text(
    module: str, bindings: Sequence[Binding], choices: Mapping[Binding, SizeDispatch]
) -> str:
    lines, needs_scope = [], False
    for n, binding in enumerate(bindings):
        if binding.module != module:
            continue
        lines.append(f"from {module} import {binding.name} as _named_{n}\n")
        configs = choices[binding].aliases(n) if binding in choices else {}
        for alias, expression in {f"_bound_{n}": binding.expression, **configs}.items():
            parameters = expression.removeprefix(binding.declaration.name)
            needs_scope |= bool(re.search(r"[A-Za-z_]", re.sub(r"\w+=|DType\.\w+", "", parameters)))
            # Empty brackets bind the defaults of an alias, but not those of a function.
            lines += [f"comptime {alias}_open = _named_{n}\n"] if parameters == "[]" else []
            function = f"{alias}_open" if parameters == "[]" else f"_named_{n}"
            lines.append(f"comptime {alias} = {function}{parameters}\n")
    return (_SCOPE.format(module=module) if needs_scope else "") + "".join(lines)


def _binding_text(
    binding: Binding, n: int, scope: int, choice: SizeDispatch | None, queue: str
) -> str:
    declaration, slots = binding.declaration, binding.declaration.arguments
    types = [f"_T{i}" for i in range(len(slots))]
    first = ["_First"] if declaration.is_op else []
    positional = [t for t, slot in zip(types, slots, strict=True) if not slot.keyword_only]
    keywords = [f"{s.name}: {t}" for t, s in zip(types, slots, strict=True) if s.keyword_only]
    signature = [*first, *positional, *(["/"] if first or positional else [])]
    variables = [line for i, slot in enumerate(slots) for line in _declare_variables(slot, i, n)]
    described = [
        f"{_reader_module(slot)}.describe(text, {_value_variable(slot, i)})"
        for i, slot in enumerate(slots)
    ]
    text = _COMMON.format(
        n=n,
        scope=scope,
        symbol=binding.symbol,
        types="".join(f"{name}: AnyType, " for name in (*first, *types)),
        signature=", ".join([*signature, *(["*", *keywords] if keywords else [])]),
        declared=", ".join([*types, *first, *(["_Result"] if declaration.returns else [])]),
        passable=" and ".join(_passable(slots, n)) or "True",
        variables="\n    ".join(variables),
        describe='\n    text.add(", ")\n    '.join(described),
    )
    if any(slot.has_computed_default for slot in slots):
        text += _defaults_text(binding, n)
    reader = "call.reader" if declaration.is_op else "reader"
    body = variables + [line for i, slot in enumerate(slots) for line in _read(slot, i, reader)]
    if declaration.is_op:
        text += choice.definitions(n, scope, binding.symbol) if choice else ""
        # A list owns memory, so a variable takes it, and frees it on every path.
        body += [f"var _{i}_list = _{i}.unsafe_take_pointee()" for i in _lists(slots)]
        body += _call(declaration, n, choice, queue)
        return text + _OP.format(n=n, body="\n        ".join(body))
    body += [f"_kernel.add_parameter(end, _{i})" for i in range(len(slots))]
    return text + _KERNEL.format(
        n=n, symbol=binding.symbol, count=len(slots), body="\n        ".join(body or ["pass"])
    )


def _defaults_text(binding: Binding, n: int) -> str:
    """`_Declared` lists the types of the arguments, of an op's first one, and of its result."""
    declaration, slots = binding.declaration, binding.declaration.arguments
    numbered = list(enumerate(slots))
    numbered[:0] = [(len(slots), Slot("_first", ""))] if declaration.is_op else []
    arguments = [f"`{slot.name}`: _Declared_{n}[{i}]" for i, slot in numbered]
    if keywords := sum(slot.keyword_only for slot in slots):
        arguments.insert(-keywords, "*")
    required = (
        f"{f'{slot.name}=' if slot.keyword_only else ''}_stack_alloc[_Declared_{n}[{i}]]()[]"
        for i, slot in numbered
        if not slot.has_default
    )
    report = f'_defaults.report["rune_defaults_{binding.symbol}"]()[]'
    writes = (
        f"_defaults.write({report}, {i}, `{slot.name}`)"
        for i, slot in numbered
        if slot.has_computed_default
    )
    return _DEFAULTS.format(
        n=n,
        symbol=binding.symbol,
        arguments=", ".join(arguments),
        returns=f" -> _Declared_{n}[{len(numbered)}]" if declaration.returns else "",
        result=" {}" if declaration.returns else "",
        writes="\n        ".join(writes),
        required=", ".join(required),
    )


def _passable(slots: Sequence[Slot], n: int) -> Iterator[str]:
    for i, slot in enumerate(slots):
        declared = f"_arguments.Type[_Declared_{n}[{i}]]()"
        held = f"_arguments.type_within({declared})" if slot.is_optional else declared
        if not slot.is_buffer:
            yield f"{_reader_module(slot)}.is_passable({held})"


def _declare_variables(slot: Slot, i: int, n: int) -> Iterator[str]:
    storage = f"_stack_alloc[_Declared_{n}[{i}]]()"
    yield f"var _{i} = " + (f"_op.stack_alloc_span({storage})" if slot.is_buffer else storage)
    if slot.is_optional:
        yield f"var {_value_variable(slot, i)} = _arguments.stack_alloc_inner(_{i})"


def _reader_module(slot: Slot) -> str:
    if slot.is_tensor or slot.is_list or slot.is_key:
        return "_views"
    return "_tensors" if slot.value_type.startswith("TileTensor[") else "_arguments"


def _lists(slots: Sequence[Slot]) -> list[int]:
    return [i for i, slot in enumerate(slots) if slot.is_list]


def _value_variable(slot: Slot, i: int) -> str:
    return f"_{i}_value" if slot.is_optional else f"_{i}"


def _read(slot: Slot, i: int, reader: str) -> list[str]:
    read = f"{_reader_module(slot)}.read({reader}, {_value_variable(slot, i)})"
    if not slot.is_optional:
        return [read]
    return [
        f"if not _arguments.read_none({reader}, _{i}):",
        f"    {read}",
        f"    _arguments.set_optional(_{i}, {_value_variable(slot, i)})",
    ]


def _call(declaration: Declaration, n: int, choice: SizeDispatch | None, queue: str) -> list[str]:
    takes_queue = declaration.runs_on == "Queue"
    values = ["queue" if takes_queue else "queue.context"]
    for i, slot in enumerate(declaration.arguments):
        value = f"_op.as_buffer(queue, _{i}[])" if slot.is_buffer else f"_{i}[]"
        value = f"_{i}_list" if slot.is_list else value
        values.append(f"{slot.name}={value}" if slot.keyword_only else value)

    def run(function: str) -> list[str]:
        call = f"{function}({', '.join(values)})"
        return (
            [f"var result = {call}", "call.set_result(result)"] if declaration.returns else [call]
        )

    lines = choice.branches(n, declaration, run) if choice else run(f"_bound_{n}")
    lines = [f"var queue = {queue}", *lines]
    return ["if call.reader.accepts():", *(f"    {line}" for line in lines)]


def _op_exports(bindings: Sequence[Binding]) -> Iterator[str]:
    """An op's plain name is exported too, if its arguments alone can choose among its bindings."""
    ops = {n: binding for n, binding in enumerate(bindings) if binding.declaration.is_op}
    exported = {binding.symbol: [n] for n, binding in ops.items()}
    exported = {binding.alias: [n] for n, binding in ops.items() if binding.alias} | exported
    for name in dict.fromkeys(binding.declaration.name for binding in ops.values()):
        same_name = [n for n, binding in ops.items() if binding.declaration.name == name]
        if len(same_name) == 1 or all(_is_inferred(ops[n]) for n in same_name):
            exported.setdefault(name, same_name)
    for symbol, numbers in exported.items():
        name, runs = ops[numbers[0]].declaration.name, ", ".join(f"_run_{n}" for n in numbers)
        yield _EXPORT.format(symbol=symbol, name=name, bindings=runs)


def _is_inferred(binding: Binding) -> bool:
    """Whether every parameter that it binds can be inferred from the array arguments."""
    bound = set(re.findall(r"(\w+)=", binding.expression))
    found = binding.declaration
    return all(found.is_inferred(slot) for slot in found.parameters if slot.name in bound)
