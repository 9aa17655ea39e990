"""Time an import of the starter's wheel, and on a GPU its calls against those of `load`."""

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rune_py
from rune_py.device import query_driver

PROCESSES, ROUNDS, CALLS = 21, 90, 1000
STARTING = """
from time import perf_counter as now
start = now()
import my_lib
imported = now()
my_lib.ops.swiglu["float32"]
print(imported - start, now() - imported)
"""


def time_starts(site: str) -> None:
    command = [sys.executable, "-c", STARTING]
    runs = [subprocess.check_output(command, cwd=site).split() for _ in range(PROCESSES)]
    for name, seconds in zip(("import", "naming an op"), zip(*runs, strict=True), strict=True):
        print(f"{name:<32}{1e3 * statistics.median(map(float, seconds)):8.1f} ms")


def time_calls(site: str) -> None:
    import torch

    sys.path.insert(0, site)
    sides = {
        "the wheel": importlib.import_module("my_lib").ops.swiglu,
        "load": rune_py.load(Path(site, "my_lib/_rune/bundle")).swiglu,
    }
    y, gate, up = torch.randn(3, 1024, device="cuda")
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, op in sides.items():
            y.zero_()
            start = time.perf_counter()
            for _ in range(CALLS):
                op(y, gate, up)
            torch.cuda.synchronize()
            seconds[name].append((time.perf_counter() - start) / CALLS)
            torch.testing.assert_close(y, torch.nn.functional.silu(gate) * up)
    for name, samples in seconds.items():
        print(f"{'a call through ' + name:<32}{1e6 * statistics.median(samples):8.1f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="the wheel of `rune-py new my-lib --python`")
    wheel = parser.parse_args().wheel
    print(f"{'size':<32}{wheel.stat().st_size / 1e6:8.2f} MB")
    with tempfile.TemporaryDirectory() as site:
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--target", site]
        subprocess.run([*pip, wheel], check=True)
        time_starts(site)
        if query_driver().gpus:
            time_calls(site)


if __name__ == "__main__":
    main()
