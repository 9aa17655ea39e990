"""A Mojo op on PyTorch's tensors: in place, and on PyTorch's current stream."""

from pathlib import Path

import torch

import rune_py

swiglu = rune_py.load(Path(__file__).with_name("swiglu.mojo")).swiglu

gate, up, result = (torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16) for _ in range(3))
swiglu(result, gate, up)
torch.testing.assert_close(result, torch.nn.functional.silu(gate) * up)

timing = swiglu.bench(result, gate, up, bytes=3 * result.nbytes)
print(f"{timing.median_ns / 1000:.1f} us, {timing.gb_per_s:.0f} GB/s")
print("PASS from-pytorch")
