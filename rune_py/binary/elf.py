"""Reading ELF files. Nothing here runs them."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from rune_py._errors import RuneError

_MAGIC = b"\x7fELF"
_EXECUTABLE_SECTION = 0x4
_EXECUTABLE_SEGMENT = 0x1
# pyelftools lets all of these out when offsets and counts are corrupt.
_DAMAGE = (
    ELFError,
    ConstructError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    MemoryError,
    OSError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
    struct.error,
)


class ForeignElfError(RuneError):
    """An ELF file for another processor, which the loader passes over."""


@dataclass(frozen=True)
class Elf:
    """What the loader reads. `runpath` is None when the file has no such entry."""

    path: Path
    size: int
    is_program: bool
    interpreter: str | None
    soname: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    runpath: tuple[str, ...] | None
    symbol_versions: frozenset[str]

    @property
    def search_path(self) -> tuple[str, ...]:
        return self.rpath + (self.runpath or ())


@dataclass(frozen=True)
class Code:
    """A run of machine instructions."""

    address: int
    data: bytes


def is_elf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == _MAGIC


def read_elf(path: Path) -> Elf:
    with _opened(path) as elf:
        segments = {segment["p_type"]: segment for segment in elf.iter_segments()}
        dynamic: Any = segments.get("PT_DYNAMIC")
        tags = list(dynamic.iter_tags()) if dynamic is not None else []
        interpreter: Any = segments.get("PT_INTERP")

        def strings(name: str) -> list[str]:
            return [getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}"]

        is_static_pie = any(t["d_tag"] == "DT_FLAGS_1" and t["d_val"] & 0x8000000 for t in tags)
        return Elf(
            path=path,
            size=elf.stream_len,
            is_program=interpreter is not None or is_static_pie or elf["e_type"] == "ET_EXEC",
            interpreter=interpreter.get_interp_name() if interpreter is not None else None,
            soname=next(iter(strings("soname")), None),
            needed=tuple(strings("needed")),
            rpath=tuple(entry for text in strings("rpath") for entry in text.split(":")),
            runpath=tuple(strings("runpath")[-1].split(":")) if strings("runpath") else None,
            symbol_versions=frozenset(_symbol_versions(elf)),
        )


def read_code(path: Path) -> list[Code]:
    with _opened(path) as elf:
        sections = [s for s in elf.iter_sections() if s["sh_flags"] & _EXECUTABLE_SECTION]
        if sections:
            return [Code(section["sh_addr"], section.data()) for section in sections]
        loaded = elf.iter_segments("PT_LOAD")
        return [Code(s["p_vaddr"], s.data()) for s in loaded if s["p_flags"] & _EXECUTABLE_SEGMENT]


def exported_symbols(path: Path) -> set[str]:
    with _opened(path) as elf:
        tables: Any = elf.iter_sections("SHT_DYNSYM")
        symbols = (symbol for table in tables for symbol in table.iter_symbols())
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


def _symbol_versions(elf: ELFFile) -> Iterator[str]:
    sections: Any = elf.iter_sections("SHT_GNU_verneed")
    for section in sections:
        for _, versions in section.iter_versions():
            yield from (version.name for version in versions)


@contextmanager
def _opened(path: Path) -> Iterator[ELFFile]:
    if not path.exists():
        raise RuneError(f"{path} does not exist")
    if not is_elf(path):
        raise RuneError(
            f"{path} is not an ELF file", "Give a program, a shared library or a .mojo source."
        )
    with path.open("rb") as file:
        try:
            elf = ELFFile(file)
            _require_whole(elf, path)
            yield elf
        except _DAMAGE as error:
            raise RuneError(
                f"{path} is truncated or damaged: {error}", "Copy or build it again."
            ) from error


def _require_whole(elf: ELFFile, path: Path) -> None:
    if elf["e_machine"] != "EM_X86_64" or elf.elfclass != 64:
        raise ForeignElfError(f"{path} is for {elf.get_machine_arch()}, and Rune audits x86-64")
    if elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
        raise RuneError(f"{path} is neither a program nor a shared library", "Link it first.")
    end = elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"]
    if end <= elf.stream_len:
        end = max((s["p_offset"] + s["p_filesz"] for s in elf.iter_segments()), default=0)
    if end > elf.stream_len:
        raise ELFError(f"its headers describe {end} bytes, and it has {elf.stream_len}")
