"""Sorting an op's arguments into the inputs and outputs of a PyTorch or JAX operator.

An op fills arrays that it is given, and an operator returns new ones. The Mojo origins say which
arrays are written. A rule is a user's function of the inputs: `outputs`, or JAX's `scratch`.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from itertools import takewhile
from operator import itemgetter
from typing import Any

from .._errors import RuneError
from .arrays import Array
from .declarations import Declaration, Slot
from .function import OpCalls
from .signature import OMITTED, Argument, with_argument_name

Rule = Callable[..., Any]
Selector = Callable[[Sequence[Any]], Sequence[Any]]
# The dtype and the rank of each array, by its name. They decide which build of an op runs.
ArrayTypes = Mapping[str, tuple[str, int]]


@dataclass(frozen=True)
class ArgumentRoles:
    """`inputs` are the operator's arguments, and `mutated` are those that it writes in place.

    `outputs` are the op's other arguments. `rule_inputs` selects the inputs that `rule` takes.
    """

    op: OpCalls
    declaration: Declaration
    inputs: tuple[Slot, ...]
    mutated: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    rule: Rule
    rule_inputs: Selector
    _arguments: dict[object, dict[str, Argument]] = field(default_factory=dict, compare=False)

    @cached_property
    def infers_from_outputs(self) -> bool:
        """Whether a parameter may have to be inferred from an output."""
        arrays = [slot for slot in self.inputs if slot.is_array and not slot.is_optional]
        return any(
            slot.mentions(parameter) and not any(array.holds(parameter) for array in arrays)
            for slot in self.outputs
            for parameter in self.declaration.parameters
        )

    def with_computed_defaults(
        self, values: Sequence[Any], dtype_name: Callable[[Any], str]
    ) -> Sequence[Any]:
        """Replace each `OMITTED` among the inputs. It builds the op, if no call has yet."""
        if not any(value is OMITTED for value in values):
            return values
        kinds = {
            slot.name: (dtype_name(array.dtype), array.ndim)
            for slot, value in zip(self.inputs, values, strict=True)
            for array in (value[:1] if slot.is_list and value else [value])
            if slot.is_array and hasattr(array, "dtype")
        }
        if self.infers_from_outputs and all(v is not OMITTED for v in self.rule_inputs(values)):
            for slot, described in zip(self.outputs, self.describe_outputs(values), strict=True):
                shape, dtype = self.shape_and_dtype(slot, described)
                kinds[slot.name] = dtype_name(dtype), len(shape)
        pairs = zip(self.inputs, values, strict=True)
        return [self.default_of(s, kinds) if value is OMITTED else value for s, value in pairs]

    def default_of(self, slot: Slot, kinds: ArrayTypes) -> object:
        if (key := tuple(kinds.items())) not in self._arguments:
            arrays = {
                found: Array(0, kind[0], (1,) * kind[1], (1,) * kind[1], False)
                for found in self.declaration.arguments
                if (kind := kinds.get(found.name))
            }
            self._arguments[key] = {a.name: a for a in self.op._entry_for_arrays(arrays).arguments}
        with with_argument_name(self.declaration.name, slot.name):
            return self._arguments[key][slot.name].given(OMITTED)

    def describe_outputs(self, values: Sequence[Any]) -> Sequence[Any]:
        """Call the rule. It describes each output by an array like it, or a shape and a dtype."""
        if not self.outputs:
            return ()
        described = self.rule(*self.rule_inputs(values))
        if len(self.outputs) == 1:
            return (described,)
        if not isinstance(described, tuple | list) or len(described) != len(self.outputs):
            raise TypeError(
                f"{self.declaration.name}: `outputs` must return a tuple that describes "
                f"{_format_names(self.outputs)}"
            )
        return described

    def shape_and_dtype(self, output: Slot, described: Any) -> tuple[tuple[Any, ...], Any]:
        if hasattr(described, "shape") and hasattr(described, "dtype"):
            return tuple(described.shape), described.dtype
        match described:
            case [[*shape], dtype]:
                return tuple(shape), dtype
        raise TypeError(
            f"{self.declaration.name}: `outputs` must describe {output.name!r} by an array, "
            f"or by a pair of a shape and a dtype, and not by {described!r}"
        )


@dataclass(frozen=True)
class Backward:
    """A backward op, whose arguments are matched to the forward op's by their names.

    `grad_inputs` maps an input's name to the argument that receives its gradient, and
    `grad_outputs` an output's name to the argument that supplies its gradient. `saved` are the
    forward arguments that the backward op reads.
    """

    roles: ArgumentRoles
    grad_inputs: dict[str, Slot]
    grad_outputs: dict[str, Slot]
    saved: tuple[Slot, ...]

    def computed_defaults(self, forward: ArrayTypes) -> list[object]:
        """The computed defaults of the unmatched arguments, for these forward array types."""
        names = {
            slot.name: name
            for name, slot in (*self.grad_inputs.items(), *self.grad_outputs.items())
        }
        names |= {slot.name: slot.name for slot in self.saved}
        kinds = {own: forward[name] for own, name in names.items() if name in forward}
        unmatched = (slot for slot in self.roles.inputs if slot.name not in names)
        return [self.roles.default_of(s, kinds) for s in unmatched if s.has_computed_default]


def require_version(framework: str, version: str, oldest: tuple[int, ...]) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[: len(oldest)])) < oldest:
        raise RuneError(
            f"operators need {framework} {'.'.join(map(str, oldest))} or later, "
            f"and this is {version}",
            f"Upgrade {framework}, or call the op directly.",
        )


def foreign_frontend(op: object, framework: str) -> Any:
    """If `op` comes from another copy of this package, return that copy's `framework` module."""
    package = type(op).__module__.rpartition(".")[0]
    is_foreign = package != __package__ and package.endswith(("._rune.calling", "rune_py.calling"))
    return import_module(f"{package}.{framework}") if is_foreign else None


def find_roles(op: object, rule: Rule | None) -> ArgumentRoles:
    """A written array is mutated in place if the rule takes it, or if there is no rule."""
    if not isinstance(op, OpCalls):
        raise TypeError(f"an operator is made from an op, whose first argument is a Queue: {op!r}")
    declaration = op._declaration
    name, slots = declaration.name, declaration.arguments
    if declaration.returns:
        raise TypeError(
            f"{name} returns a number, for which the host would have to wait. "
            "To make it an operator, have it write an array"
        )
    written = tuple(slot for slot in slots if slot.is_written)
    if not written:
        raise TypeError(f"{name} writes no array: none of its arguments has a mutable origin")
    if rule is None:
        return ArgumentRoles(op, declaration, slots, written, (), tuple, pick([]))
    named = parameter_names(rule, slots)
    is_by_name = set(named) <= {slot.name for slot in slots}
    mutated = tuple(slot for slot in written if is_by_name and slot.name in named)
    outputs = tuple(slot for slot in written if slot not in mutated)
    inputs = tuple(slot for slot in slots if slot not in outputs)
    if not outputs:
        raise TypeError(
            f"`outputs` takes {_format_names(written)}, so {name} has no output left to describe. "
            "An input needs ImmutAnyOrigin, and a DeviceBuffer always counts as written"
        )
    if lists := [slot for slot in outputs if slot.is_list]:
        raise TypeError(
            f"{name} can update a list only in place, so `outputs` must take {_format_names(lists)}"
        )
    return ArgumentRoles(
        op, declaration, inputs, mutated, outputs, rule, arguments_for(rule, inputs)
    )


def arguments_for(rule: Rule, inputs: Sequence[Slot], is_strict: bool = False) -> Selector:
    """Match a rule's parameters to the inputs by name, or failing that by position."""
    named, known = parameter_names(rule, inputs, is_strict), [slot.name for slot in inputs]
    if set(named) <= set(known):
        return pick([known.index(name) for name in named])
    if len(named) > len(known) or any(n in known and known[i] != n for i, n in enumerate(named)):
        raise TypeError(
            f"a rule takes ({', '.join(named)}), but the inputs are {_format_names(inputs)}"
        )
    return pick(range(len(named)))


def match_backward(forward: ArgumentRoles, op: object, allows_mutation: bool = False) -> Backward:
    """For an array that is updated in place, one argument may be both kinds of gradient."""
    roles, name = find_roles(op, None), forward.declaration.name
    if forward.mutated and not allows_mutation:
        raise TypeError(
            f"{name} updates {_format_names(forward.mutated)} in place, so it cannot have a "
            "backward op. Give `outputs` for what it computes, and ImmutAnyOrigin to what it only "
            "reads"
        )
    if lists := [slot for slot in roles.inputs if slot.is_list]:
        raise TypeError(f"a backward op cannot take a list, as {_format_names(lists)} is")
    known = {slot.name: slot for slot in forward.declaration.arguments}
    grad_inputs: dict[str, Slot] = {}
    grad_outputs: dict[str, Slot] = {}
    saved = []
    for slot in roles.inputs:
        stems = (slot.name.removeprefix(prefix) for prefix in ("grad_", "d"))
        primal = next((known[s] for s in stems if s in known and known[s].is_array), None)
        if slot.name in known and not slot.is_written:
            saved.append(known[slot.name])
        elif primal and primal in forward.inputs and slot.is_written:
            grad_inputs[primal.name] = slot
            grad_outputs |= {primal.name: slot} if primal.is_written else {}
        elif primal and primal.is_written and slot.is_array and not slot.is_written:
            grad_outputs[primal.name] = slot
        elif not slot.can_be_omitted:
            raise TypeError(
                f"{roles.declaration.name}: argument {slot.name!r} matches nothing in {name}. "
                "A backward op writes grad_x for an input x, reads grad_y for an output y, "
                f"and may read any of {_format_names(forward.declaration.arguments)}"
            )
    if not (grad_inputs and grad_outputs):
        raise TypeError(
            f"{roles.declaration.name} must read the gradient of an output of {name}, "
            "and write the gradient of an input"
        )
    return Backward(roles, grad_inputs, grad_outputs, tuple(saved))


def no_gradient(forward: ArgumentRoles, backward: Backward | None, slot: Slot) -> RuntimeError:
    reason = (
        f"{backward.roles.declaration.name} has no argument 'grad_{slot.name}'"
        if backward
        else "its operator was made with no `backward`"
    )
    return RuntimeError(f"{forward.declaration.name} has no gradient for {slot.name!r}: {reason}")


def pick(indices: Sequence[int]) -> Selector:
    """Like `itemgetter`, but its result is a sequence for any number of indices."""
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def parameter_names(rule: Rule, slots: Sequence[Slot], is_strict: bool = False) -> list[str]:
    """List a rule's parameters. A built-in, such as `torch.empty_like`, takes one value.

    If it `is_strict`, a parameter that has a slot's name may not keep its own default.
    """
    if not callable(rule):
        raise TypeError(f"a rule is a function of the op's inputs, and not {rule!r}")
    try:
        found = inspect.signature(rule).parameters.values()
    except ValueError:
        return [""]
    positional = (p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    known = {slot.python_name: slot.name for slot in slots} | {s.name: s.name for s in slots}
    needed = list(takewhile(lambda p: p.default is p.empty or p.name in known, positional))
    if is_strict and (skipped := [p.name for p in found if p.name in known and p not in needed]):
        raise TypeError(
            f"{skipped[0]!r} must be a positional parameter, before any of the function's own"
        )
    return [known.get(p.name, p.name) for p in needed]


def _format_names(slots: Sequence[Slot]) -> str:
    return f"({', '.join(slot.name for slot in slots)})"
