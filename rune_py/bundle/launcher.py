"""Compiling launcher.c."""

from pathlib import Path

from rune_py import _process
from rune_py.bundle.relocate import relocate
from rune_py.toolchain.host import require_c_compiler

_SOURCE = Path(__file__).with_name("launcher.c")
# Plain x86-64, so that it can tell the owner of an older processor what is wrong.
_FLAGS = ("-Os", "-march=x86-64", "-s", "-Wl,--build-id=none")


def write_launcher(path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    command: _process.Command = [require_c_compiler(), *_FLAGS, "-o", path, _SOURCE, "-ldl"]
    _process.run(command, timeout=120).require("cannot compile the bundle's launcher")
    relocate(path, None)
