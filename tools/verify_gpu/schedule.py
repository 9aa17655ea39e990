"""Running the tests that have yet to pass, in two stages.

1. The Mojo programs compile, which needs no GPU. Meanwhile the exclusive tests run one at a time.
2. The suites run their other tests side by side, each starting with its slowest. One that
   `runs_last` waits for the other Mojo suites.
"""

import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from rune_py import RuneError
from rune_py._util import subprocesses
from rune_py.build import BuildOptions, build
from rune_py.testing import run_tests

from .results import Result, Results, Status
from .suites import (
    EXCLUSIVE_PYTHON_GROUPS,
    PYTHON,
    ROOT,
    Suite,
    is_exclusive,
    is_in_group,
    start_order,
)

_STATUSES: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
# Compilers and sanitizers yield the CPU to the Python tests, some of which race a kernel.
_BACKGROUND_NICENESS = 10


class Scheduler:
    """`jobs` is the number of cores to use, and `timeout` each test's limit in seconds."""

    def __init__(self, results: Mapping[Suite, Results], jobs: int, timeout: float) -> None:
        self._results, self._timeout = results, timeout
        self._mojo_suites = [suite for suite in results if suite is not PYTHON]
        self._workers = max(1, jobs * 3 // 4)
        self._programs_per_suite = max(1, jobs // 4)
        self._builds: dict[tuple[str, BuildOptions], Future[None]] = {}

    def run(self) -> None:
        for suite in self._mojo_suites:
            self._results[suite].list_tests(suite.programs())
        with _background_pool(self._workers) as compilers:
            self._start_builds(compilers)
            if PYTHON in self._results:
                self._list_python_tests()
            self._run_exclusive_tests()
            self._run_suites()

    def _run_suites(self) -> None:
        last = [suite for suite in self._results if suite.runs_last]
        run = self._run_shared_tests
        with ThreadPoolExecutor(len(self._results)) as pool:
            running = {s: pool.submit(run, s) for s in self._results if s not in last}
            wait([each for suite, each in running.items() if suite is not PYTHON])
            for each in [*running.values(), *(pool.submit(run, suite) for suite in last)]:
                each.result()

    def _start_builds(self, compilers: ThreadPoolExecutor) -> None:
        """Fill the build cache. The sanitizers' suites share one build of each program."""
        builds = dict.fromkeys(
            (program, suite.build_options)
            for suite in self._mojo_suites
            for program in self._results[suite].pending()
        )
        for program, options in sorted(builds, key=lambda each: start_order(each[0])):
            self._builds[program, options] = compilers.submit(_build, program, options)

    def _run_exclusive_tests(self) -> None:
        if PYTHON in self._results:
            with ThreadPoolExecutor(self._workers) as pool:
                list(pool.map(self._run_exclusive_group, EXCLUSIVE_PYTHON_GROUPS))
        for suite in self._mojo_suites:
            for program in self._pending(suite, exclusive=True):
                self._run_program(suite, program)

    def _run_exclusive_group(self, group: tuple[str, ...]) -> None:
        """The groups compile their fixtures side by side, and take turns on the GPU."""
        results = self._results[PYTHON]
        tests = [test for test in results.pending() if is_in_group(test, group)]
        self._run_python_tests(tests, f"--gpu-lock={results.folder / 'gpu.lock'}")

    def _run_shared_tests(self, suite: Suite) -> None:
        tests = self._pending(suite, exclusive=False)
        if suite is PYTHON:
            # Work stealing keeps neighbours on one worker, where they share compiled fixtures.
            self._run_python_tests(tests, f"-n{min(len(tests), self._workers)}", "--dist=worksteal")
            return
        programs = self._workers if suite.runs_last else self._programs_per_suite
        with _background_pool(programs) as pool:
            list(pool.map(lambda program: self._run_program(suite, program), tests))

    def _pending(self, suite: Suite, *, exclusive: bool) -> list[str]:
        return [t for t in self._results[suite].pending() if is_exclusive(suite, t) == exclusive]

    def _run_program(self, suite: Suite, program: str) -> None:
        # If the build failed, `run_tests` repeats it and reports the error.
        wait([self._builds[program, suite.build_options]])
        try:
            [outcome] = run_tests(
                [ROOT / program],
                suite.build_options,
                require_gpu=True,
                timeout=self._timeout,
                sanitize=suite.sanitizer,
            )
        except RuneError as error:
            self._results[suite].record(program, Result("skipped", error.message), str(error))
            return
        status = _STATUSES[outcome.status]
        if status == "failed" and outcome.seconds > self._timeout:
            status = "timed out"
        result = Result(status, outcome.reason, outcome.seconds)
        self._results[suite].record(program, result, outcome.output)

    def _list_python_tests(self) -> None:
        # If pytest cannot even start, the list of an earlier run must not stand in for this one.
        self._results[PYTHON].list_tests([])
        self._pytest("--collect-only", "-m", "gpu")

    def _run_python_tests(self, tests: Sequence[str], *options: str) -> None:
        # The other entries are modules that could not be collected.
        if node_ids := [test for test in tests if "::" in test]:
            self._pytest(*options, *node_ids)

    def _pytest(self, *arguments: str) -> None:
        """Run pytest, and stop it if no test ends for `timeout` seconds."""
        folder = self._results[PYTHON].folder
        plugin = ["-p", f"{__package__}.pytest_plugin", f"--results-folder={folder}"]
        path = filter(None, [str(ROOT / "tools"), os.environ.get("PYTHONPATH")])
        started = time.time()
        with (folder / "pytest.txt").open("ab", buffering=0) as log:

            def save(chunk: bytes) -> None:
                log.write(chunk)

            finished = subprocesses.run(
                [sys.executable, "-m", "pytest", "-q", "--require-gpu", *plugin, *arguments],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
                cwd=ROOT,
                on_output=save,
                # Each result changes the folder's time.
                is_overdue=lambda: (
                    time.time() - max(started, folder.stat().st_mtime) > self._timeout
                ),
            )
        if finished.status not in (0, 1):
            print(f"pytest {finished.ending}: see {log.name}", flush=True)


def _build(program: str, options: BuildOptions) -> None:
    with tempfile.TemporaryDirectory() as folder:
        build(ROOT / program, Path(folder, "program"), options)


def _background_pool(threads: int) -> ThreadPoolExecutor:
    """On Linux, niceness belongs to a thread, and passes to the processes that it starts."""
    return ThreadPoolExecutor(threads, initializer=os.nice, initargs=(_BACKGROUND_NICENESS,))
