"""Mojo kernels, called from Python on NumPy, CuPy and PyTorch arrays."""

from rune_py.interop.ahead_of_time import Request as Request
from rune_py.interop.ahead_of_time import bound_kernels as bound_kernels
from rune_py.interop.ahead_of_time import create_python_bundle
from rune_py.interop.ahead_of_time import ready_kernels as ready_kernels
from rune_py.interop.catalog import bundle_catalog as bundle_catalog
from rune_py.interop.kernel import Kernel, Measurement
from rune_py.interop.module import KernelModule, KernelTemplate, load
from rune_py.interop.native import GpuError, NoGpuError
from rune_py.interop.snapshot import is_package as is_package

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
