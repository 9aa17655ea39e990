"""Build a program and run it. Arguments after -- go to it, and its exit status is returned."""

import argparse
from pathlib import Path

from rune_py import _files
from rune_py._process import run_attached
from rune_py.build import build
from rune_py.cli import options
from rune_py.cli.terminal import note
from rune_py.toolchain.layout import program_environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] FILE [-- ARGS...]"
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.set_defaults(program_arguments=[])
    options.add_build(parser)


def run(args: argparse.Namespace) -> int:
    with _files.scratch_folder() as scratch:
        built = build(args.file, scratch / args.file.stem, options.build_options(args))
        if built.warnings and not built.cached:
            note(built.warnings)
        return run_attached([built.path, *args.program_arguments], env=program_environment())
