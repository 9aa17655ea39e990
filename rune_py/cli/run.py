"""Build a program and run it. Arguments after -- go to it, and its exit status is returned."""

import argparse
from pathlib import Path

from rune_py.build import run_program
from rune_py.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] FILE [-- ARGS...]"
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.set_defaults(program_arguments=[])
    options.add_build(parser)


def run(args: argparse.Namespace) -> int:
    return run_program(args.file, args.program_arguments, options.build_options(args))
