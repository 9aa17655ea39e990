"""Comparing one result of a candidate with the reference's."""

from collections.abc import Mapping, Sequence

import numpy as np

from rune_py.calling import DTYPES, TOLERANCES
from rune_py.tune.elements import Values, to_host

# In what a reference returns, this names the number that the op returns.
RETURNED = "return"

# Comparing in float64 takes several temporary arrays, so it is done in chunks of this size.
_CHUNK = 1 << 18


class Expected:
    """An element passes if it is within `tolerance * (|expected| + the mean of |expected|)`.

    The mean allows for cancellation, and scales with the data as a fixed bound would not.
    Integers and infinities must be equal, and NaN never passes. Errors are ValueErrors.
    """

    def __init__(
        self, name: str, values: Values, dtype: str, shape: Sequence[int], tolerance: float | None
    ) -> None:
        self._name, self._dtype, self._shape = name, dtype, tuple(shape)
        self._values = values.reshape(-1)
        if values.size != np.prod(self._shape):
            raise ValueError(f"gives {name!r} the shape {values.shape}, and it has {self._shape}")
        if not values.size:
            raise ValueError(f"gives {name!r} no element to check")
        if np.isnan(self._values).any():
            raise ValueError(f"has NaN in {name!r}, which cannot be told from an unwritten element")
        self._tolerance = self._scale = 0.0
        if not DTYPES[dtype].is_integer:
            self._tolerance = TOLERANCES[dtype] if tolerance is None else tolerance
            finite = np.isfinite(self._values)
            total = np.abs(self._values).sum(dtype=np.float64, where=finite)
            self._scale = float(total) / max(1, int(finite.sum()))

    def poison(self) -> Values:
        """Bits that mismatch in every element. In every float dtype, all ones is a NaN."""
        dtype = DTYPES[self._dtype]
        bits = np.dtype(f"u{dtype.size}")
        if not dtype.is_integer:
            return np.array(np.iinfo(bits).max, bits)
        wrong: Values = ~self._values.astype(self._dtype)
        return wrong.view(bits).reshape(self._shape)

    def mismatch(self, actual: Values) -> str:
        """Describe the wrong elements, or return "" if there are none."""
        actual, count, first = actual.reshape(-1), 0, None
        for start in range(0, actual.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            wrong = np.flatnonzero(~self._agree(actual[part], self._values[part]))
            count += wrong.size
            if first is None and wrong.size:
                first = start + int(wrong[0])
        if first is None:
            return ""
        index = ", ".join(str(i) for i in np.unravel_index(first, self._shape))
        place = f"{self._name}[{index}]" if index else self._name
        found = f"{place} is {actual[first]!s}, and should be {self._values[first]!s}"
        return f"{found} ({count} of {actual.size} elements differ)" if actual.size > 1 else found

    def _agree(self, actual: Values, expected: Values) -> Values:
        agree: Values = actual == expected
        if self._tolerance:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            with np.errstate(invalid="ignore", over="ignore"):
                is_near = np.abs(actual - expected) <= self._tolerance * (
                    np.abs(expected) + self._scale
                )
            agree |= is_near & np.isfinite(expected)
        return agree


def name_results(returned: object, names: Sequence[str]) -> dict[str, Values]:
    """Match what a reference returned to the op's results, leaving out any that it gave as None."""
    if isinstance(returned, Mapping):
        named = dict(returned)
    else:
        items = returned if isinstance(returned, tuple) else (returned,)
        named = dict(zip(names, items, strict=True)) if len(items) == len(names) else {}
    if returned is None or (named and all(value is None for value in named.values())):
        raise ValueError("returns nothing, so nothing would be checked")
    if set(named) != set(names):
        raise ValueError(f"must return a tuple or a dict of the op's results: {', '.join(names)}")
    results: dict[str, Values] = {}
    for name, value in named.items():
        try:
            results |= {} if value is None else {name: to_host(value)}
        except TypeError as error:
            raise ValueError(f"returns a value for {name!r} that {error}") from None
    return results
