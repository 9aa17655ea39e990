"""The model's constants, and its own code from Python."""

import ctypes
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rune_py.build import BuildOptions
from rune_py.bundle import create_bundle

# That of the files of times.
SCHEMA = 1
HERE = Path(__file__).resolve().parent
CONSTANTS = HERE.parents[1] / "rune/gpu/kernels/_matmul/model/constants.mojo"
# Each family of constants has a number in `GemmKernel`, and the size of its operands' elements.
FAMILIES = {"FMA": (1, 4), "MMA": (2, 2), "WGMMA": (3, 2), "WGMMA_FP8": (3, 1)}
_PLAN_FIELDS, _MAX_PLANS = 9, 10_000

Costs = dict[str, float]
Rows = NDArray[np.int64]


class Case(NamedTuple):
    """A product on a card. Alignments are those of the rows, in bytes."""

    kernel: int
    multiprocessors: int
    batch: int
    m: int
    n: int
    k: int
    element_bytes: int
    transpose_a: bool
    transpose_b: bool
    a_alignment: int
    b_alignment: int
    c_alignment: int


def read_constants(path: Path = CONSTANTS) -> dict[str, Costs]:
    return {
        family: {name: float(value) for name, value in re.findall(r"(\w+)=(.+),", body)}
        for family, body in re.findall(r"comptime (\w+) = Costs\(([^)]*)\)", path.read_text())
    }


def write_constants(families: dict[str, Costs], path: Path = CONSTANTS) -> None:
    text = '"""Written by tools/matmul_model/fit.py."""\n\nfrom .cost import Costs\n'
    for family, costs in families.items():
        # Three digits, without the "e+03" that the formatter would rewrite.
        rounded = {name: float(f"{value:.3g}") for name, value in costs.items()}
        lines = "".join(f"    {name}={value:g},\n" for name, value in rounded.items())
        text += f"\ncomptime {family} = Costs(\n{lines})\n"
    path.write_text(text)


def build_model(folder: Path) -> None:
    create_bundle([HERE / "model.mojo"], folder, BuildOptions(arch="sm_90", shared=True))


class Model:
    def __init__(self, folder: Path) -> None:
        self._library = ctypes.CDLL(str(folder.resolve() / "lib/libmodel.so"))

    def candidates(self, case: Case) -> Rows:
        """Each row is the arguments of `multiply_by` after its tensors."""
        given, plans = np.array(case, np.int64), np.empty((_MAX_PLANS, _PLAN_FIELDS), np.int64)
        count = self._library.list_plans(given.ctypes, plans.ctypes, ctypes.c_int64(_MAX_PLANS))
        return plans[:count]

    def predict(self, cases: Rows, plans: Rows, costs: Costs) -> NDArray[np.float32]:
        """Return the nanoseconds that each case takes by its plan."""
        given, times = np.array([*costs.values()], np.float32), np.empty(len(plans), np.float32)
        arrays = (np.ascontiguousarray(cases), np.ascontiguousarray(plans), given, times)
        self._library.predict(*(array.ctypes for array in arrays), ctypes.c_int64(len(plans)))
        return times
