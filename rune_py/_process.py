"""The one place that starts subprocesses. Nothing goes through a shell."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rune_py._errors import RuneError

Command = Sequence[str | os.PathLike[str]]

_KEPT_OUTPUT_BYTES = 16 << 20
_POLL_SECONDS = 0.1
_running: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Finished:
    """How a command ended. A negative `status` is the signal that killed it."""

    command: tuple[str, ...]
    status: int
    output: str
    seconds: float
    timed_out: bool

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def ending(self) -> str:
        """The end of a sentence that starts with the program's name."""
        if self.timed_out:
            return f"was stopped after {self.seconds:.0f} s"
        if self.status < 0:
            return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"

    def require(self, what: str, hint: str = "", error: type[RuneError] = RuneError) -> "Finished":
        """Raise unless the command succeeded, replaying it and the end of its output."""
        if not self.ok:
            replay = f"$ {shlex.join(self.command)}\n{last_lines(self.output, 25)}"
            raise error(f"{what}: the command {self.ending}\n{replay}".rstrip(), hint)
        return self


def last_lines(text: str, count: int) -> str:
    """The end of an output, without repeats: MAX prints the same advice for each failed call."""
    return "\n".join(list(dict.fromkeys(text.strip().splitlines()))[-count:])


def find_tool(name: str) -> Path | None:
    """Look on PATH, then beside this Python, whose environment may not be activated."""
    found = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    return Path(found) if found else None


def find_cuda_tool(name: str) -> Path | None:
    """The CUDA toolkit is often installed, but not on PATH."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = find_tool(name) or shutil.which(name, path=toolkit)
    return Path(found) if found else None


def require_tool(name: str, hint: str) -> Path:
    found = find_tool(name)
    if found is None:
        raise RuneError(f"`{name}` was not found on PATH", hint)
    return found


def run(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
    on_output: Callable[[str], None] | None = None,
) -> Finished:
    """Run a command with no input, capture what it prints, and leave none of its children.

    `on_output` is called now and then with the latest output, for progress.
    """
    argv = tuple(os.fspath(part) for part in command)
    start = time.monotonic()
    deadline = start + (float("inf") if timeout is None else timeout)
    # A file, unlike a pipe, neither fills up nor stays open in a stray grandchild.
    with tempfile.TemporaryFile() as captured:
        child = _start(argv, env, cwd, captured)
        _running.add(child)
        try:
            while child.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_SECONDS)
                if on_output:
                    on_output(_tail(captured, 4096))
            timed_out = child.poll() is None
        finally:
            _kill_group(child)
            child.wait()
            _running.discard(child)
        output = _tail(captured, _KEPT_OUTPUT_BYTES)
    return Finished(argv, child.returncode, output, time.monotonic() - start, timed_out)


def run_attached(command: Command, *, env: Mapping[str, str] | None = None) -> int:
    """Run a command on this process's terminal, and return its status as a shell would."""
    child = _start(tuple(os.fspath(part) for part in command), env, None, None)
    # The terminal sends Ctrl-C to the child too, and the child decides what it means.
    previous = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: child.terminate()),
    }
    try:
        status = child.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def kill_running() -> None:
    """Stop the commands that other threads are waiting for."""
    for child in list(_running):
        _kill_group(child)


def _start(
    argv: tuple[str, ...],
    env: Mapping[str, str] | None,
    cwd: Path | None,
    captured: IO[bytes] | None,
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL if captured else None,
            stdout=captured,
            stderr=captured,
            start_new_session=captured is not None,
        )
    except OSError as error:
        raise RuneError(f"cannot start {argv[0]}: {error.strerror}") from error


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)


def _tail(file: IO[bytes], limit: int) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), min(size, limit), max(0, size - limit)).decode(errors="replace")
