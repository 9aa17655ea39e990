"""The rules of `--portable`: nothing in a file may belong to the machine that built it."""

from collections import defaultdict
from collections.abc import Iterator

from rune_py.audit.closure import ORIGIN
from rune_py.audit.elf import Elf, read_code
from rune_py.audit.instructions import Instruction, beyond_v3

STANDARD_LOADER = "/lib64/ld-linux-x86-64.so.2"

# A rule, a message and a remedy.
Problem = tuple[str, str, str]

_REBUNDLE = "Ship the output of `rune-py bundle`, which has only $ORIGIN paths."


def path_problems(elf: Elf) -> Iterator[Problem]:
    name = elf.path.name
    for entry in elf.search_path:
        if ORIGIN.match(entry):
            continue
        if entry.startswith("/"):
            message = f"{name} looks for libraries in {entry}, which other machines lack"
        else:
            described = f"the relative entry {entry!r}" if entry else "an empty entry"
            message = f"{name} has {described} in its RUNPATH, which follows the current folder"
        yield "runpath", message, _REBUNDLE
    for needed in elf.needed:
        if "/" in needed and not ORIGIN.match(needed):
            yield "fixed-path", f"{name} links {needed} by its path", _REBUNDLE
    if elf.interpreter not in (None, STANDARD_LOADER):
        yield "fixed-path", f"{name} needs the loader {elf.interpreter}", _REBUNDLE


def instruction_problems(elf: Elf) -> Iterator[Problem]:
    by_extension: dict[str, list[Instruction]] = defaultdict(list)
    for instruction in beyond_v3(read_code(elf.path)):
        by_extension[instruction.extension].append(instruction)
    for extension, found in by_extension.items():
        yield (
            "cpu-instructions",
            f"{elf.path.name} uses {extension}, which is beyond x86-64-v3: "
            f"`{found[0].text}` at {found[0].address:#x}, {len(found)} in all",
            "Build with `rune-py build`, or give `mojo build` --target-cpu x86-64-v3.",
        )
