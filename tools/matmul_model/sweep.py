"""Time many plans for random products, for fit.py. It needs a GPU and PyTorch.

It builds what it needs into a folder, and reuses that. So a machine with no GPU can build for one
with no compiler.
"""

import argparse
import itertools
import json
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rune_py
from matmul_model.model import FAMILIES, HERE, SCHEMA, Case, Model, build_model, read_constants
from rune_py.build import BuildOptions
from rune_py.interop import create_python_bundle

sys.path.append(str(HERE.parents[1] / "benchmarks"))
import shapes

# The benchmarks draw with another, so their shapes are held out.
SEED = 1
# The result's and the operands' dtypes, by the size of the latter.
DTYPES = {4: ("float32",) * 2, 2: ("bfloat16",) * 2, 1: ("bfloat16", "float8_e4m3fn")}
# A product is timed by the plans that look best, and by a sample of those that look fair.
_BEST, _SAMPLED, _FAIR = 30, 20, 1.6
_MAX_NANOSECONDS, _MAX_BYTES = 2e5, 4e8
_PLAN_NANOSECONDS, _MIN_CALLS, _MAX_CALLS = 2e5, 3, 12
_POOL_BYTES, _OPERAND_SETS, _REPLAYS = 2**31, 64, 2


def families_of(arch: str) -> list[str]:
    return ["FMA", "WGMMA", "WGMMA_FP8"] if arch.startswith("sm_90") else ["FMA", "MMA"]


def layouts_of(family: str) -> list[str]:
    return ["NT"] if family == "WGMMA_FP8" else ["NN", "NT", "TN", "TT"]


def build(folder: Path, arch: str, families: list[str]) -> None:
    bindings = [
        "multiply_by[{}, {}, {}, {}]".format(*DTYPES[FAMILIES[f][1]], *(x == "T" for x in layout))
        for f in families
        for layout in layouts_of(f)
    ]
    create_python_bundle(HERE / "plans.mojo", folder / "plans", kernels=bindings, archs=[arch])
    build_model(folder / "model")


def draw_cases(family: str, multiprocessors: int) -> Iterator[Case]:
    draws, (kernel, size) = random.Random(SEED), FAMILIES[family]
    kinds = ("decoding", "prefill") if size == 1 else ("decoding", *shapes.KINDS)
    for kind in itertools.cycle(kinds):
        m, n, k, layout, batch, _ = shapes.draw(draws, kind)
        a, b = (x == "T" for x in ("NT" if size == 1 else layout))
        rows = (m if a else k) * size, (k if b else n) * size, n * max(size, 2)
        # A matrix-vector product needs no model.
        if min(m, n) > 1 and batch * (m * n + n * k + m * k) * size < _MAX_BYTES:
            alignments = (math.gcd(row, 128) for row in rows)
            yield Case(kernel, multiprocessors, batch, m, n, k, size, a, b, *alignments)


def time_calls(calls: Sequence[Callable[..., None]], sets: list[Any], repeats: int) -> list[float]:
    """Return each call's nanoseconds, back to back in one graph, on operands that take turns."""
    import torch

    graph, operands = torch.cuda.CUDAGraph(), itertools.cycle(sets)
    events = [torch.cuda.Event(enable_timing=True, external=True) for _ in range(len(calls) + 1)]
    graph.capture_begin()
    for call, event in zip([calls[0], *calls], events, strict=True):
        for _ in range(repeats):
            call(*next(operands))
        event.record()
    graph.capture_end()
    replays = []
    for _ in range(_REPLAYS):
        graph.replay()
        torch.cuda.synchronize()
        replays.append([a.elapsed_time(b) * 1e6 / repeats for a, b in itertools.pairwise(events)])
    return [round(min(times)) for times in zip(*replays, strict=True)]


def sweep(folder: Path, family: str, count: int) -> Iterator[dict[str, Any]]:
    import torch
    from case import Memory

    model, ops = Model(folder / "model"), rune_py.load(folder / "plans")
    costs, samples = read_constants()[family], np.random.default_rng(SEED)
    dtypes = DTYPES[FAMILIES[family][1]]
    results, operands = (Memory(getattr(torch, name), _POOL_BYTES) for name in dtypes)
    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
    for case in draw_cases(family, multiprocessors):
        plans = model.candidates(case)
        expected = model.predict(np.tile(case, (len(plans), 1)), plans, costs)
        if (least := float(expected.min())) > _MAX_NANOSECONDS:
            continue
        order = expected.argsort(kind="stable")
        fair = [i for i in order[_BEST:] if expected[i] < _FAIR * least]
        chosen = plans[[*order[:_BEST], *samples.permutation(fair)[:_SAMPLED]]].tolist()
        op = ops.multiply_by[(*dtypes, case.transpose_a, case.transpose_b)]
        sets = [
            (
                results.take(case.batch, case.m, case.n),
                operands.take(case.batch, case.m, case.k, "NT"[case.transpose_a]),
                operands.take(case.batch, case.k, case.n, "NT"[case.transpose_b]),
            )
            for _ in range(_OPERAND_SETS)
        ]
        calls = [partial(_multiply, op, plan) for plan in chosen]
        calls[0](*sets[0])
        repeats = min(max(int(_PLAN_NANOSECONDS / least), _MIN_CALLS), _MAX_CALLS)
        yield {"case": case, "plans": chosen, "nanoseconds": time_calls(calls, sets, repeats)}
        if (count := count - 1) == 0:
            return


def _multiply(op: Any, plan: list[int], *tensors: object) -> None:
    op(*tensors, *plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the kernels, and each family's times")
    parser.add_argument("--arch", help="default: the local GPU")
    parser.add_argument("--family", action="append", choices=FAMILIES, help="default: all")
    parser.add_argument("--shapes", type=int, default=500, help="for each family")
    parser.add_argument("--build-only", action="store_true")
    args = parser.parse_args()
    arch = args.arch or str(BuildOptions().resolved().arch)
    families = args.family or families_of(arch)
    if args.shapes < 2 or not set(families) <= set(families_of(arch)):
        parser.error(f"it takes at least 2 shapes, and for {arch} only {families_of(arch)}")
    if not (args.folder / "model").exists():
        build(args.folder, arch, families)
    if args.build_only:
        return
    import torch

    torch.cuda.set_stream(torch.cuda.Stream())
    for family in families:
        products = list(sweep(args.folder, family, args.shapes))
        stored = {"schema": SCHEMA, "family": family, "card": torch.cuda.get_device_name()}
        (path := args.folder / f"{family}.json").write_text(
            json.dumps(stored | {"products": products})
        )
        print(f"{path}: {sum(len(p['plans']) for p in products)} plans", flush=True)


if __name__ == "__main__":
    try:
        main()
    except rune_py.RuneError as error:
        sys.exit(f"error: {error}")
