"""verify-gpu, run in a small checkout whose tests need no real GPU."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.helpers import TOP, call, mojo_program, write

TOOL = [sys.executable, "-m", "verify_gpu", "--jobs=1"]
# Each test logs that it ran, and then does as a file of its name in $ORDERS says.
PYTHON_TESTS = """\
import os, pathlib, time
import pytest

ORDERS = pathlib.Path(os.environ["ORDERS"])
pytestmark = pytest.mark.gpu


@pytest.fixture
def order(request):
    name = request.node.originalname
    with (ORDERS / "ran").open("a") as log:
        print(name, file=log)
    text = (ORDERS / name).read_text() if (ORDERS / name).exists() else ""
    yield text
    assert text != "fail in teardown"


def obey(order):
    if order == "skip":
        pytest.skip("as ordered")
    if order == "hang":
        (ORDERS / "pid").write_text(str(os.getpid()))
        time.sleep(600)
    if order == "crash":
        os._exit(1)
    assert order != "fail"


def test_first(order):
    obey(order)


def test_second(order):
    obey(order)


@pytest.mark.parametrize("library", ["numpy"])
def test_bench(order, library):
    obey(order)
"""
# Two exclusive groups and a shared test. Each fails if another is running.
OVERLAP_TESTS = """\
import os, pathlib, time
import pytest

pytestmark = pytest.mark.gpu


def use_the_gpu():
    busy = pathlib.Path(os.environ["ORDERS"], "busy")
    busy.touch(exist_ok=False)
    time.sleep(2)
    busy.unlink()


test_the_badly_set_example_gets_faster = use_the_gpu
test_pytorch_is_the_reference_in_bfloat16 = use_the_gpu
test_shared = use_the_gpu
"""
SANITIZER = """\
#!/bin/sh
for program; do :; done
"$program"
[ -e "$ORDERS/${1#--tool=}" ] && errors=1
echo "========= ERROR SUMMARY: ${errors:-0} errors"
"""


def git(checkout, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return call("git", *identity, *arguments, cwd=checkout).stdout.strip()


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    """All the tests share one path, and so the build cache's entries."""
    top = tmp_path_factory.mktemp("checkout")
    shutil.copytree(TOP / "tools/verify_gpu", top / "tools/verify_gpu")
    shutil.copy(TOP / ".gitignore", top)
    write(top / "pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = ["tests/python"]\n')
    write(top / "tests/python/test_some.py", PYTHON_TESTS)
    write(top / "examples/README.md", "Prose.\n")
    mojo_program(
        top / "tests/program.mojo",
        'print(getenv("VERDICT", "PASS"))',
        imports="from std.os import getenv\nfrom rune.gpu.kernels import add\nimport rune.gpu.tile",
    )
    mojo_program(top / "examples/timing.mojo", 'print("PASS")')
    git(top, "init")
    git(top, "add", ".")
    git(top, "commit", "-m", "Start")
    return top


class Checkout:
    def __init__(self, top, fake_driver):
        self.top, self._fake_driver = top, fake_driver
        self.orders = Path("orders").absolute()
        write(self.orders / "ran", "")
        write("bin/nvidia-smi", '#!/bin/sh\necho "${DRIVER:-580.1}"\n').chmod(0o755)
        write("bin/compute-sanitizer", SANITIZER).chmod(0o755)

    def env(self, card=80, **settings):
        path = f"{Path('bin').absolute()}:{os.environ['PATH']}"
        return self._fake_driver(card, PATH=path, ORDERS=self.orders, **settings)

    def verify(self, *arguments, status=1, **settings):
        env = self.env(**settings)
        result = call(*TOOL, *arguments, cwd=self.top / "tools", env=env, status=status)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def order(self, **orders):
        for name, text in orders.items():
            write(self.orders / name, text)

    def ran(self):
        """The Python tests that have started since the last call."""
        names = (self.orders / "ran").read_text().split()
        write(self.orders / "ran", "")
        return names

    def page(self):
        return (self.top / "docs/verified.md").read_text()

    def result(self, suite, card=80):
        section = self.page().split(f"## Fake GPU {card} (sm_{card})\n")[1]
        return section.split(f"| `{suite}` | ")[1].split(" |\n")[0]


@pytest.fixture
def checkout(committed, fake_driver):
    git(committed, "reset", "--hard")
    git(committed, "clean", "-fdx")
    return Checkout(committed, fake_driver)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_without_a_gpu_or_with_an_unknown_suite_nothing_is_written(checkout, no_gpu):
    assert "there is no GPU to verify" in checkout.verify(status=2, **no_gpu).stderr
    assert "there is no suite 'pyhton'" in checkout.verify("pyhton", status=2).stderr
    assert git(checkout.top, "status", "--porcelain") == ""


def test_a_killed_run_resumes_at_the_test_that_was_cut_off(checkout):
    checkout.order(test_second="hang")
    env = {k: str(v) for k, v in (os.environ | checkout.env()).items() if v is not None}
    pid, state = checkout.orders / "pid", checkout.top / "build/verify-gpu"
    with subprocess.Popen([*TOOL, "python"], cwd=checkout.top / "tools", env=env) as run:
        try:
            wait_until(lambda: pid.exists() and len(list(state.glob("*/[0-9a-f]*.json"))) == 2)
            assert "already running" in checkout.verify(status=2).stderr
        finally:
            run.send_signal(signal.SIGKILL)
    wait_until(lambda: not Path("/proc", pid.read_text(), "cwd").exists())
    # test_bench is exclusive, so it comes first.
    assert checkout.ran() == ["test_bench", "test_first", "test_second"]
    checkout.verify("--report")
    cut_off = "INCOMPLETE: 2 passed, 1 not run (`test_some.py::test_second`)"
    assert checkout.result("python") == cut_off

    checkout.order(test_second="")
    checkout.verify("python")
    assert checkout.ran() == ["test_second"]
    assert (checkout.result("python"), checkout.result("mojo")) == ("passed: all 3", "not run")


def test_an_exclusive_test_overlaps_no_other(checkout):
    write(checkout.top / "tests/python/test_some.py", OVERLAP_TESTS)
    checkout.verify("python", "--jobs=4")
    assert checkout.result("python") == "passed: all 3"


def test_results_last_until_the_code_the_card_or_the_driver_changes(checkout):
    def reported(card=80, **settings):
        checkout.verify("--report", card=card, **settings)
        return checkout.result("python", card)

    checkout.verify("python")
    write(checkout.top / "examples/README.md", "Other prose.\n")
    assert reported() == "passed: all 3"
    commit = git(checkout.top, "rev-parse", "--short=12", "HEAD")
    assert f"Commit `{commit}`. Driver 580.1, Mojo " in checkout.page()

    assert reported(card=90) == "not run"
    assert checkout.result("python", card=80) == "passed: all 3"
    assert reported(DRIVER="590.2") == "not run"
    write(checkout.top / "tests/python/test_other.py", "")
    assert reported() == "passed: all 3"
    write(checkout.top / "tests/python/test_some.py", PYTHON_TESTS + "# Edited.\n")
    assert reported() == "not run"
    write(checkout.top / "tests/python/test_some.py", PYTHON_TESTS)
    assert reported() == "passed: all 3"
    write(checkout.top / "rune/new.mojo", "")
    assert reported() == "not run"
    assert f"`{commit}` with uncommitted changes" in checkout.page()
    assert checkout.page().count("\n## ") == 2


def test_what_did_not_pass_is_shown_as_it_ended_and_is_run_again(checkout):
    checkout.order(test_bench="skip", test_first="fail in teardown", test_second="crash")
    write(checkout.top / "tests/python/test_broken.py", "import nothing_of_this_name\n")
    printed = checkout.verify("python").stdout
    assert checkout.result("python").startswith("FAILED: 3 failed, 1 skipped (")
    [line] = [line for line in printed.splitlines() if "test_broken.py" in line]
    log = checkout.top / line.rpartition("(")[2].rstrip(")")
    assert "nothing_of_this_name" in log.read_text()

    checkout.order(test_first="", test_second="")
    checkout.verify("python")
    counts = "FAILED: 2 passed, 1 failed, 1 skipped; 2 passed only when run again"
    assert checkout.result("python").startswith(counts)

    checkout.order(test_bench="hang", test_first="hang")
    assert "pytest was stopped" in checkout.verify("python", "--restart", "--timeout=2").stdout
    assert "passed" not in checkout.result("python")


def test_a_failing_program_and_a_sanitizers_finding_fail_their_suites(checkout):
    checkout.verify("mojo", VERDICT="FAIL")
    assert checkout.result("mojo") == "FAILED: 1 passed, 1 failed (`program.mojo`)"
    checkout.order(racecheck="")
    printed = checkout.verify("mojo-sm80", "memcheck", "racecheck").stdout
    assert checkout.result("mojo-sm80") == "passed: all 2"
    assert checkout.result("memcheck") == "passed: all 1"
    assert "FAILED racecheck tests/program.mojo: compute-sanitizer found 1 errors" in printed


def test_the_status_is_0_only_once_every_suite_has_passed(checkout):
    checkout.verify("mojo", "mojo-sm80", "python", "memcheck", "racecheck", status=1)
    assert checkout.result("synccheck") == "not run"
    checkout.verify(status=0)
    assert checkout.page().count("| passed: all ") == 9


def test_a_program_that_is_stopped_has_timed_out(checkout):
    write("bin/compute-sanitizer", "#!/bin/sh\nexec sleep 600\n")
    checkout.verify("memcheck", "--timeout=0.5")
    assert checkout.result("memcheck") == "INCOMPLETE: 1 timed out (`program.mojo`)"


def test_the_schedule_and_the_page_match_this_repository():
    """A renamed test would otherwise lose its place, and share the GPU."""
    script = """
import json
from verify_gpu import page, suites
omitted = [stem for suite in suites.SUITES for stem in suite.omitted]
stems = [*suites.EXCLUSIVE_PROGRAMS, *suites.SLOWEST_PROGRAMS, *omitted]
programs = suites.SUITES[0].programs()
print(json.dumps([stems, programs, suites.EXCLUSIVE_PYTHON_GROUPS, page.header()]))
"""
    printed = call(sys.executable, "-c", script, cwd=TOP / "tools").stdout
    stems, programs, groups, header = json.loads(printed)
    assert set(stems) <= {Path(program).stem for program in programs}
    listed = call(sys.executable, "-m", "pytest", "--collect-only", "-q", "-mgpu", cwd=TOP).stdout
    assert [part for group in groups for part in group if part not in listed] == []
    assert (TOP / "docs/verified.md").read_text().startswith(header)
