"""Every Python block in the docs is run, each as a script of its own, beside its page's files."""

import ast
import json
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.helpers import TOP, announcing, call, cc, mojo_program, rune, write
from support.pages import PAGES, blocks

import rune_py

CPU_PAGES = ["docs/audit.md", "docs/projects.md", "docs/tuning.md"]
# The pages whose Python needs a GPU, and the frameworks that each imports.
GPU_PAGES = {
    "README.md": ["torch"],
    "docs/attention.md": ["torch"],
    "docs/python.md": [],
    "docs/operators.md": ["torch", "jax", "tvm_ffi"],
    "docs/training.md": ["torch"],
}
EXAMPLES = {
    "docs/attention.md": [path.stem for path in TOP.glob("examples/*attention*.mojo")],
    "docs/operators.md": ["rms_norm"],
    "docs/training.md": ["rms_norm"],
}
# test_tutorial.py follows this page step by step.
TUTORIAL = "docs/tutorial.md"


def save_files(page):
    """Save the files that the page names, and the examples that it links to."""
    for name in EXAMPLES.get(page, ()):
        shutil.copy(TOP / f"examples/{name}.mojo", ".")
    for block in blocks(TOP / page):
        if block.file:
            write(block.file, block.code)


def build_python_bundles(page):
    for block in blocks(TOP / page, "sh"):
        if block.code.startswith("rune-py bundle") and "--python" in block.code:
            rune(*shlex.split(block.code)[1:])


def run_python(page):
    for block in blocks(TOP / page, "python"):
        printed = call(sys.executable, write("script.py", block.code)).stdout
        assert block.output is None or printed == block.output


def without_last_statement(block):
    return ast.unparse(ast.parse(block.code).body[:-1])


def test_every_page_with_python_is_run():
    with_python = {str(page.relative_to(TOP)) for page in PAGES if blocks(page, "python")}
    assert with_python == {*CPU_PAGES, *GPU_PAGES, TUTORIAL}


@pytest.mark.parametrize("page", CPU_PAGES)
def test_a_page_that_needs_no_gpu(page):
    save_files(page)
    if page == "docs/audit.md":
        rune("bundle", announcing("sm_80"), "-o", "dist")
    elif page == "docs/projects.md":
        [settings] = blocks(TOP / page, "toml")
        write("rune.toml", settings.code)
        Path("vendor").mkdir()
        cc("native/libseven.so", "int seven(void) { return 7; }")
        write("src/scaling/__init__.mojo", "")
        mojo_program("src/main.mojo", "pass")
    run_python(page)


@pytest.mark.gpu
@pytest.mark.parametrize("page", GPU_PAGES)
def test_a_page_that_needs_a_gpu(page, request):
    for package in GPU_PAGES[page]:
        request.getfixturevalue(package)
    save_files(page)
    build_python_bundles(page)
    run_python(page)


@pytest.mark.gpu
def test_tune_finds_winners_for_the_declaration_of_its_page():
    save_files("docs/tuning.md")
    shutil.copy(TOP / "examples/tuning/norm.mojo", ".")
    write("rune.toml", "")
    rune("tune")
    [entry] = json.loads(Path("rune-tuned.json").read_text())["ops"]
    [shown] = json.loads(blocks(TOP / "docs/tuning.md", "json")[0].code)["ops"]
    assert entry.keys() == shown.keys()
    assert [winner.keys() for winner in entry["winners"]] == [shown["winners"][0].keys()] * 2


# The tests below take the GPU pages as far as they go without one.


def test_the_reference_of_the_tuning_page_normalizes_its_sample():
    save_files("docs/tuning.md")
    names = runpy.run_path("tuning.py")
    sample = names["sample"]("float32", (4, 8))
    normalized = names["reference"](sample["x"], sample["weight"], 0) / sample["weight"]
    np.testing.assert_allclose((normalized**2).mean(-1), np.ones(4))


@pytest.mark.slow
def test_the_calls_of_the_python_page_are_valid(without_a_gpu):
    save_files("docs/python.md")
    script, names, refused = blocks(TOP / "docs/python.md", "python")[0].code, {}, 0
    for statement in ast.parse(script).body[:-1]:
        try:
            exec(ast.unparse(statement), names)
        except rune_py.NoGpuError:
            refused += 1
    assert refused == 4


@pytest.mark.frameworks
def test_the_operators_page_traces(torch, jax):
    """On CPU tensors, PyTorch's own RMSNorm and a gradient of ones replace the two GPU ops."""

    def fill_gradient(grad_x, *_):
        grad_x.fill_(1)

    save_files("docs/operators.md")
    for_torch, for_jax, _ = blocks(TOP / "docs/operators.md", "python")
    # The test of an earlier release's page may have taken the name in this process.
    on_cpu = for_torch.code.replace("mylib::", "manual::").replace('"cuda"', '"cpu"')
    registration, calls = on_cpu.split("\n)\n")
    exec(f"{registration})", names := {})
    library = torch.library.Library("manual", "FRAGMENT")
    library.impl("rms_norm", lambda x, w, eps: torch.rms_norm(x, w.shape, w, eps), "CPU")
    library.impl("rms_norm_backward", fill_gradient, "CPU")
    exec(calls, names)
    assert names["x"].grad.eq(1).all()
    exec(without_last_statement(for_jax), names)
    assert jax.eval_shape(names["gradient"], names["weight"]).shape == (512,)


@pytest.mark.frameworks
def test_the_training_page_runs_on_the_cpu(torch):
    save_files("docs/training.md")
    [block] = blocks(TOP / "docs/training.md", "python")
    call(sys.executable, write("script.py", without_last_statement(block)))
