"""Write a small project with a kernel, a program and a test. Nothing is overwritten."""

import argparse
import shlex
from pathlib import Path

from rune_py.cli.terminal import say
from rune_py.starter import create_project


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")


def run(args: argparse.Namespace) -> int:
    for path in create_project(args.folder):
        say(str(path))
    say(f"\nNext: cd {shlex.quote(str(args.folder))} && rune-py test")
    return 0
