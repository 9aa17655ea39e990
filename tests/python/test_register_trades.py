"""The report on a kernel whose warps trade registers."""

import re

import pytest
from helpers import write

from rune_py import _process
from rune_py.binary import assemble, assemble_as_driver


def holding(values):
    """Each thread starts with 168 registers, takes 232, and holds so many values at once."""
    loads = "".join(f"ld.volatile.global.b32 v{i}, [p+{4 * i}];\n" for i in range(values))
    stores = "".join(f"st.volatile.global.b32 [p+{4 * i}], v{i};\n" for i in range(values))
    return f"""\
.version 8.5
.target sm_90a
.address_size 64
.visible .entry trade(.param .u64 values)
.maxntid 384, 1, 1
.minnctapersm 1
{{
.reg .b32 v<{values}>;
.reg .b64 p;
setmaxnreg.inc.sync.aligned.u32 232;
ld.param.u64 p, [values];
{loads}{stores}ret;
}}
"""


def spilled(log):
    return int(re.search(r"(\d+) bytes spill stores", log)[1])


@pytest.mark.parametrize("ptxas", ["installed", "missing", "too old"])
def test_only_what_the_traded_registers_cannot_hold_is_spilled(ptxas, monkeypatch):
    if ptxas != "installed":
        old = write("ptxas", "#!/bin/sh\necho 'Unsupported .version'; exit 255\n").absolute()
        old.chmod(0o755)
        found = old if ptxas == "too old" else None
        monkeypatch.setattr(_process, "find_cuda_tool", lambda _: found)
    assert spilled(assemble(holding(200), "sm_90a")) > 0
    fits, overflows = (assemble_as_driver(holding(n), "sm_90a") for n in (200, 240))
    assert spilled(fits) == 0 < spilled(overflows)
    assert "Used 168 registers" in fits
    assert "ignored" not in fits
    assert ("may spill more" in fits) == (ptxas != "installed")
