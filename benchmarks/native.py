"""The C libraries that the benchmarks time: ours.mojo, peers.cu and cub.cu."""

import ctypes
import functools
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from timing import Work

HERE = Path(__file__).resolve().parent


def ours(name: str, *arguments: torch.Tensor | int) -> Work:
    library, context = _our_library()
    return _bind(library, f"ours_{name}", context, *arguments)


def peer(name: str, *arguments: torch.Tensor | int) -> Work:
    return _bind(_peer_library("peers"), f"peer_{name}", *arguments)


def cub(name: str, *arguments: torch.Tensor | int) -> Callable[[], None]:
    """Enqueue the work once, on PyTorch's current stream. Its scratch memory is ready."""
    function = _peer_library("cub")[f"cub_{name}"]
    size = 2**20 + sum(a.nbytes for a in arguments if isinstance(a, torch.Tensor))
    scratch = torch.empty(size, dtype=torch.uint8, device="cuda")

    def launch() -> None:
        _call(function, torch.cuda.current_stream().cuda_stream, scratch, size, *arguments)

    return launch


def cublas(layout: str, c: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
    """Enqueue one batch of dense products, on PyTorch's current stream."""
    (batch, m, k), n = a.shape, b.shape[2]
    flags = (a.dtype == torch.bfloat16, layout[0] == "T", layout[1] == "T", b.stride(0) == 0)
    stream = torch.cuda.current_stream().cuda_stream
    _call(_peer_library("peers").peer_gemm, stream, *flags, c, a, b, batch, m, n, k)


def _bind(library: ctypes.CDLL, name: str, *arguments: torch.Tensor | int) -> Work:
    return lambda repeats: _call(library[name], *arguments, repeats)


def _call(function: Any, *arguments: torch.Tensor | int) -> None:
    words = [a if isinstance(a, int) else a.data_ptr() for a in arguments]
    if status := function(*map(ctypes.c_int64, words)):
        raise RuntimeError(f"{function.__name__} failed with status {status}")


@functools.cache
def _our_library() -> tuple[ctypes.CDLL, int]:
    library = ctypes.CDLL(str(HERE / "ours/lib/libours.so"))
    library.ours_open.restype = ctypes.c_int64
    context = library.ours_open()
    if not context:
        raise RuntimeError("MAX cannot open the GPU")
    return library, context


@functools.cache
def _peer_library(name: str) -> ctypes.CDLL:
    built = HERE / f"lib{name}.so"
    if not built.exists():
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        nvcc = shutil.which("nvcc", path=toolkit) or shutil.which("nvcc")
        if nvcc is None:
            raise SystemExit(
                "The peers need the CUDA toolkit's nvcc. Install it, or set CUDA_HOME."
            )
        flags = ["-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC"]
        subprocess.run([nvcc, *flags, HERE / f"{name}.cu", "-lcublas", "-o", built], check=True)
    return ctypes.CDLL(str(built))
