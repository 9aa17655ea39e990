from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import KERNEL_PROGRAM, mojo_program, rune, rune_json, write

from rune_py import RuneError
from rune_py.testing import find_tests

NO_GPU = "# rune: no-gpu\nfrom std.time import sleep"


def test_each_way_to_fail_is_reported_in_text_and_junit(no_gpu):
    mojo_program("tests/good.mojo", 'print("PASS good")', imports=NO_GPU)
    mojo_program("tests/silent.mojo", 'print("BYPASS, or PASS mid-line")', imports=NO_GPU)
    mojo_program("tests/raises.mojo", 'print("PASS")', 'raise Error("<&\\x1b[31m")', imports=NO_GPU)
    mojo_program("tests/hangs.mojo", "sleep(600.0)", imports=NO_GPU)
    mojo_program("tests/broken.mojo", "nonsense()")
    write("tests/needs_gpu.mojo", KERNEL_PROGRAM)

    result = rune("test", "--timeout", "3", "--junit", "out/report.xml", env=no_gpu, status=1)
    assert result.stdout.endswith("1 passed, 4 failed, 1 skipped\n")
    assert "\x1b" not in result.stdout

    suite = ElementTree.parse("out/report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("6", "4", "1")
    failures = {
        case.get("name"): failure.get("message")
        for case in suite
        for failure in case.findall("failure")
    }
    assert "was stopped after" in failures.pop("hangs")
    assert failures == {
        "broken": "it does not build",
        "raises": "it exited with status 1",
        "silent": "it exited with status 0 but printed no PASS line",
    }


def test_a_gpu_test_runs_only_where_it_can(kernel_source, no_gpu, fake_driver):
    def outcome(*flags, env, status=0):
        report = rune_json("test", kernel_source, "--arch", "sm_90", *flags, env=env, status=status)
        return report["tests"][0]

    assert outcome(env=no_gpu)["status"] == "skip"
    assert outcome("--require-gpu", env=no_gpu, status=1)["status"] == "fail"
    assert "(sm_80) cannot run sm_90a code" in outcome(env=fake_driver(80))["reason"]
    assert outcome("--require-gpu", env=fake_driver(90))["status"] == "pass"


def test_tests_are_found_by_place_and_chosen_by_name_or_path():
    copy, nested, beside = (
        mojo_program(path, "pass")
        for path in ("tests/copy_bench.mojo", "tests/deep/test_sum.mojo", "src/scan_test.mojo")
    )
    app = mojo_program("src/app.mojo", "pass")
    write("tests/helper.mojo", "def helper(): pass\n")
    here = Path()
    assert find_tests(here) == [beside, copy, nested]
    assert find_tests(here, ["copy-bench", "sum", "test_sum"]) == [copy, nested]
    assert find_tests(here, ["tests/deep", "src/app.mojo"]) == [nested, app]
    with pytest.raises(RuneError, match="copy_bench"):
        find_tests(here, ["vecad"])


def test_a_project_with_no_tests_is_not_a_pass():
    assert "no tests" in rune("test", status=2).stderr
