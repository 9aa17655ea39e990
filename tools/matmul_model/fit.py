"""Fit the model's constants to the times from sweep.py. It needs no GPU.

A fit minimizes the time that the model's choices lose to the best plans. It is judged on every
third product, which it does not see.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matmul_model.model import SCHEMA, Costs, Model, build_model, read_constants, write_constants

# A plan that is predicted to take so much longer is chosen 1/e as often. That smooths the loss.
_SOFTNESS = 0.015
# The weights of large losses, and of wrong times, which keep each constant near its meaning.
_OUTLIERS, _ACCURACY = 3, 0.5
_FACTORS = (1.6, 1.3, 1.3, 1.12, 1.12, 1.05)
_MIN_GAIN = 1e-5


class Timings:
    """One row for each plan of each product."""

    def __init__(self, model: Model, products: list[dict[str, Any]]) -> None:
        counts = [len(product["plans"]) for product in products]
        self._model = model
        self._starts = np.cumsum([0, *counts[:-1]])
        self._product = np.repeat(np.arange(len(products)), counts)
        self._cases = np.array([product["case"] for product in products])[self._product]
        self._plans = np.concatenate([product["plans"] for product in products])
        self._times = np.log(np.concatenate([product["nanoseconds"] for product in products]))
        self._losses = self._above_least(self._times)

    def _above_least(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(values - np.minimum.reduceat(values, self._starts)[self._product])

    def _predicted(self, costs: Costs) -> NDArray[Any]:
        return np.log(self._model.predict(self._cases, self._plans, costs))

    def loss(self, costs: Costs) -> float:
        predicted = self._predicted(costs)
        odds = np.exp(-self._above_least(predicted) / _SOFTNESS)
        lost = np.add.reduceat(odds * self._losses, self._starts)
        lost /= np.add.reduceat(odds, self._starts)
        error = np.average((predicted - self._times) ** 2, weights=np.exp(-3 * self._losses))
        return float(np.mean(lost + _OUTLIERS * lost**2) + _ACCURACY * error)

    def shares(self, costs: Costs) -> NDArray[Any]:
        """Return the speed of each product's chosen plan, over that of its best."""
        order = np.lexsort((self._predicted(costs), self._product))
        return np.asarray(np.exp(-self._losses[order[self._starts]]))


def fit(timings: Timings, costs: Costs, factors: tuple[float, ...] = _FACTORS) -> Costs:
    """Scale one constant at a time, while that helps. A zero stays."""
    loss = timings.loss(costs)
    for factor in factors:
        for name in costs:
            for change in (factor, 1 / factor):
                while True:
                    tried = costs | {name: costs[name] * change}
                    if not (lower := timings.loss(tried)) < loss - _MIN_GAIN:
                        break
                    costs, loss = tried, lower
    return costs


def _summary(shares: NDArray[Any]) -> str:
    return f"mean {np.exp(np.log(shares).mean()):.3f}, worst {shares.min():.2f}"


def refit(model: Model, products: list[dict[str, Any]], costs: Costs, *, ablate: bool) -> Costs:
    seen = Timings(model, [product for i, product in enumerate(products) if i % 3])
    held_out = Timings(model, products[::3])
    fitted = fit(seen, costs)
    print(f"  before          {_summary(held_out.shares(costs))}")
    print(f"  after           {_summary(held_out.shares(fitted))}")
    for name in (name for name, value in fitted.items() if ablate and value):
        without = fit(seen, fitted | {name: 0}, _FACTORS[-3:])
        print(f"  no {name:<13}{_summary(held_out.shares(without))}")
    return fit(Timings(model, products), fitted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="from sweeps of one or more cards")
    parser.add_argument("--ablate", action="store_true", help="also fit without each constant")
    parser.add_argument("--write", action="store_true", help="update constants.mojo")
    args = parser.parse_args()
    products: dict[str, list[dict[str, Any]]] = {}
    for path in (path for folder in args.folders for path in sorted(folder.glob("*.json"))):
        stored = json.loads(path.read_text())
        if stored.get("schema") != SCHEMA:
            parser.error(f"{path} does not hold a sweep's times of schema {SCHEMA}")
        products.setdefault(stored["family"], []).extend(stored["products"])
    if not products:
        parser.error("there are no times in those folders: run the sweep first")
    constants = read_constants()
    with tempfile.TemporaryDirectory() as scratch:
        build_model(folder := Path(scratch, "model"))
        for family, own in products.items():
            print(f"{family}: the chosen plan's speed over the best's, on held-out products")
            constants[family] = refit(Model(folder), own, constants[family], ablate=args.ablate)
    if args.write:
        write_constants(constants)


if __name__ == "__main__":
    main()
