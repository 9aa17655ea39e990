"""Time an op's first call with an empty driver cache. Start it in the folder that pack.py made.

A bundle is loaded as a wheel's is, so the time is mostly that of the driver's compiler.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
from native import HERE

import rune_py


def first_calls() -> None:
    x = torch.randn(2048, 2048, device="cuda", dtype=torch.bfloat16)
    y, ops = torch.empty_like(x), rune_py.load(HERE / "ops")
    matmul = rune_py.load(HERE / "matmuls").matmul[x.dtype, x.dtype, False, True]
    calls: dict[str, Callable[[], object]] = {
        "swiglu, with MAX's start": partial(ops.swiglu, y, x, x),
        "rms_norm": partial(ops.rms_norm, y, x, x[0]),
        "matmul": partial(matmul, y, x, x.T),
        "matmul, 16 rows": partial(matmul, y[:16], x[:16], x.T),
    }
    for name, call in calls.items():
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        print(f"  {name:<28}{time.perf_counter() - start:6.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "warm"):
            print(f"{state} cache", flush=True)
            command = [sys.executable, "-c", "import first_call; first_call.first_calls()"]
            env = os.environ | {"CUDA_CACHE_PATH": cache, "CUDA_CACHE_DISABLE": "0"}
            subprocess.run(command, cwd=HERE, env=env, check=True)


if __name__ == "__main__":
    main()
