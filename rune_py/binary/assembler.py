"""Assembling PTX with NVIDIA's own compiler, as the driver would. It needs no GPU.

It loads CUDA 13's libnvJitLink itself. Beside a PyTorch for CUDA 12, cuda-bindings would load
CUDA 12's, which lacks the newer cards.
"""

import contextlib
import ctypes
import functools
import sys
from pathlib import Path

from rune_py._errors import RuneError
from rune_py.target import GENERATIONS, Architecture

_LIBRARY = "libnvJitLink.so.13"
_PTX_INPUT = 2


class AssemblyError(RuneError):
    """No card could load this PTX. Any other RuneError means that it could not be tried."""


@functools.lru_cache(maxsize=256)
def assemble(ptx: str, target: str) -> str:
    """Return ptxas's report on a module."""
    library, linker = _library(), ctypes.c_void_p()
    # The compiler has dropped the cards before Turing, whose PTX later cards still load.
    card = max(Architecture.parse(target), Architecture(min(GENERATIONS)))
    options = (ctypes.c_char_p * 3)(f"-arch={card}".encode(), b"-Xptxas=-v", b"-no-cache")
    if library.nvJitLinkCreate(ctypes.byref(linker), len(options), options):
        raise RuneError(f"NVIDIA's compiler does not support {target}", "Upgrade nvidia-nvjitlink.")
    try:
        text = ptx.encode() + b"\0"
        size = ctypes.c_size_t(len(text))
        failed = library.nvJitLinkAddData(linker, _PTX_INPUT, text, size, b"kernel")
        if failed or library.nvJitLinkComplete(linker):
            said = _log(linker, "Error").strip()
            raise AssemblyError(f"NVIDIA's compiler rejects the PTX: {said[:1000]}")
        return _log(linker, "Info")
    finally:
        library.nvJitLinkDestroy(ctypes.byref(linker))


@functools.cache
def _library() -> ctypes.CDLL:
    """Look where pip and conda put it, and then where the loader looks."""
    folders = [*(Path(entry, "nvidia/cu13/lib") for entry in sys.path), Path(sys.prefix, "lib")]
    for name in [*(str(folder.absolute() / _LIBRARY) for folder in folders), _LIBRARY]:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise RuneError(f"{_LIBRARY} was not found", "Run `pip install nvidia-nvjitlink`.")


def _log(linker: ctypes.c_void_p, kind: str) -> str:
    size = ctypes.c_size_t()
    _library()[f"nvJitLinkGet{kind}LogSize"](linker, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    _library()[f"nvJitLinkGet{kind}Log"](linker, text)
    return text.value.decode(errors="replace")
