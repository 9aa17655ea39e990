"""What this machine has, and what it can therefore do."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rune_py import _process
from rune_py._errors import RuneError
from rune_py.device import query_driver
from rune_py.toolchain import find_toolchain, host
from rune_py.toolchain.pins import current_pins

__all__ = ["Diagnosis", "Item", "diagnose"]

_DRIVER_NEEDED = 580
_CUDA_NEEDED = 13000
_OLDEST_GPU = 75
_NEEDS = {
    "build": ("glibc", "C compiler", "toolchain"),
    "run": ("glibc", "driver", "GPU"),
    "trace": ("glibc", "driver", "GPU", "strace"),
}


@dataclass(frozen=True)
class Item:
    """`found` says what is there, or what is wrong. A problem comes with its `remedy`."""

    name: str
    ok: bool
    found: str
    remedy: str = ""


@dataclass(frozen=True)
class Diagnosis:
    """`can` says whether this machine can "build", "run" and "trace" GPU programs."""

    items: tuple[Item, ...]
    can: dict[str, bool]


def diagnose(toolchain: Path | None = None) -> Diagnosis:
    """Examine this machine. It installs nothing, and nothing that is missing is an error."""
    items = (
        _item("glibc", _glibc),
        _item("C compiler", _c_compiler),
        _item("strace", _strace),
        _item("toolchain", lambda: _toolchain(toolchain)),
        _item("driver", _driver),
        *_gpus(),
    )
    working = {item.name for item in items if item.ok}
    return Diagnosis(items, {action: working >= set(needs) for action, needs in _NEEDS.items()})


def _item(name: str, examine: Callable[[], str]) -> Item:
    try:
        return Item(name, True, examine())
    except RuneError as error:
        return Item(name, False, error.message, error.hint or "Install it again.")


def _glibc() -> str:
    host.require_platform(current_pins().glibc)
    return f"{host.glibc_version()} (needs {current_pins().glibc})"


def _c_compiler() -> str:
    compiler = host.require_c_compiler()
    said = _process.run([compiler, "--version"], timeout=60).require(f"{compiler} does not run")
    return said.output.partition("\n")[0]


def _strace() -> str:
    tracer = _process.require_tool("strace", "Run `apt install strace` or `pixi add strace`.")
    trial = [str(tracer), "-e", "trace=none", "-o", os.devnull, sys.executable, "-V"]
    if not _process.run(trial, timeout=60).ok:
        raise RuneError("it may not attach", "Allow ptrace; in Docker, --cap-add SYS_PTRACE.")
    return str(tracer)


def _toolchain(named: Path | None) -> str:
    toolchain = find_toolchain(named)
    if toolchain is None:
        return f"none yet; the first build installs {current_pins()}"
    _process.run(
        [toolchain.compiler, "--version"], env=toolchain.environment(), timeout=60
    ).require(
        f"the compiler in {toolchain.root} does not run",
        "It needs libstdc++ 12 or later. If this machine has that, install the toolchain again.",
    )
    return f"{toolchain}, in {toolchain.root}"


def _driver() -> str:
    cuda = query_driver().cuda_version
    remedy = f"Install NVIDIA driver {_DRIVER_NEEDED} or later."
    if not cuda:
        raise RuneError("no NVIDIA driver was found", f"{remedy} In a container, pass the GPU in.")
    module = Path("/proc/driver/nvidia/version")
    release = re.search(r"\d{3}\.[\d.]+", module.read_text()) if module.exists() else None
    found = f"{f'{release[0]}, ' if release else ''}for CUDA {cuda // 1000}.{cuda % 1000 // 10}"
    needed = f"needs {_DRIVER_NEEDED}, for CUDA {_CUDA_NEEDED // 1000}.0"
    if cuda < _CUDA_NEEDED:
        raise RuneError(f"{found} ({needed})", remedy)
    return f"{found} ({needed})"


def _gpus() -> list[Item]:
    driver = query_driver()
    if not driver.gpus:
        remedy = "See `nvidia-smi` and CUDA_VISIBLE_DEVICES. Building and bundling need no GPU."
        return [Item("GPU", False, driver.problem if driver.cuda_version else "none", remedy)]
    too_old = f"Rune supports sm_{_OLDEST_GPU} (Turing) and later. Use another GPU."
    return [
        Item(
            "GPU",
            gpu.capability >= _OLDEST_GPU,
            f"{index}: {gpu}, {gpu.memory_bytes / 2**30:.0f} GiB",
            "" if gpu.capability >= _OLDEST_GPU else too_old,
        )
        for index, gpu in enumerate(driver.gpus)
    ]
