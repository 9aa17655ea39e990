"""Building tests in parallel, and running them one at a time so that each has the GPU."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rune_py import _process
from rune_py._parallel import in_parallel
from rune_py.audit.kernels import embedded_kernels
from rune_py.build import Artifact, BuildError, BuildOptions, build
from rune_py.device import query_driver
from rune_py.testing import sanitizer
from rune_py.toolchain.layout import program_environment

_PASS_LINE = re.compile(r"^[ \t]*PASS(?:\s|$)", re.MULTILINE)
_NO_GPU_MARK = re.compile(rb"^#[ \t]*rune:[ \t]*no-gpu\s*$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Outcome:
    """What became of one test. `reason` is empty for a pass, and `seconds` is its run time."""

    source: Path
    status: Literal["pass", "fail", "skip"]
    reason: str = ""
    output: str = ""
    seconds: float = 0.0


def run_tests(
    sources: Sequence[Path],
    options: BuildOptions | None = None,
    *,
    require_gpu: bool = False,
    timeout: float = 300,
    sanitize: str | None = None,
    jobs: int | None = None,
) -> Iterator[Outcome]:
    """Yield each test's outcome, in order.

    A test passes if it exits 0 within `timeout` seconds and has printed a line that starts with
    PASS. One that needs a GPU and has none is built, then skipped, or failed if `require_gpu`.
    `sanitize` names a tool of compute-sanitizer, which must then find nothing either.
    """
    resolved = (options or BuildOptions()).resolved()
    wrapper = sanitizer.command(sanitize) if sanitize and query_driver().gpus else []
    if sanitize:
        resolved = replace(resolved, debug=True)
    with tempfile.TemporaryDirectory(prefix="rune-") as scratch:

        def try_build(index: int) -> Artifact | BuildError:
            source = Path(sources[index])
            try:
                return build(source, Path(scratch, str(index), source.stem), resolved)
            except BuildError as error:
                return error

        builds = in_parallel(try_build, range(len(sources)), jobs)
        for source, built in zip(map(Path, sources), builds, strict=True):
            if isinstance(built, BuildError):
                yield Outcome(source, "fail", "it does not build", str(built))
            elif _NO_GPU_MARK.search(source.read_bytes()):
                yield _run(source, built, [], timeout)
            elif obstacle := _obstacle(built):
                reason = f"built for {built.arch} but not run: {obstacle}"
                yield Outcome(source, "fail" if require_gpu else "skip", reason)
            else:
                yield _run(source, built, wrapper, timeout)


def _obstacle(built: Artifact) -> str:
    """Say why this machine cannot run a test, or return nothing."""
    driver = query_driver()
    if not driver.gpus:
        return driver.problem
    gpu = driver.gpus[0]
    for kernel in embedded_kernels(built.path.read_bytes()):
        if not kernel.architecture.runs_on(gpu.capability):
            return f"{gpu} cannot run {kernel.target} code"
    return ""


def _run(source: Path, built: Artifact, wrapper: list[str], timeout: float) -> Outcome:
    env = program_environment() | (sanitizer.SETTINGS if wrapper else {})
    result = _process.run([*wrapper, built.path], env=env, timeout=timeout)
    if wrapper and (complaint := sanitizer.complaint(result.output)):
        reason = complaint
    elif not result.ok:
        reason = f"it {result.ending}"
    elif not _PASS_LINE.search(_COLOUR.sub("", result.output)):
        reason = "it exited with status 0 but printed no PASS line"
    else:
        reason = ""
    return Outcome(source, "fail" if reason else "pass", reason, result.output, result.seconds)
