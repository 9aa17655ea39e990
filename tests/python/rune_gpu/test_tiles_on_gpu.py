"""A tile kernel's mistakes fail its launch, and its tile sizes can be tuned."""

import json
import shutil
from pathlib import Path

import pytest
from support.helpers import DATA, TOP, call, rune, write

from rune_py.build import BuildOptions, build

pytestmark = pytest.mark.gpu
MESSAGES = [
    "one index for each of its axes",
    "must start at a multiple of 16 bytes",
    "too few stages",
    "written while its tile was in use",
    "a tile that was not loaded",
    "only a TileKernel's load",
    "must fit an Int32",
]
ON_HOPPER = ["must load the same tiles"] * 2


@pytest.mark.parametrize(("arch", "prints"), [(None, True), ("sm_80", True), (None, False)])
def test_a_mistake_fails_the_launch(torch, arch, prints):
    options = BuildOptions(arch=arch, defines=("ASSERT=all",) * prints)
    program = build(DATA / "tile_misuse.mojo", Path("misuse"), options).path.absolute()
    call(program, 0)
    is_hopper = not arch and torch.cuda.get_device_capability() == (9, 0)
    for number, message in enumerate(MESSAGES + ON_HOPPER * is_hopper, 1):
        failed = call(program, number, status=None)
        assert failed.returncode != 0
        assert (message in failed.stdout + failed.stderr) == prints


def test_fp8_in_the_build_for_sm_89(torch):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this card has no FP8")
    source, options = TOP / "tests/mojo/tile/tile_fp8.mojo", BuildOptions(arch="sm_89")
    assert "PASS" in call(build(source, Path("fp8"), options).path.absolute()).stdout


TUNING = """
import numpy as np
from rune_py.tune import declare

def sample(dtype, size):
    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(dtype)
    return {"c": np.empty_like(a), "a": a, "b": b}

declare(
    "tiled_matmul",
    source="tiled_matmul.mojo",
    candidates=[{"m": 64, "n": 64, "warps": 4}, {"k": 256, "stages": 8}],
    dtypes=["float16"],
    sizes=[256],
    sample=sample,
    reference=lambda a, b: a.astype(float) @ b.astype(float),
)
"""


def test_tune_searches_tile_sizes_and_drops_those_that_do_not_fit():
    shutil.copy(TOP / "examples/tiled_matmul.mojo", ".")
    write("tuning.py", TUNING)
    write("rune.toml", "")
    tuned = rune("tune")
    assert "bytes of shared memory" in tuned.stdout + tuned.stderr
    [entry] = json.loads(Path("rune-tuned.json").read_text())["ops"]
    assert entry["winners"][0]["parameters"] in ({}, {"m": 64, "n": 64, "warps": 4})
