"""Assembling PTX with NVIDIA's own compiler, as the driver would. It needs no GPU."""

import functools
from typing import Any

from rune_py._errors import RuneError
from rune_py.target import GENERATIONS, Architecture


class AssemblyError(RuneError):
    """No card could load this PTX. Any other RuneError means that it could not be tried."""


@functools.lru_cache(maxsize=256)
def assemble(ptx: str, target: str) -> str:
    """Return ptxas's report on a module, through nvJitLink."""
    from cuda.bindings import nvjitlink

    # The compiler has dropped the cards before Turing, whose PTX later cards still load.
    card = max(Architecture.parse(target), Architecture(min(GENERATIONS)))
    options = [f"-arch={card}", "-Xptxas=-v", "-no-cache"]
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as error:
        raise RuneError(
            f"NVIDIA's compiler does not support {target}: {error}", "Upgrade nvidia-nvjitlink."
        ) from error
    except RuntimeError as error:
        raise RuneError(
            "libnvJitLink was not found", "Run `pip install nvidia-nvjitlink`."
        ) from error
    try:
        text = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel")
        nvjitlink.complete(linker)
        return _log(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log)
    except nvjitlink.nvJitLinkError as error:
        said = _log(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log).strip()
        raise AssemblyError(f"NVIDIA's compiler rejects the PTX: {said[:1000]}") from error
    finally:
        nvjitlink.destroy(linker)


def _log(linker: int, size_of: Any, read: Any) -> str:
    log = bytearray(size_of(linker))
    if log:
        read(linker, log)
    return log.rstrip(b"\0").decode(errors="replace")
