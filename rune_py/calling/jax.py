"""An op as a JAX function. XLA calls it through jax-tvm-ffi, without entering Python."""

import ctypes
import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy

from .._cuda.driver import query_libcuda
from .._errors import RuneError
from . import native
from .arrays import Array, dense_strides
from .declarations import Slot
from .entry import Entry
from .operators import (
    ArgumentRoles,
    Backward,
    Rule,
    arguments_for,
    find_roles,
    foreign_frontend,
    match_backward,
    no_gradient,
    require_version,
)
from .signature import (
    check_array,
    check_numbers,
    checked_int,
    checked_list,
    omitted_values,
    order_arguments,
    with_argument_name,
)

_Named = dict[str, Any]

# Before 0.9.1, XLA refuses jax-tvm-ffi's handlers. In 0.9.1, `sequential_vmap` fails on NumPy.
OLDEST_JAX = (0, 9, 2)
require_version("JAX", jax.__version__, OLDEST_JAX)

_lock = threading.Lock()
# For each target that XLA knows, the `order` that `rune_reorder` of bridge.c reads on every call.
_targets: dict[str, Any] = {}


def operator(
    op: object,
    *,
    outputs: Rule | None = None,
    backward: object = None,
    scratch: int | Rule = 2**24,
) -> Callable[..., Any]:
    """Return `op` as a function for `jax.jit`, `jax.vmap` and, with `backward`, `jax.grad`.

    `outputs` and `backward` are as in `rune_py.torch.operator`. An array that the op updates in
    place is returned after the outputs. Numbers are static, so they cannot be traced. A `RandomKey`
    takes a JAX key.

    XLA plans memory before it runs. `scratch` is the bytes that the op, or its backward op, may
    take from its queue: a number, or a function of the inputs as `outputs` is.
    """
    if other := foreign_frontend(op, "jax"):
        function: Callable[..., Any] = other.operator(
            op, outputs=outputs, backward=backward, scratch=scratch
        )
        return function
    roles = find_roles(op, outputs)
    matched = None if backward is None else match_backward(roles, backward)
    for_scratch = arguments_for(scratch, roles.inputs) if callable(scratch) else None
    name = roles.declaration.name

    def call(*args: Any, **named: Any) -> Any:
        values = order_arguments(name, roles.inputs, args, named)
        values = [_checked(name, *pair) for pair in zip(roles.inputs, values, strict=True)]
        values = [*roles.with_computed_defaults(values, _dtype_name)]
        described = zip(roles.outputs, roles.describe_outputs(values), strict=True)
        shapes = {
            slot.name: _abstract(*roles.shape_and_dtype(slot, answer)) for slot, answer in described
        }
        size = scratch(*for_scratch(values)) if callable(scratch) and for_scratch else scratch
        known: _Named = {s.name: value for s, value in zip(roles.inputs, values, strict=True)}
        lists = {
            s.name: known[s.name] for s in roles.inputs if s.is_list and known[s.name] is not None
        }
        for key, items in lists.items():
            known |= {key: len(items)} | {f"{key}[{i}]": item for i, item in enumerate(items)}
        found = _differentiable(
            _with_lists(roles, known) if lists else roles, matched, known, shapes, size
        )
        for slot in (slot for slot in roles.mutated if slot.name in lists):
            found[slot.name] = [found[item.name] for item in slot.expanded(known[slot.name])[1:]]
        results = tuple(found[s.name] for s in (*roles.outputs, *roles.mutated) if s.name in found)
        return results[0] if len(results) == 1 else results

    call.__name__, call.__qualname__, call.__doc__ = name, name, roles.declaration.summary
    return call


def _with_lists(roles: ArgumentRoles, known: _Named) -> ArgumentRoles:
    """Replace each list by the values that it is passed as. `known` has its length."""

    def expanded(slots: Sequence[Slot]) -> tuple[Slot, ...]:
        return tuple(
            each
            for s in slots
            for each in (
                s.expanded(known[s.name]) if s.is_list and known[s.name] is not None else [s]
            )
        )

    declaration = replace(roles.declaration, arguments=expanded(roles.declaration.arguments))
    return replace(roles, declaration=declaration, inputs=expanded(roles.inputs))


def _checked(function: str, slot: Slot, value: Any) -> Any:
    with with_argument_name(function, slot.name):
        if not slot.is_array:
            if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
                raise TypeError("is traced, and must be static: name it in `static_argnames`")
            return value.item() if isinstance(value, jax.Array) and not value.ndim else value
        if value is None and slot.is_optional:
            return None
        if slot.is_list:
            return [_checked_array(item) for item in checked_list(value)]
        if slot.is_key:
            # This serves every kind of JAX key, whatever its size.
            bits = jax.random.bits(_checked_array(value), (2,), numpy.uint32)
            return jax.lax.bitcast_convert_type(bits, numpy.int32)
        return _checked_array(value)


def _checked_array(value: object) -> Any:
    if not isinstance(value, jax.Array | numpy.ndarray):
        raise TypeError(f"must be an array, not {type(value).__name__}")
    return jax.numpy.asarray(value)


def _abstract(shape: Sequence[int], dtype: Any) -> Any:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))


def _dtype_name(dtype: Any) -> str:
    return str(jax.dtypes.canonicalize_dtype(dtype).name)


def _varying_axes(arrays: Iterable[Any]) -> frozenset[Any]:
    """Inside `shard_map`, the axes of the mesh along which any of these differs."""
    types = [jax.typeof(array) for array in arrays if isinstance(array, jax.core.Tracer)]
    return frozenset().union(*(t.mat.varying if hasattr(t, "mat") else t.vma for t in types))


def _varying(array: Any, axes: frozenset[Any]) -> Any:
    """Mark an array as varying over `axes`. Its gradient is summed over the axes that it gains."""
    if array is None or not (gained := tuple(sorted(axes - _varying_axes([array]), key=str))):
        return array
    return jax.lax.pcast(array, gained, to="varying")


def _differentiable(
    roles: ArgumentRoles, backward: Backward | None, known: _Named, shapes: _Named, scratch: object
) -> _Named:
    """Run the op, and tell JAX how to differentiate it by the arrays among `known`."""
    arrays = {s.name: known[s.name] for s in roles.inputs if s.is_array}
    if axes := _varying_axes(arrays.values()):
        arrays = {name: _varying(array, axes) for name, array in arrays.items()}
    numbers = {name: value for name, value in known.items() if name not in arrays}
    like = {n: _abstract(a.shape, a.dtype) for n, a in arrays.items() if a is not None}

    def run(arrays: _Named) -> _Named:
        return _call(roles, arrays | numbers, shapes, scratch)

    def run_forward(traced: _Named) -> tuple[_Named, _Named]:
        for slot in roles.inputs:
            is_needed = slot.name in like and traced[slot.name].perturbed
            if is_needed and not (backward and slot.name in backward.grad_inputs):
                raise no_gradient(roles, backward, slot)
        arrays = jax.custom_derivatives.custom_vjp_primal_tree_values(traced)
        results = run(arrays)
        saved = [slot.name for slot in backward.saved if slot.is_array] if backward else []
        return results, {name: (arrays | results)[name] for name in saved}

    def run_backward(saved: _Named, given: _Named) -> tuple[_Named]:
        assert backward
        values = omitted_values(backward.roles.inputs) | numbers | saved
        for name, slot in backward.grad_outputs.items():
            is_zero = isinstance(given[name], jax.custom_derivatives.SymbolicZero)
            zeros = is_zero and jax.numpy.zeros(shapes[name].shape, shapes[name].dtype)
            values[slot.name] = _varying(zeros, axes) if is_zero else given[name]
        values |= {slot.name: None for slot in backward.grad_inputs.values()}
        wanted = {
            slot.name: like[name] for name, slot in backward.grad_inputs.items() if name in like
        }
        found = _call(backward.roles, values, wanted, scratch)
        gradients = {name: found.get(slot.name) for name, slot in backward.grad_inputs.items()}
        return ({name: gradients.get(name) for name in arrays},)

    function = jax.custom_vjp(run)
    function.defvjp(run_forward, run_backward, symbolic_zeros=True)
    # Without `jit`, `shard_map` cannot run a function that has symbolic zeros.
    is_mapped = bool(jax.sharding.get_abstract_mesh().manual_axes)
    results: _Named = (jax.jit(function) if is_mapped else function)(arrays)
    return results


def _call(roles: ArgumentRoles, known: _Named, shapes: _Named, scratch: object) -> _Named:
    """Emit one call. Return the arrays that it writes: those in `shapes`, and those it updates."""
    name, slots = roles.declaration.name, roles.declaration.arguments
    operands = {
        s.name: known[s.name] for s in slots if s.is_array and known.get(s.name) is not None
    }
    updated = [slot.name for slot in slots if slot.is_written and slot.name in operands]
    results = shapes | {n: _abstract(operands[n].shape, operands[n].dtype) for n in updated}
    arrays = {n: _as_array(array) for n, array in (operands | results).items()}
    entry = roles.op._entry_for_arrays({s: arrays[s.name] for s in slots if s.name in arrays})

    # XLA passes the operands, then the results, and then the attributes.
    index_of = {n: i for i, n in enumerate([*operands, *results])}
    indices: list[int] = []
    attributes: _Named = {}
    arguments = (
        each
        for a in entry.arguments
        for each in (
            a.expanded(known[a.name]) if a.kind == "list" and known[a.name] is not None else [a]
        )
    )
    for argument in arguments:
        with with_argument_name(name, argument.name):
            if argument.name in arrays:
                check_array(argument, arrays[argument.name])
                indices.append(index_of[argument.name])
            elif (value := argument.given(known[argument.name])) is None and argument.optional:
                indices.append(-1)
            elif argument.kind not in ("scalar", "struct"):
                raise TypeError("must be an array, not None")
            else:
                for number in check_numbers(argument, value):
                    index = len(operands) + len(results) + len(attributes)
                    if isinstance(number, int) and number >= 2**63:
                        index, number = -2 - index, number - 2**64
                    indices.append(index)
                    kind = numpy.float64 if isinstance(number, float) else numpy.int64
                    attributes[f"number{len(attributes)}"] = kind(number)

    workspace = _abstract((max(1, checked_int("scratch", scratch, 0, 2**62)),), numpy.uint8)
    target = _target(entry, indices, attributes)
    aliases = {list(operands).index(n): list(results).index(n) for n in updated}

    def emit(*given: Any) -> Sequence[Any]:
        types = [_varying_as(given, result) for result in (*results.values(), workspace)]
        emitted = jax.ffi.ffi_call(target, types, input_output_aliases=aliases)
        return tuple(emitted(*given, **attributes)[:-1])

    # The loop that `ffi_call` makes for vmap would keep the workspace of every element.
    is_traced = any(isinstance(array, jax.core.Tracer) for array in operands.values())
    run = jax.custom_batching.sequential_vmap(emit) if is_traced else emit
    return dict(zip(results, run(*operands.values()), strict=True))


def _varying_as(operands: Sequence[Any], result: Any) -> Any:
    """Give a result's type the varying axes of the operands, which all have the same."""
    if not _varying_axes(operands[:1]):
        return result
    like = jax.typeof(operands[0])
    sharding = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return like.update(shape=result.shape, dtype=result.dtype, weak_type=False, sharding=sharding)


def _as_array(array: Any) -> Array:
    """XLA lays out every operand and result densely, in row-major order."""
    return Array(0, array.dtype.name, tuple(array.shape), dense_strides(array.shape), False)


def _target(entry: Entry, indices: Sequence[int], attributes: Mapping[str, object]) -> str:
    """Register the op with XLA. The name hashes the code, for JAX's compilation cache."""
    device = _first_device(entry)
    code = entry.build.libraries[entry.target(device)]
    digest = hashlib.sha256(code + repr((__name__, indices, len(attributes))).encode()).hexdigest()
    name = f"rune_{entry.build.symbol}_{digest[:16]}"
    with _lock:
        if name not in _targets:
            order = (ctypes.c_int64 * (len(indices) + 2))(
                entry.op_address(device), len(indices), *indices
            )
            _register(
                name, order, entry.support, ["args", "rets", *(f"attrs.{a}" for a in attributes)]
            )
            _targets[name] = order
    return name


def _first_device(entry: Entry) -> int | None:
    """XLA compiles for one architecture, which is taken to be that of the first usable GPU."""
    devices = range(len(query_libcuda().gpus))
    for device in devices:
        with suppress(RuneError):
            entry.target(device)
            return device
    return 0 if devices else None


def _register(name: str, order: Any, support: native.Support, passed: list[str]) -> None:
    try:
        import jax_tvm_ffi
        import tvm_ffi
    except ImportError as error:
        raise RuneError(
            f"JAX calls an op through jax-tvm-ffi, which cannot be imported: {error}",
            "Run `pip install jax-tvm-ffi`.",
        ) from error

    # Python's side of TVM FFI cannot make a function that has a `handle`, but its C side can.
    runtime, function = ctypes.CDLL(tvm_ffi.libinfo.find_libtvm_ffi()), ctypes.c_void_p()
    encoded = ctypes.create_string_buffer(name.encode())
    text = (ctypes.c_size_t * 2)(ctypes.addressof(encoded), len(encoded.value))
    if runtime.TVMFFIFunctionCreate(
        order, support.bridge.rune_reorder, None, ctypes.byref(function)
    ) or runtime.TVMFFIFunctionSetGlobal(text, function, 1):
        raise RuneError(f"TVM FFI did not accept the function {name}")
    # On a CPU, the op itself says that its arrays are not on a GPU.
    for platform in ("gpu", "cpu"):
        jax_tvm_ffi.register_ffi_target(
            name,
            tvm_ffi.get_global_func(name),
            passed,
            platform,
            use_last_output_for_alloc_workspace=True,
        )
