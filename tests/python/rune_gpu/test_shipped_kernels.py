"""Every kernel that Rune ships fits its launch, for every dtype, on every card that may get it."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from support.helpers import DATA
from support.ptx import reads_before_it_waits

from rune_py.build import BuildOptions, build
from rune_py.resources import KernelResources, inspect_kernels
from rune_py.target import GENERATIONS, Architecture

# The most shared memory that a block may ask for, in KiB, from NVIDIA's programming guide.
SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227}
SHARED_KIB |= {100: 227, 103: 227, 110: 227, 120: 99, 121: 99}
# A multiprocessor has four parts. Each hands out its registers to whole warps, 256 at a time.
PARTS, PART_REGISTERS, REGISTER_UNIT = 4, 16384, 256
# Rune's PTX for these cards differs from another's only in its target, and a build takes minutes.
SAME_PTX = {86: 80, 87: 80, 103: 100}


def misfits(kernel):
    """A kernel declares its block's size, and notes its dynamic shared memory in a comment."""
    threads = re.search(r"\.maxntid (\d+)", kernel.ptx)
    dynamic = re.search(r"// dynamic shared bytes: (\d+)", kernel.ptx)
    if not threads or (".extern .shared" in kernel.ptx and not dynamic):
        return ["it does not declare its launch"]
    warps = -(-int(threads[1]) // (32 * PARTS))
    registers = warps * -(-32 * kernel.registers // REGISTER_UNIT) * REGISTER_UNIT
    shared = kernel.shared_bytes + (int(dynamic[1]) if dynamic else 0)
    cards = filter(Architecture.parse(kernel.target).runs_on, GENERATIONS)
    return [
        *(["registers"] if registers > PART_REGISTERS else []),
        *(f"shared memory on sm_{card}" for card in cards if shared > 1024 * SHARED_KIB[card]),
        *(["spills"] if kernel.local_bytes or kernel.spill_store_bytes else []),
        *(["it stores part of a Float64"] if stores_part_of_a_float(kernel.ptx) else []),
        *(["it reads a register that nothing writes"] if unwritten_registers(kernel.ptx) else []),
        *(["it reads before it waits"] if reads_before_it_waits(kernel.ptx) else []),
        *kernel.remarks,
    ]


def stores_part_of_a_float(ptx):
    """The compiler in CUDA 13.0's driver converts the number there, and does not take its bits."""
    floats = set(re.findall(r"\.f64\s+(%rd\d+),", ptx))
    return floats & set(re.findall(r"st\.[\w.:]*\.b(?:8|16|32)\s+\[[^\]]*\], (%rd\d+);", ptx))


def unwritten_registers(ptx):
    """Mojo 1.2 can take a live variable for a dead one. An instruction's result comes first."""
    register, code = r"%(?:p|r|rs|rd)\d+", re.sub(r"//.*", "", ptx)
    instructions = re.findall(r"([a-z][\w.:]*)\s+(\{[^}]*\}|%[\w|%]+)", code)
    results = (first for name, first in instructions if not name.startswith(("bar.", "nanosleep")))
    unwritten = set(re.findall(register, code)) - set(re.findall(register, " ".join(results)))
    return {name for name in unwritten if not is_discarded_half(name, code)}


def is_discarded_half(name, code):
    """From sm_100 on, a word may be paired with a blank, which must be dropped before any use."""

    def lines_with(register):
        return re.findall(rf"[^;\n]*{register}\b[^;]*", code)

    def is_dropped(pair, half, seen):
        dropping = r"\{%r\d+, _\}" if half else r"\{_, %r\d+\}"
        for line in lines_with(pair):
            if re.search(rf"mov\.b64\s+({dropping}, {pair}$|{pair},)", line):
                continue
            chosen = re.search(r"selp\.b64\s+(%rd\d+),", line)
            if not chosen:
                return False
            if chosen[1] not in seen and not is_dropped(chosen[1], half, seen | {chosen[1]}):
                return False
        return True

    packs = [re.search(r"mov\.b64\s+(%rd\d+), \{(.+), (.+)\}", line) for line in lines_with(name)]
    return all(p and p[2] != p[3] and is_dropped(p[1], p[3] == name, {p[1]}) for p in packs)


def test_each_way_not_to_fit_is_noticed():
    ptx = ".maxntid 512 .extern .shared // dynamic shared bytes: 101376\n"
    good = KernelResources("k", "k", "sm_80", 128, 0, 0, 0, 0, (), ptx)
    assert misfits(good) == []
    assert misfits(replace(good, registers=129)) == ["registers"]
    assert misfits(replace(good, shared_bytes=1))[0] == "shared memory on sm_86"
    assert misfits(replace(good, shared_bytes=1, target="sm_90a")) == []
    halved = f"{ptx} mov.b32 %r1, 0; mov.f64 %rd3, 0; st.shared.b32 [%r1], %rd3;"
    assert misfits(replace(good, ptx=halved)) == ["it stores part of a Float64"]
    unset = f"{ptx} ld.v2.b32 {{%r1, %r2}}, [p]; add.s32 %r4, %r2, %r3;"
    assert misfits(replace(good, ptx=unset)) == ["it reads a register that nothing writes"]
    assert misfits(replace(good, ptx=unset.replace("%r3", "%r1"))) == []
    load, wait = "ld.global.b32 v, [p];", "griddepcontrol.wait;"
    assert misfits(replace(good, ptx=ptx + load + wait)) == ["it reads before it waits"]
    assert misfits(replace(good, ptx=ptx + wait + load)) == []
    around = f"{ptx} @p bra $L1; {wait}\n$L1:\n{load}"
    assert misfits(replace(good, ptx=around)) == ["it reads before it waits"]
    for undeclared in ("", ".maxntid 512 .extern .shared"):
        assert misfits(replace(good, ptx=undeclared)) == ["it does not declare its launch"]


@pytest.mark.parametrize(
    ("use", "unwritten"),
    [
        ("mov.b64 {%r3, _}, %rd2;", set()),
        ("mov.b64 {_, %r3}, %rd2;", {"%r2"}),
        ("mov.b64 {%r3, %r4}, %rd2;", {"%r2"}),
        ("mov.b64 %rd3, %rd2;", {"%r2"}),
        ("st.global.b64 [p], %rd2;", {"%r2"}),
        ("add.s32 %r3, %r1, %r2;", {"%r2"}),
    ],
)
def test_the_blank_half_of_a_pair_passes_only_if_it_is_dropped(use, unwritten):
    pair = "mov.b32 %r1, 0; mov.b64 %rd1, {%r1, %r2}; selp.b64 %rd2, 0, %rd1, 1;"
    assert unwritten_registers(f"{pair} {use}") == unwritten


@pytest.mark.slow
@pytest.mark.parametrize("card", GENERATIONS)
def test_every_shipped_kernel_fits_its_launch(card):
    arch = f"sm_{SAME_PTX.get(card, card)}"
    built = build(DATA / "shipped.mojo", Path("built"), BuildOptions(arch=arch, shared=True))
    code = built.path.read_bytes().replace(f".target {arch}".encode(), b".target sm_%d" % card)
    Path("shipped").write_bytes(code)
    kernels = inspect_kernels(Path("shipped"))
    assert {Architecture.parse(kernel.target).capability for kernel in kernels} == {card}
    assert {kernel.name: misfits(kernel) for kernel in kernels if misfits(kernel)} == {}

    # Each kernel in the library's source must be among them, where its card has it.
    source = "".join(
        path.read_text()
        for path in DATA.parents[2].glob("rune/**/*.mojo")
        if path.parent.name != "tile"
    )
    declared = set(re.findall(r'"(rune_\w+?)_?[{"]', source))
    absent = set() if card == 90 else {"rune_cluster_probe"}
    absent |= {name for name in declared if card < 80 and "matmul" in name}
    assert {n for n in declared if not any(k.name.startswith(n) for k in kernels)} == absent
    instruction = {75: "dp4a", 90: "wgmma.mma_async"}.get(card, "mma.sync")
    assert any(instruction in kernel.ptx for kernel in kernels)
