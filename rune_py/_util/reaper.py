"""A small process that cleans up after Rune, even when Rune is killed with SIGKILL.

Rune holds one end of a socket, and the reaper the other. The kernel closes Rune's end however
Rune exits, so EOF on the socket is the signal to clean up. This file runs as a script under
`python -I -S`, and imports little, since it starts once for each command.

    reaper.py SOCKET remove PATH           delete PATH at EOF
    reaper.py SOCKET attached COMMAND...   run COMMAND in Rune's process group
    reaper.py SOCKET detached COMMAND...   run COMMAND in a group of its own

While a command runs, each byte from Rune is a signal number to forward. The reaper answers with
"errno N" if it cannot start, and with "status N" once it and all of its descendants are gone.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would import `enum`
import _thread
import errno
import os
import sys
import time

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_MAX_REMOVAL_ATTEMPTS = 20
_MAX_BUSY_SECONDS = 5


def remove(socket_fd: int, path: str) -> None:
    os.read(socket_fd, 1)
    import shutil
    import time

    # Retry, since a command that is still being killed may write there again.
    for _ in range(_MAX_REMOVAL_ATTEMPTS):
        try:
            shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
        except OSError:
            time.sleep(0.1)
        if not os.path.lexists(path):
            return


def supervise(socket_fd: int, command: list[str], detached: bool) -> None:
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    # Orphans are reparented to this process, so it can kill even a daemon.
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(socket_fd, False)
    # If the parent ignores SIGCHLD, that is inherited and wait() returns no status.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.fork()
    if child == 0:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        _exec(socket_fd, command, detached)
    _thread.start_new_thread(_forward_signals, (socket_fd, child))
    while (ended := os.wait())[0] != child:
        pass
    _kill_descendants()
    os.write(socket_fd, b"status %d\n" % os.waitstatus_to_exitcode(ended[1]))


def _exec(socket_fd: int, command: list[str], detached: bool) -> None:
    try:
        if detached:
            os.setpgid(0, 0)
        # Python ignores SIGPIPE and SIGXFSZ and handles SIGINT. Restore the defaults for the
        # command.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        _exec_once_closed(command)
    except OSError as error:
        os.write(socket_fd, b"errno %d\n" % (error.errno or 0))
    finally:
        os._exit(127)


def _exec_once_closed(command: list[str]) -> None:
    """A program that one thread has just written stays open in a child that another is starting."""
    deadline = time.monotonic() + _MAX_BUSY_SECONDS
    while True:
        try:
            os.execvp(command[0], command)
        except OSError as error:
            if error.errno != errno.ETXTBSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _forward_signals(socket_fd: int, child: int) -> None:
    try:
        while number := os.read(socket_fd, 1):
            os.kill(child, number[0])
        os.kill(child, signal.SIGKILL)
    except ProcessLookupError:
        pass


def _kill_descendants() -> None:
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                if not (children := _children()):
                    return
                for child in children:
                    os.kill(child, signal.SIGKILL)
                os.wait()
    except (ChildProcessError, PermissionError):
        return


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = stat.read().rpartition(b")")[2].split()[1]
        except (OSError, IndexError):
            continue
        if int(parent) == os.getpid():
            children.append(int(name))
    return children


if __name__ == "__main__":
    descriptor, mode, *arguments = sys.argv[1:]
    try:
        if mode == "remove":
            remove(int(descriptor), arguments[0])
        else:
            supervise(int(descriptor), arguments, mode == "detached")
    except BrokenPipeError:
        pass  # Rune has exited, so nothing reads the status.
    os._exit(0)
