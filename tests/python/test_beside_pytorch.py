"""Rune installs next to PyTorch, whose builds each pin their own CUDA packages."""

import re
import sys
from pathlib import Path

import pytest
from helpers import TOP, announcing, call, write

pytestmark = pytest.mark.slow
# What a build for CUDA 12 asks for. PyPI has such builds only up to 2.10.
CUDA_12 = ["cuda-bindings>=12.9.4,<13", "nvidia-nvjitlink-cu12"]


def resolved(*requirements):
    wanted = write("wanted.txt", "\n".join(requirements))
    command = ["uv", "pip", "compile", "--no-annotate", "--python", sys.executable]
    said = call(*command, wanted, TOP / "pyproject.toml").stdout
    return dict(re.findall(r"(?m)^([\w-]+)==(\S+)", said))


def test_it_resolves_with_the_last_three_releases():
    limit = ""
    for _ in range(3):
        versions = resolved(f"torch{limit}")
        series = ".".join(versions["torch"].split(".")[:2])
        # The resolver would fall back on an older PyTorch without a word, so ask it without Rune.
        alone = call("uv", "pip", "compile", "--no-deps", "--python", sys.executable, "wanted.txt")
        assert f"torch=={versions['torch']}\n" in alone.stdout
        limit = f"<{series}"


@pytest.mark.parametrize("requirements", [["torch==2.10.0"], CUDA_12], ids=["2.10.0", "later"])
def test_it_resolves_with_builds_for_cuda_12(requirements):
    assert resolved(*requirements)["cuda-bindings"].startswith("12.9.")


def test_the_driver_is_queried_and_kernels_are_assembled_under_cuda_bindings_12(fake_driver):
    install = ["-m", "pip", "install", "--no-deps", "--target", "site", "cuda-bindings==12.9.4"]
    call(sys.executable, *install)
    script = f"""
import cuda.bindings, rune_py.audit, rune_py.device
driver = rune_py.device.query_driver()
print(cuda.bindings.__version__, *driver.gpus, driver.problem)
print(rune_py.audit.audit_paths({str(announcing("sm_121a"))!r}, portable=True).verdict)
"""

    def said(env):
        site = {"PYTHONPATH": f"{Path.cwd()}/site:{TOP}"}
        return " ".join(call(sys.executable, "-c", script, env=env | site).stdout.split())

    assert said(fake_driver(90, 80)) == "12.9.4 Fake GPU 90 (sm_90) Fake GPU 80 (sm_80) pass"
    assert "offers no GPU" in said(fake_driver())
    assert re.search("no NVIDIA driver|offers no GPU", said({"CUDA_VISIBLE_DEVICES": ""}))
