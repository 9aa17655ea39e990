"""Compile Mojo programs. With no FILE, build every program under the current folder."""

import argparse
from dataclasses import asdict
from pathlib import Path

from rune_py import RuneError
from rune_py._outputs import is_stdout
from rune_py._parallel import in_parallel
from rune_py.build import build
from rune_py.build.compile import output_name, require_source
from rune_py.cli import options
from rune_py.cli.terminal import note, say, say_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="the file, or a folder (default: build/)"
    )
    parser.add_argument("--shared", action="store_true", help="make shared libraries")
    options.add_json(parser)
    options.add_build(parser)


def run(args: argparse.Namespace) -> int:
    sources = list(dict.fromkeys(args.files)) or options.project_programs()
    for source in sources:
        require_source(source)
    settings = options.build_options(args).resolved()

    output = Path(args.output or "build")
    is_folder = args.output is None or args.output.endswith("/") or output.is_dir()
    outputs: dict[Path, Path] = {}
    for source in sources:
        if len(args.files) == 1 and not is_folder:
            path = output
        else:
            path = output / ("" if args.files else source.parent) / output_name(source, settings)
        if path in outputs:
            raise RuneError(f"{outputs[path]} and {source} would both be built as {path}")
        outputs[path] = source

    artifacts = []
    for built in in_parallel(lambda p: build(outputs[p], p, settings), list(outputs), args.jobs):
        artifacts.append(asdict(built))
        if built.warnings:
            note(built.warnings)
        if not args.json and not is_stdout(built.path):
            say(f"{built.path} ({built.arch}{', cached' if built.cached else ''})")
    if args.json:
        say_json({"artifacts": artifacts})
    return 0
