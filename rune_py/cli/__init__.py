"""The `rune-py` command. Nothing outside this package prints or exits."""

from rune_py.cli.entry import main

__all__ = ["main"]
