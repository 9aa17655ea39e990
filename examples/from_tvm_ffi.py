"""The op of train_pytorch.py, bundled and then called through TVM FFI alone, on a side stream."""

import tempfile
from pathlib import Path

import torch
import tvm_ffi

from rune_py.interop import create_python_bundle

source = Path(__file__).with_name("rms_norm.mojo")
with tempfile.TemporaryDirectory() as folder:
    bundle = create_python_bundle(source, Path(folder, "ops"), kernels=["rms_norm[float32]"])
    # From here on, nothing of Rune's Python is used.
    ops = tvm_ffi.load_module(str(next(bundle.path.glob("lib/libops_*.so"))))

with torch.cuda.stream(torch.cuda.Stream()):
    x, weight = torch.randn(64, 300, device="cuda"), torch.randn(300, device="cuda")
    y = torch.empty_like(x)
    ops.rms_norm(y, x, weight, 1e-6)
    torch.testing.assert_close(y, torch.nn.functional.rms_norm(x, (300,), weight, eps=1e-6))
print("PASS from-tvm-ffi")
