"""No child and no temporary file outlives rune-py, and no error of its own is a traceback."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.helpers import RUNE, announcing, call, cc, mojo_program, rune, write

from rune_py._util import subprocesses

# It starts a daemon, in a session of its own, and both say who they are and then wait.
LINGERS = """\
setsid sh -c 'echo $$ >> "$0"; exec sleep 300' "$PIDS" &
echo $$ >> "$PIDS"
exec sleep 300
"""


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.fixture(scope="module")
def lingering(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lingering")
    script = write(folder / "lingers.sh", LINGERS)
    return mojo_program(
        folder / "lingers.mojo",
        f'_ = external_call["system", Int32]("sh {script}".unsafe_ptr())',
        imports="# rune: no-gpu\nfrom std.ffi import external_call",
    )


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL], ids=["SIGHUP", "SIGKILL"])
@pytest.mark.parametrize("command", ["test", "run", "bundle", "bundle-launcher"])
def test_children_and_temporary_files_end_with_their_parent(
    command, number, lingering, with_compiler, tmp_path
):
    pids, temporary = write(tmp_path / "pids", ""), tmp_path / "temporary"
    temporary.mkdir()
    env = {**os.environ, "PIDS": str(pids), "TMPDIR": str(temporary)}
    words = [command, lingering]
    if command == "bundle":
        words += ["-o", tmp_path / "dist/out", "--toolchain", with_compiler(LINGERS).toolchain.root]
    elif command == "bundle-launcher":
        # By the time that it compiles the launcher, the bundle is half written.
        words = ["bundle", announcing("sm_80"), "-o", tmp_path / "dist/out"]
        write("bin/cc", f"#!/bin/sh\n{LINGERS}").chmod(0o755)
        env["PATH"] = f"{tmp_path}/bin:{env['PATH']}"
    parent = subprocess.Popen([*RUNE, *words], env=env, cwd=lingering.parent)
    try:
        assert eventually(lambda: len(pids.read_text().split()) == 2)
        parent.send_signal(number)
        assert parent.wait(60) in (-number, 128 + number)
        assert eventually(lambda: not any(map(is_running, pids.read_text().split())))
        assert eventually(lambda: not [*temporary.iterdir(), *tmp_path.glob("dist/*")])
    finally:
        parent.kill()
        for pid in filter(is_running, pids.read_text().split()):
            os.kill(int(pid), signal.SIGKILL)


def test_a_program_starts_with_the_signals_that_a_shell_would_give_it():
    show = 'open("/proc/self/status", "r").read()'
    source = mojo_program("signals.mojo", f"print({show})")
    rune("build", source, "-o", "signals")

    def masks(output):
        return [line for line in output.splitlines() if line.startswith(("SigBlk", "SigIgn"))]

    assert masks(rune("run", source).stdout) == masks(call("./signals").stdout) != []


@pytest.mark.parametrize("error", ["MemoryError()", "KeyError('oops')"])
def test_an_internal_error_exits_2_without_a_traceback(error):
    script = f"""
import elftools.elf.elffile, rune_py.audit, rune_py.cli
def fail(*_): raise {error}
rune_py.audit.Report.__add__ = fail
rune_py.cli.main()
"""
    command = [sys.executable, "-c", script, "audit", cc("app")]
    assert "Traceback" not in call(*command, status=2).stderr
    shown = call(*command, env={"RUNE_TRACEBACK": 1}, status=2).stderr
    assert ("Traceback" in shown) == error.startswith("KeyError")


def test_a_program_that_is_briefly_open_for_writing_still_starts(tmp_path):
    program = shutil.copy("/bin/true", tmp_path / "true")
    with Path(program).open("ab") as writer:
        threading.Timer(0.5, writer.close).start()
        assert subprocesses.run([program]).ok
