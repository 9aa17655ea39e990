"""The GPU kernels embedded in a host binary.

With an explicit target, Mojo embeds PTX text. With none, on a machine with a GPU, it embeds
that card's machine code (a cubin).
"""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from rune_py.build.target import GENERATIONS, Architecture

_PTX_MODULE = re.compile(
    rb"\.version[ \t]+(\d+\.\d+)\s+\.target[ \t]+(sm_[1-9]\d{1,2}[af]?)\b[^\0]*"
)
_PTX_ENTRY = re.compile(r"^[ \t]*(?:\.\w+[ \t]+)*\.entry\s+([\w$%]+)", re.MULTILINE)
# A little-endian 64-bit ELF header whose machine is EM_CUDA.
_CUBIN_HEADER = re.compile(rb"\x7fELF\x02\x01.{12}\xbe\x00", re.DOTALL)


@dataclass(frozen=True)
class Kernel:
    name: str
    format: Literal["ptx", "cubin"]
    target: str
    ptx_version: str | None

    @property
    def architecture(self) -> Architecture:
        """The cards that run it. Machine code, unlike PTX, never outlives its family."""
        target = Architecture.parse(self.target)
        if self.format == "cubin" and not target.suffix:
            return Architecture(target.capability, "f")
        return target


def embedded_kernels(binary: bytes) -> tuple[Kernel, ...]:
    return tuple(dict.fromkeys([*(kernel for kernel, _ in ptx_kernels(binary)), *_cubins(binary)]))


def ptx_kernels(binary: bytes) -> Iterator[tuple[Kernel, str]]:
    """Yield each PTX kernel with the text of its module."""
    for module in _PTX_MODULE.finditer(binary):
        text = module[0].decode(errors="replace")
        for name in _PTX_ENTRY.findall(text):
            yield Kernel(name, "ptx", module[2].decode(), module[1].decode()), text


def narrowest(kernels: Sequence[Kernel]) -> Architecture | None:
    """Describe the cards that run all of `kernels`, or return None if no card does."""
    targets = {kernel.architecture for kernel in kernels}
    for capability in sorted({target.capability for target in targets}):
        if all(target.runs_on(capability) for target in targets):
            suffixes = {target.suffix for target in targets}
            return Architecture(capability, next((s for s in "af" if s in suffixes), ""))
    return None


def runs_on(kernels: Sequence[Kernel]) -> tuple[str, ...]:
    """List the known cards that run all of `kernels`."""
    target = narrowest(kernels)
    return tuple(f"sm_{card}" for card in GENERATIONS if target and target.runs_on(card))


def _cubins(binary: bytes) -> Iterator[Kernel]:
    for header in _CUBIN_HEADER.finditer(binary):
        try:
            yield from _cubin_kernels(ELFFile(io.BytesIO(binary[header.start() :])))
        except (ELFError, OverflowError):
            continue


def _cubin_kernels(cubin: ELFFile) -> list[Kernel]:
    flags = cubin["e_flags"]
    if cubin["e_ident"]["EI_ABIVERSION"] < 8:
        capability, one_chip = flags & 0xFF, bool(flags & 0x800)
    else:
        compat = cubin.get_section_by_name(".nv.compat")
        capability = flags >> 8 & 0xFF
        one_chip = compat is not None and compat.data().startswith(b"\x02\x09\x01")
    target = str(Architecture(capability, "a" if one_chip else ""))
    return [
        Kernel(section.name.removeprefix(".text."), "cubin", target, None)
        for section in cubin.iter_sections()
        if section.name.startswith(".text.")
    ]
