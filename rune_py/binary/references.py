"""Which exported functions of a stripped library can reach which of its strings.

The unwind table gives each function's start. Calls and address computations are found by their
encodings, and count only if they land exactly on a function or on one of the strings.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import pairwise

# A call, a jump, a conditional jump or a RIP-relative `lea`, and its 32-bit displacement.
_X86_REFERENCE = re.compile(
    rb"(?=(?:[\xe8\xe9]|\x0f[\x80-\x8f]|\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d])(.{4}))", re.S
)
# The table in .eh_frame_hdr follows a version, three encodings, a pointer and a count.
_UNWIND_HEADER_BYTES = 12


def reachable_strings(
    library: bytes, exports: Iterable[str], strings: Iterable[str]
) -> dict[str, set[str]]:
    """Map each of `exports` to those of `strings` whose address its code may take."""
    from elftools.elf.elffile import ELFFile  # Slow to import, with its DWARF reader.

    file = ELFFile(BytesIO(library))
    text, constants, unwind, symbols = map(
        file.get_section_by_name, (".text", ".rodata", ".eh_frame_hdr", ".dynsym")
    )
    code, data, base = text.data(), constants.data(), text["sh_addr"]
    entries = struct.iter_unpack("<ii", unwind.data()[_UNWIND_HEADER_BYTES:])
    starts = [start for at, _ in entries if (start := unwind["sh_addr"] + at) >= base]
    scan = _x86_targets if file["e_machine"] == "EM_X86_64" else _arm_targets
    targets = {
        start: set(scan(code[start - base : end - base], start))
        for start, end in pairwise([*starts, base + len(code)])
    }
    located = {constants["sh_addr"] + data.find(f"{s}\0".encode()): s for s in strings}
    addresses = {symbol.name: symbol["st_value"] for symbol in symbols.iter_symbols()}

    def reached_from(root: int) -> set[str]:
        seen, pending = {root}, [root]
        while pending:
            added = targets.get(pending.pop(), set()) - seen
            seen |= added
            pending += added
        return {located[address] for address in seen & located.keys()}

    return {name: reached_from(addresses[name]) for name in exports}


def _x86_targets(code: bytes, address: int) -> Iterator[int]:
    for found in _X86_REFERENCE.finditer(code):
        yield address + found.end(1) + int.from_bytes(found[1], "little", signed=True)


def _arm_targets(code: bytes, address: int) -> Iterator[int]:
    """Decode B, BL and ADR, and an ADD to the page that an ADRP left in a register."""
    pages: dict[int, int] = {}
    for index, (word,) in enumerate(struct.iter_unpack("<I", code)):
        here = address + 4 * index
        distance = _signed((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21)
        if word & 0x7C000000 == 0x14000000:
            yield here + 4 * _signed(word & 0x3FFFFFF, 26)
        elif word & 0x9F000000 == 0x10000000:
            yield here + distance
        elif word & 0x9F000000 == 0x90000000:
            pages[word & 31] = (here & ~0xFFF) + (distance << 12)
        elif word & 0xFFC00000 == 0x91000000 and (word >> 5 & 31) in pages:
            yield pages[word >> 5 & 31] + (word >> 10 & 0xFFF)


def _signed(bits: int, width: int) -> int:
    return bits - (bits >> width - 1 << width)
