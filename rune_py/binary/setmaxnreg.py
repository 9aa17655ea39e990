"""ptxas's report on kernels that reallocate registers between warps with `setmaxnreg`.

ptxas obeys that instruction in a whole program, which is what the driver loads. libnvJitLink
ignores it, because it compiles for linking, and so it reports spills that ptxas does not. For the
same reason it treats a 64-bit division as an extern call, which would serialize each `wgmma`,
and it leaves out the registers of a function that was not inlined. Near the limit of 255
registers, it also spills more than ptxas.
"""

import re

from rune_py._util import fs, subprocesses
from rune_py.binary.assembler import assemble

_IGNORED = "'setmaxnreg' ignored to maintain compatibility across compilation units"
_SERIALIZED = "serialized due to the presence of Extern calls"
_SETMAXNREG = re.compile(r"setmaxnreg\.[\w.]+\s+(\d+)\s*;")
_FUNCTION = re.compile(r"(?m)^(?!\.extern)[.\w ]*\.func\b")
_BOUNDS = re.compile(r"(?:\.(?:maxntid|reqntid|minnctapersm|maxnreg)\s[\d,\s]+)+")
_USED = re.compile(r"Used \d+ registers")
_ESTIMATE_NOTE = (
    "warning: it uses setmaxnreg, so it may spill more than this shows."
    " With the CUDA toolkit's ptxas installed, the figures are exact."
)
_SERIALIZED_NOTE = (
    "warning: the driver does not serialize them for a division."
    " With the CUDA toolkit's ptxas installed, these remarks are exact."
)


def assemble_as_driver(ptx: str, target: str) -> str:
    """Return ptxas's report on a module, with `setmaxnreg` in effect."""
    log = assemble(ptx, target)
    may_differ = _IGNORED in log or _SERIALIZED in log or "Used 255 registers" in log
    if not may_differ and not _FUNCTION.search(ptx):
        return log
    if exact := _from_ptxas(ptx, target):
        return exact
    if _IGNORED in log:
        log = _estimate(ptx, target, log)
    return f"{log}\n{_SERIALIZED_NOTE}" if _SERIALIZED in log else log


def _from_ptxas(ptx: str, target: str) -> str | None:
    """Return None if ptxas is not installed, or is too old for the PTX."""
    if (ptxas := subprocesses.find_cuda_tool("ptxas")) is None:
        return None
    with fs.scratch_folder() as scratch:
        (scratch / "kernel.ptx").write_text(ptx)
        finished = subprocesses.run([ptxas, "-v", f"-arch={target}", "kernel.ptx"], cwd=scratch)
    return finished.output if finished.ok else None


def _estimate(ptx: str, target: str, linked_log: str) -> str:
    """Assemble with the largest `setmaxnreg` count for all warps, but report the launch count."""
    at_launch = _USED.findall(linked_log)
    limit = max(map(int, [*_SETMAXNREG.findall(ptx), *(used.split()[1] for used in at_launch)]))
    log = assemble(_BOUNDS.sub(f".maxnreg {limit}\n", _SETMAXNREG.sub("", ptx)), target)
    log = _USED.sub(lambda _: at_launch.pop(0), log)
    return f"{log}\n{_ESTIMATE_NOTE}"
