"""Building tests in parallel, and running them one at a time so that each has the GPU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rune_py import _files, _process
from rune_py._parallel import in_parallel
from rune_py._values import Paths, as_paths
from rune_py.binary import embedded_kernels
from rune_py.build import Artifact, BuildError, BuildOptions, build_from_plan, plan_builds
from rune_py.device import query_driver
from rune_py.project import is_program
from rune_py.testing import sanitizer
from rune_py.testing.verdicts import Verdicts
from rune_py.toolchain import program_environment

_NO_GPU_MARK = re.compile(rb"^#[ \t]*rune:[ \t]*no-gpu\s*$", re.MULTILINE)
_MOST_OUTPUT_BYTES = 100_000_000
_KEPT_OUTPUT_BYTES = 1_000_000
_NO_MAIN_HELP = """\
Add this, after `from std.testing import TestSuite`:

def main() raises:
    TestSuite.discover_tests[__functions_in_module()]().run()
"""


@dataclass(frozen=True)
class Outcome:
    """What became of one test. `reason` is empty for a pass, and `seconds` is its run time."""

    source: Path
    status: Literal["pass", "fail", "skip"]
    reason: str = ""
    output: str = ""
    seconds: float = 0.0


def run_tests(
    sources: Paths,
    options: BuildOptions | None = None,
    *,
    require_gpu: bool = False,
    timeout: float = 300,
    sanitize: str | None = None,
    jobs: int | None = None,
) -> Iterator[Outcome]:
    """Yield each test's outcome, in order.

    A test passes if it exits 0 within `timeout` seconds and has printed a line that starts with
    PASS, and none that starts with FAIL. It is stopped after 100 MB of output, and the outcome
    keeps 1 MB. One that needs a GPU and has none is built, then skipped, or failed if
    `require_gpu`. `sanitize` names a tool of compute-sanitizer, which must find nothing either.
    """
    paths = as_paths(sources)
    options = options or BuildOptions()
    plans = plan_builds(paths, replace(options, debug=options.debug or bool(sanitize)))
    wrapper = sanitizer.command(sanitize) if sanitize and query_driver().gpus else []
    with _files.scratch_folder() as scratch:

        def try_build(index: int) -> Artifact | Outcome:
            source = paths[index]
            if not is_program(source):
                return Outcome(
                    source, "fail", "it has no `main`, so nothing in it ran", _NO_MAIN_HELP
                )
            try:
                return build_from_plan(plans[index], Path(scratch, str(index), source.stem))
            except BuildError as error:
                return Outcome(source, "fail", "it does not build", str(error))

        builds = in_parallel(try_build, range(len(paths)), jobs)
        for source, built in zip(paths, builds, strict=True):
            if isinstance(built, Outcome):
                yield built
            elif _NO_GPU_MARK.search(source.read_bytes()):
                yield _run(source, built, [], timeout)
            elif problem := _why_it_cannot_run(built):
                reason = f"built for {built.arch} but not run: {problem}"
                if not embedded_kernels(built.path):
                    reason += (
                        ". It has no kernel; if it needs no GPU, add the line `# rune: no-gpu`"
                    )
                yield Outcome(source, "fail" if require_gpu else "skip", reason)
            else:
                yield _run(source, built, wrapper, timeout)


def _why_it_cannot_run(built: Artifact) -> str:
    """Say why this machine cannot run a test, or return nothing."""
    driver = query_driver()
    if not driver.gpus:
        return driver.problem
    gpu = driver.gpus[0]
    for kernel in embedded_kernels(built.path):
        if not kernel.architecture.runs_on(gpu.capability):
            return f"{gpu} cannot run {kernel.target} code"
    return ""


def _run(source: Path, built: Artifact, wrapper: list[str], timeout: float) -> Outcome:
    verdicts = Verdicts()
    result = _process.run(
        [*wrapper, built.path],
        env=program_environment() | (sanitizer.SETTINGS if wrapper else {}),
        timeout=timeout,
        on_output=verdicts.read,
        kept_bytes=_KEPT_OUTPUT_BYTES,
        limit_bytes=_MOST_OUTPUT_BYTES,
    )
    verdicts.read(b"\n")
    if wrapper and (found := sanitizer.failure_reason(result.output)):
        reason = found
    elif not result.ok:
        reason = f"it {result.ending}"
    elif verdicts.failure:
        reason = f"it exited with status 0 but printed: {verdicts.failure}"
    elif not verdicts.passed:
        reason = "it exited with status 0 but printed no PASS line"
    else:
        reason = ""
    return Outcome(source, "fail" if reason else "pass", reason, result.output, result.seconds)
