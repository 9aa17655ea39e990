"""What each kernel asks of a GPU, according to NVIDIA's own compiler. It needs no GPU."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from rune_py import _files
from rune_py._errors import RuneError
from rune_py.binary import assemble, embedded_kernels, ptx_kernels, read_elf
from rune_py.build import BuildOptions, build
from rune_py.build.compile import require_source
from rune_py.build.project import is_program
from rune_py.interop.binding import spell
from rune_py.interop.glue import Source

__all__ = ["KernelResources", "inspect_kernels", "inspect_source"]

# Mojo names a kernel by the start of its module, name and argument types, then filler and a hash.
_MANGLING = re.compile(r"(?:_[A-Z]\w*|(?:[0-9][A-Z]|[a-z]?[A-Z]){4,})?_[0-9a-f]{8,16}$")


@dataclass(frozen=True)
class KernelResources:
    """Registers and local memory are for each thread, and static shared memory for each block."""

    name: str
    symbol: str
    target: str
    registers: int
    shared_bytes: int
    local_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    remarks: tuple[str, ...]
    ptx: str


def inspect_kernels(path: Path) -> list[KernelResources]:
    """Compile the PTX in a program or library as the driver would, and report what each needs."""
    read_elf(Path(path))
    kernels = dict(ptx_kernels(Path(path)))
    if not kernels and embedded_kernels(Path(path)):
        raise RuneError(f"{path} holds machine code and no PTX", "Build it with `rune-py build`.")
    found, seen = [], Counter[str]()
    for kernel, ptx in kernels.items():
        name = _MANGLING.sub("", kernel.name)
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        found.append(_read_log(name, kernel.name, kernel.target, ptx))
    return found


def inspect_source(source: Path, options: BuildOptions | None = None) -> list[KernelResources]:
    """Inspect the kernels that a program launches, or in a file with no `main`, its plain ones."""
    source, options = require_source(Path(source)), (options or BuildOptions()).resolved()
    with _files.scratch_folder() as scratch:
        output = scratch / "built"
        if is_program(source):
            return inspect_kernels(build(source, output, options).path)
        module, found = Source.read(source, options), []
        for declared in module.declarations().values():
            if declared.is_ready:
                module.build_kernel(declared, spell(declared, {}), str(options.arch), output)
                found += [replace(kernel, name=declared.name) for kernel in inspect_kernels(output)]
        return found


def _read_log(name: str, symbol: str, target: str, ptx: str) -> KernelResources:
    log = assemble(ptx, target)
    own = log.partition(f"Function properties for {symbol}")[2].partition("Compile time")[0]

    def number(unit: str) -> int:
        found = re.search(rf"(\d+) {unit}", own)
        return int(found[1]) if found else 0

    if not number("registers"):
        raise RuneError(f"NVIDIA's compiler reported nothing on {name}:\n{log}")
    remarks = re.findall(r"(?:Performance Loss|warning *): (.*?)(?: in the function|$)", log, re.M)
    sizes = map(
        number, ("bytes smem", "bytes stack frame", "bytes spill stores", "bytes spill loads")
    )
    shared, local, stores, loads = sizes
    return KernelResources(
        name, symbol, target, number("registers"), shared, local, stores, loads, tuple(remarks), ptx
    )
