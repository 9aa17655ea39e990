"""The starter's wheel in PyTorch, and on the workers of Dask, Ray and torchrun."""

import re
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from support.helpers import DATA, call, install, rune, serving, write

WITH_AND_WITHOUT_A_GPU = [
    pytest.param("NoGpuError", marks=pytest.mark.frameworks),
    pytest.param("right", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module")
def site(starter_wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("site"), starter_wheel)


@pytest.fixture
def env(site, no_gpu, outcome):
    found = {"PYTHONPATH": ":".join([str(site), *filter(None, sys.path)])}
    found["BUNDLE"] = site / "my_lib/_rune/bundle"
    return found | ({} if outcome == "right" else no_gpu)


def answers(*command, env):
    """Return how many processes answered, and what they said."""
    said = re.findall(r"(?m)^said (\d+) (\w+)$", call(sys.executable, *command, env=env).stdout)
    return len({process for process, _ in said}), [word for _, word in said]


@pytest.mark.parametrize("outcome", WITH_AND_WITHOUT_A_GPU)
def test_the_starters_tests_pass(torch, env, outcome):
    rune("new", "my-lib", "--python")
    env["RUNE_REQUIRE_GPU"] = int(outcome == "right")
    printed = call(sys.executable, "-m", "pytest", "-p", "no:rune", cwd="my-lib", env=env).stdout
    assert (" 9 passed" if outcome == "right" else " 3 passed, 6 skipped") in printed


@pytest.mark.parametrize("outcome", WITH_AND_WITHOUT_A_GPU)
def test_two_dask_workers_run_the_op(env, outcome):
    assert answers(DATA / "workers.py", "dask", env=env) == (2, [outcome] * 6)


@pytest.mark.parametrize("outcome", WITH_AND_WITHOUT_A_GPU)
def test_two_processes_of_torchrun_run_the_op(torch, env, outcome):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    env["GLOO_SOCKET_IFNAME"] = "lo"
    assert answers(*torchrun, DATA / "workers.py", "torchrun", env=env) == (2, [outcome] * 6)


@pytest.mark.frameworks
@pytest.mark.parametrize("outcome", ["NoGpuError"])
def test_a_ray_worker_takes_the_op_as_far_as_the_missing_gpu(env, outcome):
    asked = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    # Without this file, Ray asks metadata servers which cloud it is in. The proxy would catch that.
    write("home/ray_bootstrap_config.yaml", "provider: {type: local}\n")
    env |= {"HOME": Path("home").absolute(), "RAY_USAGE_STATS_ENABLED": "0"}
    # This keeps Ray on loopback, on Linux too.
    env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with serving(Proxy) as proxy:
        env |= {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}
        processes, said = answers(DATA / "workers.py", "ray", env=env)
    assert processes and said == [outcome] * 3 and not asked


@pytest.mark.frameworks
@pytest.mark.parametrize("outcome", ["NoGpuError"])
def test_runes_own_operator_takes_a_wheels_op(torch, jax, env, outcome):
    script = """
import jax, torch, rune_py.jax, rune_py.torch
from my_lib import ops
settings = {"outputs": lambda gate: gate, "backward": ops.swiglu_backward}
x = torch.empty(2, 3, device="meta")
print(rune_py.torch.operator("mine::swiglu", ops.swiglu, **settings)(x, x).shape)
x = jax.ShapeDtypeStruct((2, 3), "float32")
print(jax.eval_shape(rune_py.jax.operator(ops.swiglu, **settings), x, x).shape)
"""
    assert call(sys.executable, "-c", script, env=env).stdout == "torch.Size([2, 3])\n(2, 3)\n"
