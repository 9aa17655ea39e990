"""The one place where Python talks to the CUDA driver."""

import contextlib
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rune_py import _files, _process
from rune_py._errors import RuneError
from rune_py._paths import cache_dir

__all__ = ["Driver", "Gpu", "query_driver"]

_NODES = Path("/dev")
# A scheduler gives each job its cards through the job's control group.
_MACHINE_FACTS = ("sys/kernel/random/boot_id", "self/cgroup")
_SETTINGS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Gpu:
    """A card. `capability` is its compute capability: 90 for 9.0."""

    name: str
    capability: int
    memory_bytes: int

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability})"


@dataclass(frozen=True)
class Driver:
    """What the driver offers this process.

    `gpus` follows `CUDA_VISIBLE_DEVICES`, and programs use the first by default. When it is
    empty, `problem` says why. `cuda_version` is 13000 for CUDA 13.0, and 0 with no driver.
    """

    cuda_version: int = 0
    gpus: tuple[Gpu, ...] = ()
    problem: str = ""


class _CudaError(Exception):
    pass


@functools.cache
def query_driver() -> Driver:
    """Ask the driver for its GPUs. It creates no context, and a missing driver is no error."""
    from cuda.bindings import driver

    try:
        version = _checked(driver.cuDriverGetVersion())
    except (RuntimeError, OSError, _CudaError):
        return Driver(problem="no NVIDIA driver was found")
    try:
        _checked(driver.cuInit(0))
        count = _checked(driver.cuDeviceGetCount())
        gpus = tuple(_describe(driver, index) for index in range(count))
    except _CudaError as error:
        return Driver(version, problem=f"the NVIDIA driver offers no GPU ({error})")
    return Driver(version, gpus, "" if gpus else "the NVIDIA driver offers no GPU")


def first_capability(*, in_child_process: bool = False) -> int | None:
    """The compute capability of the GPU that a program would use, if there is one.

    Starting the driver takes longer than the rest of a cached build, so the answer is kept for as
    long as nothing changes that could put another card first.
    """
    memo, circumstances = cache_dir() / "first-gpu", _circumstances()
    with contextlib.suppress(OSError, ValueError):
        answer, recorded = memo.read_text().split(" ", 1)
        if recorded == circumstances:
            return int(answer)
    if in_child_process:
        ask = "from rune_py.device import first_capability; print(first_capability())"
        env = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
        said = _process.run([sys.executable, "-P", "-c", ask], env=env, timeout=120).output.split()
        return int(said[-1]) if said and said[-1].isdecimal() else None
    gpus = query_driver().gpus
    if gpus and circumstances:
        with contextlib.suppress(OSError, RuneError):
            _files.write_text(memo, f"{gpus[0].capability} {circumstances}")
    return gpus[0].capability if gpus else None


def device_of_address(address: int) -> int | None:
    """The GPU whose memory holds `address`, if any. The driver must have started."""
    from cuda.bindings import driver

    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    try:
        return int(_checked(driver.cuPointerGetAttribute(ordinal, address)))
    except _CudaError:
        return None


def _circumstances() -> str | None:
    try:
        nodes = [(node, node.stat().st_ctime_ns) for node in sorted(_NODES.glob("nvidia[0-9]*"))]
        machine = [Path("/proc", name).read_text() for name in _MACHINE_FACTS]
    except OSError:
        return None
    return ascii((nodes, machine, [os.environ.get(name) for name in _SETTINGS])) if nodes else None


def _describe(driver: Any, index: int) -> Gpu:
    device = _checked(driver.cuDeviceGet(index))
    attribute = driver.CUdevice_attribute
    major, minor = (
        _checked(driver.cuDeviceGetAttribute(which, device))
        for which in (
            attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    name = _checked(driver.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
    return Gpu(name, major * 10 + minor, _checked(driver.cuDeviceTotalMem(device)))


def _checked(answer: tuple[Any, ...]) -> Any:
    if answer[0] != 0:
        raise _CudaError(answer[0].name)
    return answer[-1]
