import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest
from support.helpers import DATA, KERNEL_PROGRAM, TOP, call, mojo_program, rune, write

from rune_py.binary import ptx_kernels
from rune_py.build import BuildError, BuildOptions, build

NAMES = list(csv.DictReader((DATA / "names.tsv").open(), delimiter="\t"))
HOPPER = BuildOptions(arch="sm_90")


def ptx_of(source):
    binary = build(source, source.with_suffix(""), HOPPER).path
    return [text for _, text in ptx_kernels(binary)]


def test_every_name_imports_from_where_it_is_promised():
    lines = [
        f"from {row['import_from']} import {row['name']} as n{i}" for i, row in enumerate(NAMES)
    ]
    source = mojo_program("names.mojo", "pass", imports="\n".join(lines))
    assert build(source, Path("names"), HOPPER).warnings == ""


def test_an_unused_import_of_a_missing_name_is_an_error():
    """If the compiler stops checking these, the test above proves nothing."""
    source = mojo_program("names.mojo", "pass", imports="from rune.gpu import no_such_name as n")
    with pytest.raises(BuildError, match="no_such_name"):
        build(source, Path("names"), HOPPER)


@pytest.mark.slow
def test_star_import_hides_no_builtin():
    source = mojo_program(
        "star.mojo",
        "print(max(1, 2), min(1, 2), abs(-3), len([1, 2]), round(1.6), pow(2, 3))",
        imports="from rune.gpu import *\ndef sum(x: Int) -> Int:\n    return x",
    )
    assert rune("run", source).stdout == "2 1 3 2 2.0 8\n"

    # Each name on its own must be unknown to a program that has not imported it.
    text = (TOP / "rune/gpu/__init__.mojo").read_text().split('"""')[2]
    listed = re.findall(r"import (\([^)]*\)|.*)", text)
    names = set(re.findall(r"\w+", " ".join(listed)))
    assert names >= {row["name"] for row in NAMES if row["import_from"] == "rune.gpu"}
    uses = "".join(f"def use_{i}():\n    comptime x = {name}\n" for i, name in enumerate(names))
    with pytest.raises(BuildError) as raised:
        build(
            mojo_program("bare.mojo", "pass", imports=uses),
            Path("bare"),
            replace(HOPPER, verbose=True),
        )
    unknown = set(re.findall(r"unknown declaration '(\w+)'", str(raised.value)))
    # The prelude's AddressSpace is the very type that MAX re-exports.
    assert names - unknown <= {"AddressSpace"}


@pytest.mark.slow
def test_ptx_is_the_same_through_the_facade_as_through_max():
    program = KERNEL_PROGRAM.replace("= 1\n", "= warp.sum(block.max[block_size=32](values[]))\n", 1)
    facade = "from rune.gpu import DeviceContext, global_idx"
    direct = "from max.gpu import global_idx\nfrom max.gpu.host import DeviceContext\n"
    through_rune = ptx_of(write("a/k.mojo", program.replace(facade, "from rune.gpu import *")))
    through_max = ptx_of(
        write(
            "b/k.mojo",
            program.replace(facade, direct + "from max.gpu.primitives import block, warp"),
        )
    )
    assert len(through_rune) == 1
    assert "shfl.sync" in through_rune[0]
    assert through_rune == through_max


@pytest.mark.slow
def test_plain_mojo_runs_a_program_from_the_checkout(toolchain, kernel_source):
    command = [toolchain.compiler, "run", "-I", ".", "--target-accelerator=sm_80", kernel_source]
    assert call(*command, cwd=TOP, env=toolchain.environment()).stdout == "PASS started\n"


@pytest.mark.slow
def test_add_and_sum_use_16_byte_accesses():
    source = mojo_program(
        "wide.mojo",
        "var ctx = DeviceContext()",
        "var x = ctx.enqueue_create_buffer[.float32](99)",
        "add(ctx, x, x, x)",
        "print(sum(ctx, x))",
        imports="from rune.gpu import DeviceContext\nfrom rune.gpu.kernels import add, sum",
    )
    wide = r"\.global[.\w:]*\.(?:v4\.[bf]32|v2\.b64)"
    modules = ptx_of(source)
    assert any(
        re.search("st" + wide, m) and re.search("ld" + wide, m) for m in modules if "rune_add" in m
    )
    assert any(re.search("ld" + wide, module) for module in modules if "_sum" in module)


def test_bench_kernel_prints_one_line_under_its_name():
    output = rune("run", TOP / "tests/mojo/host_helpers.mojo").stdout
    lines = [line for line in output.splitlines() if line.startswith("nap")]
    assert len(lines) == 1
    assert re.fullmatch(r"nap: [\d.]+ ms a launch \(20 launches\)", lines[0])
