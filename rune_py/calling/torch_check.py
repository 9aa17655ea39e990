"""Comparing an operator with its reference on many small cases, the smallest first."""

import inspect
import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import torch

from .declarations import Slot
from .dtypes import TOLERANCES
from .native import require_gpu
from .signature import order_arguments
from .torch_guards import LAYOUTS, RedZoneTensor
from .torch_schema import as_tuple, dtype_name, map_tensors, tensors_in

_DEVICE = "cuda"
_MAX_COMBINATIONS = 64
_MAX_ELEMENTS = 2**20


@dataclass(frozen=True)
class _Case:
    sizes: tuple[int, ...]
    dtype: Any
    layout: str


class _MismatchError(Exception):
    pass


def check(
    kernels: Any,
    sample: Callable[..., Any],
    dtypes: Sequence[Any],
    sizes: Sequence[int],
    tolerance: float | None,
) -> None:
    if not kernels.reference:
        raise TypeError(f"{kernels.name} has no `reference` to be checked against")
    require_gpu(kernels.name)
    checker = _Checker(kernels, sample, tolerance)
    kinds = [getattr(torch, dtype) if isinstance(dtype, str) else dtype for dtype in dtypes]
    combinations = _combinations(sizes, len(checker.size_names))
    checker.find_typical_sizes(combinations, kinds[0])
    for chosen in combinations:
        for dtype, layout in itertools.product(kinds, LAYOUTS):
            if fault := checker.fault(case := _Case(chosen, dtype, layout)):
                raise AssertionError(checker.report(*checker.shrink(case, fault)))
    if checker.for_opcheck is None:
        raise ValueError(f"no sample gave {kernels.name} an element to check")
    torch.library.opcheck(kernels.overload, tuple(checker.for_opcheck))


def _combinations(sizes: Sequence[int], count: int) -> list[tuple[int, ...]]:
    """All of them if they are few, and else a seeded choice."""
    choose = random.Random(0).choices
    found = set(itertools.islice(itertools.product(sizes, repeat=count), _MAX_COMBINATIONS + 1))
    if len(found) > _MAX_COMBINATIONS:
        found = {tuple(choose(sizes, k=count)) for _ in range(2 * _MAX_COMBINATIONS)}
    limit = max([_MAX_ELEMENTS, *sizes])
    small = (each for each in found if math.prod(max(1, n) for n in each) <= limit)
    return sorted(small, key=lambda each: (math.prod(n + 1 for n in each), each))


class _Checker:
    def __init__(self, kernels: Any, sample: Callable[..., Any], tolerance: float | None) -> None:
        self._kernels, self._sample, self._tolerance = kernels, sample, tolerance
        self._slots: Sequence[Slot] = kernels.roles.inputs
        parameters = inspect.signature(sample).parameters.values()
        self.size_names = [p.name for p in parameters if p.default is p.empty]
        self.for_opcheck: list[Any] | None = None
        self._is_context_lost = False
        self._typical: dict[str, float] = {}
        # The inputs that the current sample gave `requires_grad`.
        self._marked: list[str] = []
        # The layouts of one sample share its reference.
        self._prepared = lru_cache(maxsize=1)(self._prepare)

    def report(self, case: _Case, fault: str) -> str:
        sizes = [f"{name}={n}" for name, n in zip(self.size_names, case.sizes, strict=True)]
        described = ", ".join([*sizes, dtype_name(case.dtype), case.layout])
        return f"{self._kernels.name} fails for {described}: {fault}"

    def shrink(self, case: _Case, fault: str) -> tuple[_Case, str]:
        """Lower each size in turn, to the least that still fails."""
        for axis in range(len(case.sizes)):
            for size in range(case.sizes[axis]):
                if self._is_context_lost:
                    return case, fault
                smaller = replace(case, sizes=(*case.sizes[:axis], size, *case.sizes[axis + 1 :]))
                if found := self.fault(smaller):
                    case, fault = smaller, found
                    break
        return case, fault

    def find_typical_sizes(self, combinations: Sequence[tuple[int, ...]], dtype: Any) -> None:
        """In a tiny case all of a result may cancel, and then its own size is no measure."""
        sizes: dict[str, list[float]] = defaultdict(list)
        for _, wanted, _ in filter(None, (self._prepared(each, dtype) for each in combinations)):
            for name, value in wanted.items():
                sizes[name] += filter(None, map(_mean_size, tensors_in([value])))
        self._typical = {name: statistics.median(found) for name, found in sizes.items() if found}

    def _prepare(
        self, sizes: tuple[int, ...], dtype: Any
    ) -> tuple[list[Any], dict[str, Any], dict[str, Any]] | None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            if (inputs := self._inputs(sizes, dtype)) is None:
                return None
            try:
                return inputs, *self._expected(inputs)
            except (RuntimeError, IndexError):
                # As for a maximum, there may be no answer for empty inputs.
                if 0 in sizes:
                    return None
                raise

    def fault(self, case: _Case) -> str | None:
        if not (prepared := self._prepared(case.sizes, case.dtype)):
            return None
        try:
            self._compare(case, *prepared)
        except _MismatchError as error:
            return str(error)
        except Exception as error:
            self._is_context_lost = "CUDA" in str(error)
            return f"it raises {type(error).__name__}: {error}"
        return None

    def _inputs(self, sizes: tuple[int, ...], dtype: Any) -> list[Any] | None:
        """The sample's values on the CPU, in that dtype."""
        if (given := self._sample(*sizes)) is None:
            return None
        args, named = ((), given) if isinstance(given, dict) else (as_tuple(given), {})
        keys = (slot.name for slot in self._slots[len(args) :] if slot.is_key)
        named = {name: torch.tensor([1, 2], dtype=torch.int32) for name in keys} | named
        values = order_arguments(self._kernels.name, self._slots, args, named)
        self._marked = [
            s.name
            for s, x in zip(self._slots, values, strict=True)
            if getattr(x, "requires_grad", False)
        ]
        values = self._kernels.dtypes.as_dtype(
            map_tensors(lambda x: x.detach().cpu(), values), dtype
        )
        return list(self._kernels.roles.with_computed_defaults(values, dtype_name))

    def _differentiable(self, values: Sequence[Any]) -> dict[str, Any]:
        names = (self._marked or self._kernels.gradient.writes) if self._kernels.gradient else ()
        pairs = ((slot.name, value) for slot, value in zip(self._slots, values, strict=True))
        return {n: x for n, x in pairs if n in names and x is not None and x.is_floating_point()}

    def _expected(self, inputs: list[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the results and gradients in float64, and the gradients that were passed back."""
        wide = map_tensors(lambda x: x.double() if x.is_floating_point() else x.clone(), inputs)
        leaves = {name: x.requires_grad_() for name, x in self._differentiable(wide).items()}
        results = self._kernels.reference.expected(map_tensors(torch.clone, wide))
        reads = self._kernels.gradient.reads if leaves else ()
        ends = {name: results[name] for name in reads if results[name] is not None}
        # Eighths are exact in every dtype.
        passed = {name: torch.randn_like(y).mul(8).round() / 8 for name, y in ends.items()}
        return results | _gradients(ends, leaves, passed), passed

    def _compare(
        self, case: _Case, inputs: list[Any], wanted: dict[str, Any], passed: dict[str, Any]
    ) -> None:
        guards: list[RedZoneTensor] = []

        def guarded(shape: Any, dtype: Any, layout: str) -> Any:
            guards.append(RedZoneTensor(tuple(shape), dtype, layout, _DEVICE))
            return guards[-1].tensor

        def upload(tensor: Any) -> Any:
            return guarded(tensor.shape, tensor.dtype, case.layout).copy_(tensor)

        values = map_tensors(upload, inputs)
        leaves = self._differentiable(values)
        for i, slot in enumerate(self._slots):
            if slot.name in leaves:
                # Autograd forbids updating a leaf, so the values pass through a copy.
                leaves[slot.name] = inputs[i].to(_DEVICE, copy=True).requires_grad_()
                values[i].copy_(leaves[slot.name])
        with self._allocating(guarded, case.layout):
            results = as_tuple(self._kernels.overload(*values))
            slots = (*self._slots, *self._kernels.roles.outputs)
            got = {slot.name: value for slot, value in zip(slots, (*values, *results), strict=True)}
            ends = {name: got[name] for name in passed}
            given = {name: upload(x.to(got[name].dtype)) for name, x in passed.items()}
            got |= _gradients(ends, leaves, given)
        for guard in guards:
            if (place := guard.stray_write()) is not None:
                raise _MismatchError(
                    f"it writes out of bounds, {place} elements from the start of a tensor of "
                    f"shape {tuple(guard.tensor.shape)}"
                )
        for slot, before in zip(self._slots, inputs, strict=True):
            pairs = zip(tensors_in([before]), tensors_in([got[slot.name]]), strict=True)
            if not slot.is_written and any(_first_wrong(y.cpu(), x) is not None for x, y in pairs):
                raise _MismatchError(f"it changes its input {slot.name!r}")
        for name, value in wanted.items():
            for want, actual in zip(tensors_in([value]), tensors_in([got[name]]), strict=False):
                self._require_close(name, actual.detach().cpu(), want.detach(), case.dtype)
                if self.for_opcheck is None and want.numel() > 1 and min(case.sizes, default=2) > 1:
                    self.for_opcheck = self._fresh_copy(inputs)

    def _fresh_copy(self, inputs: list[Any]) -> list[Any]:
        values = map_tensors(lambda x: x.to(_DEVICE, copy=True), inputs)
        for leaf in () if self._kernels.roles.mutated else self._differentiable(values).values():
            leaf.requires_grad_()
        return values

    def _require_close(self, name: str, got: Any, want: Any, dtype: Any) -> None:
        """A wide result of narrow inputs, as a sum, may have passed through the narrow dtype."""
        if got.shape != want.shape:
            raise _MismatchError(
                f"{name} has the shape {tuple(got.shape)}, and should have {tuple(want.shape)}"
            )
        tolerance = 0.0
        if got.is_floating_point():
            default = max(TOLERANCES.get(dtype_name(kind), 0) for kind in (got.dtype, dtype))
            tolerance = default if self._tolerance is None else self._tolerance
        if (index := _first_wrong(got, want, tolerance, self._typical.get(name, 0))) is not None:
            place = f"{name}[{', '.join(map(str, index))}]" if index else name
            raise _MismatchError(
                f"{place} is {got[index].item()}, and should be {want[index].item()}"
            )

    @contextmanager
    def _allocating(self, guarded: Callable[[Any, Any, str], Any], layout: str) -> Iterator[None]:
        """Have the operator and its backward op allocate their results between guards."""

        def empty(layout: str, shape: Any, dtype: Any, device: Any) -> Any:
            return guarded(shape, dtype, layout)

        def empty_like(layout: str, like: Any, **options: Any) -> Any:
            return guarded(like.shape, like.dtype, layout)

        owners = [each for each in (self._kernels, self._kernels.backward) if each]
        try:
            for owner in owners:
                written = (slot for slot in owner.roles.declaration.arguments if slot.is_written)
                is_free = layout == "misaligned" or all(slot.is_tensor for slot in written)
                own = layout if is_free else "contiguous"
                owner.empty, owner.empty_like = partial(empty, own), partial(empty_like, own)
            yield
        finally:
            for owner in owners:
                owner.empty, owner.empty_like = torch.empty, torch.empty_like


def _gradients(
    ends: dict[str, Any], leaves: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    names = [name for name, end in ends.items() if end.requires_grad]
    found = names and torch.autograd.grad(
        [ends[name] for name in names],
        list(leaves.values()),
        [given[name] for name in names],
        allow_unused=True,
    )
    return {
        f"the gradient of {name}": torch.zeros_like(leaf) if gradient is None else gradient
        for (name, leaf), gradient in itertools.zip_longest(leaves.items(), found)
    }


def _mean_size(tensor: Any) -> float:
    finite = tensor.detach().double()[tensor.isfinite()].abs()
    return float(finite.mean()) if finite.numel() else 0


def _first_wrong(
    got: Any, want: Any, tolerance: float = 0, typical: float = 0
) -> tuple[int, ...] | None:
    """An element may be off by `tolerance` times its own size plus the mean size, as in `tune`."""
    if got.is_floating_point():
        want, got, scale = want.double(), got.double(), max(typical, _mean_size(want))
        agrees = torch.isclose(got, want, tolerance, tolerance * scale, equal_nan=True)
    else:
        agrees = got == want
    return None if agrees.all() else tuple((~agrees).nonzero()[0].tolist())
