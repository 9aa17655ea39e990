"""`mojo build` for an AMD GPU: each of Rune's functions builds, or is refused by name."""

import re

import pytest
from support.helpers import DATA, TOP, call, mojo_program

from rune_py.binary import embedded_kernels


def build_for_amd(toolchain, source, status):
    flags = ["-I", TOP, "-I", DATA, "--target-accelerator=gfx942", "-o", "amd"]
    env = toolchain.environment()
    return call(toolchain.compiler, "build", source, *flags, env=env, status=status).stderr


@pytest.mark.slow
def test_launches_copies_block_operations_and_maths_build(toolchain, tmp_path):
    source = mojo_program("all.mojo", "call_all()", imports="from portable import call_all")
    build_for_amd(toolchain, source, status=0)
    assert {kernel.target for kernel in embedded_kernels(tmp_path / "amd")} == {"gfx942"}


@pytest.mark.slow
def test_a_tuned_kernel_is_refused_by_name(toolchain):
    source = mojo_program(
        "product.mojo",
        "var ctx = open_gpu()",
        "var x = ctx.enqueue_create_buffer[.float32](4)",
        "dot(ctx, ctx.enqueue_create_buffer[.float32](1), x, x)",
        imports="from rune.gpu import open_gpu\nfrom rune.gpu.kernels import dot",
    )
    printed = build_for_amd(toolchain, source, status=1)
    assert "dot needs an NVIDIA GPU" in printed
    assert "invalid instruction" not in printed


def test_every_overload_of_every_tuned_kernel_starts_with_that_check():
    kernels = TOP / "rune/gpu/kernels"
    exported = re.findall(r"(?m)^from \S+ import (.*)", (kernels / "__init__.mojo").read_text())
    names = set(re.findall(r"\b[a-z]\w+", " ".join(exported)))
    sources = "".join(path.read_text() for path in kernels.rglob("*.mojo"))
    pattern = rf'(?ms)^def ({"|".join(names)})[\[(].*?""".*?"""\n\s*(\S+)'
    first_statements = re.findall(pattern, sources)
    assert {name for name, _ in first_statements} == names
    assert [
        name for name, first in first_statements if first != f'require_nvidia["{name}"]()'
    ] == []
