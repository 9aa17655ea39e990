"""The two C libraries that the benchmarks time: ours.mojo and peers.cu."""

import ctypes
import functools
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent

# Does the work that many times, and waits for the device.
Work = Callable[[int], None]


def ours(name: str, *arguments: torch.Tensor | int) -> Work:
    library, context = _our_library()
    return _bind(library, f"ours_{name}", context, *arguments)


def peer(name: str, *arguments: torch.Tensor | int) -> Work:
    return _bind(_peer_library(), f"peer_{name}", *arguments)


def _bind(library: ctypes.CDLL, name: str, *arguments: torch.Tensor | int) -> Work:
    def work(repeats: int) -> None:
        words = [a if isinstance(a, int) else a.data_ptr() for a in (*arguments, repeats)]
        if status := library[name](*map(ctypes.c_int64, words)):
            raise RuntimeError(f"{name} failed with status {status}")

    return work


@functools.cache
def _our_library() -> tuple[ctypes.CDLL, int]:
    library = ctypes.CDLL(str(HERE / "ours/lib/libours.so"))
    library.ours_open.restype = ctypes.c_int64
    context = library.ours_open()
    if not context:
        raise RuntimeError("MAX cannot open the GPU")
    return library, context


@functools.cache
def _peer_library() -> ctypes.CDLL:
    built = HERE / "libpeers.so"
    if not built.exists():
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        nvcc = shutil.which("nvcc", path=toolkit) or shutil.which("nvcc")
        if nvcc is None:
            raise SystemExit(
                "The peers need the CUDA toolkit's nvcc. Install it, or set CUDA_HOME."
            )
        flags = ["-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC"]
        subprocess.run([nvcc, *flags, HERE / "peers.cu", "-lcublas", "-o", built], check=True)
    return ctypes.CDLL(str(built))
