# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "cupy-cuda13x==14.2.0", "fla-core==0.6.2", "liger-kernel==0.8.7", "msgspec",
#     "platformdirs", "pyelftools", "torch==2.11.0",
# ]
# ///
"""Run the benchmarks on this machine's GPU. Start it in the folder that pack.py made."""

import argparse
import datetime
import json
import multiprocessing
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import attention
import blocks
import cases
import fused_products
import layers
import operators
import products
import solvers
import spread
import tiles
import torch
from case import Case
from native import HERE
from timing import alternate

from rune_py import RuneError
from rune_py._util import output_guard

SCHEMA = 1
# Loading an op turns off MAX's memory pool, so these run in a process that loads none.
MOJO_CASES = cases.MOJO_CASES | solvers.CASES
CASES = blocks.CASES | layers.CASES | cases.PYTHON_CASES | operators.CASES | MOJO_CASES
SUITES: dict[str, Mapping[str, Callable[[], Case]]] = {
    "results": CASES,
    "matmul": products.CASES | fused_products.CASES,
    "tiles": tiles.CASES | attention.CASES,
}
RESULTS = output_guard.Kind(
    "a file of results", output_guard.starts_with(rb'\{\s*"schema".*"card": ')
)


def measure(name: str, make: Callable[[], Case]) -> dict[str, Any]:
    torch.manual_seed(0)
    case = make()
    torch.cuda.synchronize()
    mine, theirs = alternate(
        case.ours,
        case.peer,
        is_host_bound=case.unit.endswith("/ms"),
        is_steady=case.clock == "device" and not case.is_power_bound,
        rounds=case.rounds,
    )
    # The two medians could come from different swings of the clock.
    ours, peer = (it.mean if case.is_power_bound else it.median for it in (mine, theirs))
    case.check()
    result = {
        "name": name,
        "peer_name": case.peer_name,
        "unit": case.unit,
        "clock": case.clock,
        **case.notes,
        "ours": case.amount / ours,
        "peer": case.amount / peer,
        "ratio": peer / ours,
        "our_seconds": mine.samples,
        "peer_seconds": theirs.samples,
    }
    line = "{name:<52}{ours:>9.1f} {unit:<8} {peer_name:<16}{peer:>9.1f}   ratio {ratio:.3f}"
    print(line.format_map(result), flush=True)
    return result


def describe_machine() -> dict[str, Any]:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return {
        "date": datetime.date.today().isoformat(),
        "card": torch.cuda.get_device_name(),
        "driver": subprocess.check_output(query, text=True).split()[0],
        "torch": torch.__version__,
        **json.loads((HERE / "source.json").read_text()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--matmul", action="store_true", help="run the matrix products instead")
    parser.add_argument("--tiles", action="store_true", help="run the tile examples instead")
    parser.add_argument(
        "--spread", type=int, metavar="N", help="run N random matrix products of each kind instead"
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="default: results.json, or the suite's name"
    )
    args = parser.parse_args()
    stem = "matmul" if args.matmul else "tiles" if args.tiles else "results"
    suite = SUITES[stem]
    if args.spread is not None and (args.spread < 1 or args.words or suite is not CASES):
        parser.error("--spread takes a positive number, and no other choice of cases")
    args.output = args.output or HERE / f"{'spread' if args.spread else stem}.json"
    try:
        output_guard.require_replaceable(args.output, RESULTS)
    except RuneError as error:
        parser.error(error.message)
    if not torch.cuda.is_available():
        parser.exit(2, "The benchmarks need an NVIDIA GPU, and PyTorch finds none.\n")
    names = [name for name in suite if any(word in name for word in args.words or [""])]
    if not names:
        parser.error(f"no case matches; they are: {'; '.join(suite)}")
    if args.spread:
        results = spread.measure(args.spread)
    else:
        results = [measure(name, suite[name]) for name in names if name not in MOJO_CASES]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
            rest = [name for name in names if name in MOJO_CASES]
            results += apart.map(measure, rest, map(MOJO_CASES.get, rest))
    document = {"schema": SCHEMA, **describe_machine(), "results": results}
    with output_guard.writing(args.output, RESULTS) as file:
        file.write(json.dumps(document, indent=1).encode() + b"\n")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
