"""Running the Mojo compiler."""

import re
import signal
from collections.abc import Sequence
from pathlib import Path

from rune_py import _process
from rune_py._errors import CheckError
from rune_py.toolchain.layout import Toolchain


class BuildError(CheckError):
    """The compiler rejected a program, or did not finish."""


def run_compiler(
    toolchain: Toolchain, command: str, source: Path, arguments: Sequence[str], timeout: float
) -> str:
    """Run `mojo COMMAND SOURCE ARGUMENTS...`, and return its warnings."""
    result = _process.run(
        [toolchain.compiler, command, source, *arguments],
        env=toolchain.environment(),
        timeout=timeout,
    )
    if result.ok:
        return result.output.strip()
    if result.timed_out:
        raise BuildError(
            f"the compiler {result.ending} on {source}",
            "Look for a very long `comptime for` or deep recursion, or raise --build-timeout.",
        )
    if result.status == -signal.SIGKILL or re.search("out of memory|bad_alloc", result.output):
        raise BuildError(
            f"the compiler {result.ending} on {source}: it probably ran out of memory",
            "Build fewer programs at once (--jobs), or unroll less at compile time.",
        )
    if result.status < 0:
        raise BuildError(f"the compiler {result.ending} on {source}\n{result.output.strip()}")
    raise BuildError(f"{source} does not compile\n{result.output.strip()}")


def supported_architectures(toolchain: Toolchain) -> list[str]:
    answer = _process.run(
        [toolchain.compiler, "build", "--print-supported-accelerators"],
        env=toolchain.environment(),
        timeout=60,
    ).require(f"the Mojo compiler in {toolchain.root} does not run")
    return re.findall(r"^\s*(sm_\w+)", answer.output, re.MULTILINE)
