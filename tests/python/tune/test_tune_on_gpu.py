"""`tune` and `bench` on a real GPU, and the winners as a wheel and a C library ship them."""

import ctypes
import importlib
import json
import os
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.helpers import rune, rune_json
from support.tuned_projects import BUILDERS

import rune_py
from rune_py.target import default_arch

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Give it a name, and get the folder of that project, built."""
    top = tmp_path_factory.mktemp("projects")

    def built(name):
        if not (top / name).exists():
            if elsewhere := os.environ.get("RUNE_TUNED_PROJECTS"):
                shutil.copytree(Path(elsewhere, name), top / name)
            else:
                BUILDERS[name](top / name, default_arch())
        return top / name

    return built


@pytest.fixture
def folder(project, request):
    """A project that is built during setup, before verify-gpu gives the test the GPU to itself."""
    return project(request.param)


@pytest.mark.parametrize("folder", ["example"], indirect=True)
def test_the_badly_set_example_gets_faster(folder):
    (op,) = rune_json("tune", "--from", "candidates", cwd=folder)["ops"]
    assert op["dropped"] == []
    longest = op["samples"][-1]
    assert longest["candidates"][0]["parameters"] == {}
    assert longest["winner"]["parameters"]["threads"] > 32
    (tuned,) = json.loads((folder / "rune-tuned.json").read_text())["ops"]
    assert tuned["winners"][-1]["size"] == {"x": 128 * 32768, "weight": 32768}
    assert tuned["winners"][-1]["parameters"] == longest["winner"]["parameters"]


@pytest.mark.parametrize("folder", ["bfloat16"], indirect=True)
def test_pytorch_is_the_reference_in_bfloat16(folder, torch):
    (op,) = rune_json("tune", "--from", "candidates", cwd=folder)["ops"]
    assert (op["dropped"], op["samples"][0]["winner"]["parameters"]) == ([], {"threads": 256})

    reference = runpy.run_path(folder / "tuning.py")["reference"]
    norm = rune_py.load(folder / "norm.mojo").rms_norm
    operator = rune_py.torch.operator("tuned::same", norm, outputs=lambda x: x, reference=reference)
    rune_py.torch.check(
        operator, lambda n: (torch.randn(3, n), torch.randn(n)), dtypes=["bfloat16"], sizes=[8, 33]
    )


@pytest.mark.parametrize("folder", ["faults"], indirect=True)
def test_each_planted_fault_costs_only_its_candidate(folder):
    (op,) = rune_json("tune", "--from", "candidates", "--timeout", 2, cwd=folder)["ops"]
    reasons = {each["parameters"]["plant"]: each["reason"] for each in op["dropped"]}
    expected = {
        1: r"wrong result: y\[7\] .*\(1 of 4194304",
        2: r"wrong result: y\[4194303\] is nan",
        3: r"faults: .*ILLEGAL_ADDRESS",
        4: r"hangs",
        5: r"fails: .*this candidate refuses",
        6: r"fails: .*CUDA",
    }
    assert reasons.keys() == expected.keys()
    for plant, pattern in expected.items():
        assert re.search(pattern, reasons[plant]), reasons[plant]
    assert op["samples"][0]["winner"]["parameters"] == {"plant": 0, "threads": 256}


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_samples_may_be_on_the_gpu_and_are_restored(project, library, request):
    """`add_two` and its reference both change their argument. It is checked after timing too."""
    request.getfixturevalue(library)
    saved = rune_json(
        *("bench", "--from", "unchanged", "--op", "add_two", "--op", "double"),
        *("--save", "--baseline", f"{library}.json"),
        cwd=project("benchmarks"),
        env={"LIBRARY": library},
    )
    assert [case["op"] for case in saved["cases"]] == ["double", "double", "add_two"]


@pytest.mark.parametrize("folder", ["benchmarks"], indirect=True)
def test_bench_passes_ten_times_and_catches_a_tenth_more_work(folder):
    rune("bench", "--from", "unchanged", "--save", cwd=folder)
    for _ in range(10):
        assert rune_json("bench", "--from", "unchanged", cwd=folder)["verdict"] == "pass"
    report = rune_json("bench", "--from", "slower", cwd=folder, status=1)
    assert [case["op"] for case in report["cases"] if case["verdict"] == "slower"] == ["add_two"]


@pytest.fixture
def wheel(project, monkeypatch):
    monkeypatch.syspath_prepend(project("shipped") / "site")
    return importlib.import_module("tuned")


NEAREST = [((16, 16), 1, 1), ((100, 9), 0, 1), ((200, 16), 2, 2), ((5000, 1), 11, 3)]


def test_a_wheel_and_its_bundle_run_the_nearest_winner(wheel, torch):
    bundle = rune_py.load(Path(wheel.__file__).with_name("_rune") / "bundle")
    for ops in (wheel.ops, bundle):
        # The second pass takes the fast path.
        for shape, n, answer in NEAREST * 2:
            assert ops.tell(torch.zeros(shape, device="cuda"), n) == answer
        assert ops.tell[(None, None), 9](np.zeros((16, 16), np.float32), 1) == 9


def test_a_c_library_runs_the_nearest_winner(project, torch):
    folder = project("shipped") / "for_c"
    header = (folder / "include/planted.h").read_text()
    assert "#define planted_rms_norm_float32 " in header
    name = re.search(r"/\* tell\[(?:(?!answer).)*\*/\nint (\w+)", header)[1]
    tell = ctypes.CDLL(folder / "lib/libplanted.so")[name]
    for shape, n, answer in NEAREST:
        array, got = torch.zeros(shape, device="cuda"), ctypes.c_int64()
        given = (ctypes.c_void_p(array.data_ptr()), (ctypes.c_int64 * 2)(*shape), None)
        assert tell(None, *given, ctypes.c_int64(n), ctypes.byref(got)) == 0
        assert got.value == answer


def test_tvm_ffi_and_jax_run_a_tuned_op(wheel, torch, tvm_ffi, jax):
    folder = Path(wheel.__file__).with_name("_rune") / "bundle/lib"
    module = tvm_ffi.load_module(str(folder / f"libops_{default_arch()}.so"))
    x, weight = torch.randn(8, 5000, device="cuda"), torch.randn(5000, device="cuda")
    wanted = torch.nn.functional.rms_norm(x, [5000], weight, 1e-6)
    for function in (module.rms_norm, module.rms_norm__float32):
        function(y := torch.empty_like(x), x, weight, 1e-6)
        torch.testing.assert_close(y, wanted)
    tell = wheel.ops.tell[(None, None),].to_tvm_ffi()
    assert [tell(torch.zeros(shape, device="cuda"), n) for shape, n, _ in NEAREST] == [1, 1, 2, 3]
    norm = jax.jit(rune_py.jax.operator(wheel.ops.rms_norm, outputs=lambda x: x))
    np.testing.assert_allclose(norm(x.cpu().numpy(), weight.cpu().numpy()), wanted.cpu(), 1e-4)


def test_a_profiler_names_the_kernel_of_a_pytorch_operator_and_shows_its_winners(wheel, torch):
    norm = rune_py.torch.operator("tuned::rms_norm", wheel.ops.rms_norm, outputs=lambda x: x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for columns in (300, 5000):
            x, weight = torch.randn(8, columns, device="cuda"), torch.randn(columns, device="cuda")
            wanted = torch.nn.functional.rms_norm(x, [columns], weight, 1e-6)
            torch.testing.assert_close(norm(x, weight), wanted)
    profile.export_chrome_trace("trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    ours = [e for e in events if re.fullmatch(r"_normalize_row_[0-9a-f]{8}", e.get("name", ""))]
    assert [event["args"]["block"][0] for event in ours] == [64, 512]
