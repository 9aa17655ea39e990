"""Mojo kernels, called from Python on NumPy, CuPy and PyTorch arrays."""

from rune_py.interop.ahead_of_time import create_python_bundle
from rune_py.interop.kernel import Kernel, Measurement
from rune_py.interop.module import KernelModule, KernelTemplate, load
from rune_py.interop.native import GpuError, NoGpuError

__all__ = [
    "GpuError",
    "Kernel",
    "KernelModule",
    "KernelTemplate",
    "Measurement",
    "NoGpuError",
    "create_python_bundle",
    "load",
]
