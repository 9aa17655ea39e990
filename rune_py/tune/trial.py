"""Checking and timing candidates on one sample."""

import inspect
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from rune_py._errors import RuneError
from rune_py.calling import Declaration, Entry
from rune_py.tune.elements import Values, decode, view_bits
from rune_py.tune.expected import RETURNED, Expected, name_results
from rune_py.tune.gpu import Sample
from rune_py.tune.suite import TuningSpec, reporting_user_errors

# A watchdog for a block in which a candidate may hang. It yields a heartbeat function.
Watch = Callable[[], AbstractContextManager[Callable[[], None]]]

_ROUNDS = 5
# Each round starts with untimed calls, for long enough that an idle GPU raises its clocks.
_WARM_UP_SECONDS = 0.025
_ROUND_SECONDS = 0.1
_MIN_CALLS, _MAX_CALLS = 3, 30


class Trial:
    """One sample and its expected results. The constructor runs the reference.

    A written array that the reference takes is updated in place, and starts each run with the
    sample's values. Any other is poisoned: it starts with a wrong value in every element.
    """

    def __init__(
        self,
        file: Path,
        declared: TuningSpec,
        op: Declaration,
        arguments: Mapping[str, Any],
        sample: Sample,
        watched: Watch,
    ) -> None:
        self._op, self._arguments, self._sample, self._watched = op, arguments, sample, watched
        self._written = [s.name for s in op.arguments if s.is_written and s.name in sample.arrays]
        self._accepted: dict[str, Values] = {}
        sample.wait()
        # These are read first, since a reference may change its arguments.
        self._initial = {name: sample.read(name) for name in sample.arrays}
        try:
            taken = _reference_arguments(declared.reference, arguments)
            with reporting_user_errors(file, "the reference"):
                returned = declared.reference(**taken)
            self._expected = self._expect(returned, declared.tolerance)
        except ValueError as error:
            raise RuneError(f"{file}: the reference of {op.name} {error}") from None
        sample.wait()
        for name in self._expected.keys() - {RETURNED, *taken}:
            if not self._is_aliased(name):
                view_bits(self._initial[name], sample.arrays[name])[...] = self._expected[
                    name
                ].poison()
        if not any(
            name == RETURNED or self._mismatch(name, self._initial[name]) for name in self._expected
        ):
            raise RuneError(
                f"{file}: an op that did nothing would pass as {op.name}",
                "The sample already holds what the reference returns. Give it other values.",
            )

    def sizes(self) -> dict[str, int]:
        """Measure each argument that has a size, as the tuned op will."""
        sizes = {}
        for slot in (slot for slot in self._op.arguments if slot.has_size):
            if not slot.is_array:
                sizes[slot.name] = min(max(int(self._arguments[slot.name]), 0), 2**63 - 1)
            elif slot.is_flat or slot.is_tensor:
                shape = self._sample.arrays[slot.name].shape
                sizes[slot.name] = int(np.prod(shape))
                # A Tensor's rank may vary, so only its last axis counts.
                sizes |= {f"{slot.name}[-1]": (1, *shape)[-1]} if slot.is_tensor else {}
            else:
                axes = enumerate(self._sample.arrays[slot.name].shape)
                sizes |= {f"{slot.name}[{axis}]": size for axis, size in axes}
        return sizes

    def check(self, entry: Entry) -> str:
        """Run a candidate, and say what is wrong with its results, if anything."""
        # The inputs too, in case an earlier candidate wrote outside its results.
        for name, memory in self._initial.items():
            self._sample.write(name, memory)
        with self._watched():
            result = self._sample.run(entry)
        if RETURNED in self._expected and (
            wrong := self._expected[RETURNED].mismatch(np.array(result))
        ):
            return wrong
        return self.check_arrays()

    def check_arrays(self) -> str:
        """Say what is wrong with the arrays as the last run left them."""
        names = (name for name in self._expected if name != RETURNED)
        return next(filter(None, (self._mismatch(n, self._sample.read(n)) for n in names)), "")

    def time(self, entry: Entry) -> list[list[int]]:
        """Return the nanoseconds of each call, in several rounds."""
        rounds: list[list[int]] = []

        def repeat(once: Callable[[], int]) -> None:
            def calls(seconds: float, min_calls: int, max_calls: float) -> list[int]:
                times: list[int] = []
                end = time.monotonic() + seconds
                while len(times) < min_calls or (len(times) < max_calls and time.monotonic() < end):
                    times.append(once())
                    heartbeat()
                return times

            for _ in range(_ROUNDS):
                calls(_WARM_UP_SECONDS, 1, np.inf)
                rounds.append(calls(_ROUND_SECONDS, _MIN_CALLS, _MAX_CALLS))

        with self._watched() as heartbeat:
            self._sample.time(entry, {name: self._initial[name] for name in self._written}, repeat)
        return rounds

    def _expect(self, returned: object, tolerance: float | None) -> dict[str, Expected]:
        expected = {}
        names = [*self._written, *([RETURNED] if self._op.returns else [])]
        if not names:
            raise ValueError("has nothing to give: the op writes no array and returns no number")
        for name, values in name_results(returned, names).items():
            if name == RETURNED:
                dtype = _returned_dtype(self._op.returns, values)
                expected[name] = Expected("the returned number", values, dtype, (), tolerance)
            else:
                array = self._sample.arrays[name]
                expected[name] = Expected(name, values, array.dtype, array.shape, tolerance)
        return expected

    def _is_aliased(self, name: str) -> bool:
        """Whether it overlaps another array, which poisoning it would corrupt."""
        own = self._sample.arrays[name].extent
        others = (array.extent for other, array in self._sample.arrays.items() if other != name)
        return any(max(own.start, other.start) < min(own.stop, other.stop) for other in others)

    def _mismatch(self, name: str, memory: Values) -> str:
        """Most candidates give the same bytes, which are far faster to compare."""
        if name in self._accepted and np.array_equal(memory, self._accepted[name]):
            return ""
        array = self._sample.arrays[name]
        wrong = self._expected[name].mismatch(decode(view_bits(memory, array), array.dtype))
        self._accepted |= {} if wrong else {name: memory}
        return wrong


def _reference_arguments(
    reference: Callable[..., object], arguments: Mapping[str, object]
) -> dict[str, object]:
    taken = {}
    for name, found in inspect.signature(reference).parameters.items():
        if name in arguments:
            taken[name] = arguments[name]
        elif found.default is found.empty and found.kind != found.VAR_KEYWORD:
            raise ValueError(f"takes {name!r}, and the op's arguments are: {', '.join(arguments)}")
    return taken


def _returned_dtype(spelled: str, wanted: Values) -> str:
    """Read the dtype from the Mojo return type. For a `Scalar[dtype]`, go by the reference."""
    if (name := spelled.lower()) in ("float64", "float32", "float16", "bfloat16"):
        return name
    return "float32" if spelled.startswith("Scalar[") and wanted.dtype.kind == "f" else "int64"
