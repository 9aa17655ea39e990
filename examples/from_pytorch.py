"""A Mojo kernel on PyTorch's tensors: in place, and on PyTorch's current stream."""

import math
from pathlib import Path

import torch

import rune_py

kernels = rune_py.load(Path(__file__).with_name("swiglu.mojo"))
swiglu = kernels.swiglu[torch.bfloat16]

gate, up, result = (torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16) for _ in range(3))
length = result.numel()
geometry = {"grid": math.ceil(length / 256), "block": 256}

swiglu(result, gate, up, length, **geometry)
torch.testing.assert_close(result, torch.nn.functional.silu(gate) * up)

timing = swiglu.bench(result, gate, up, length, bytes=3 * result.nbytes, **geometry)
print(f"{timing.median_ns / 1000:.1f} us, {timing.gb_per_s:.0f} GB/s")
print("PASS from-pytorch")
