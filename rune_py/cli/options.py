"""Options that several commands share."""

import argparse
import math
from pathlib import Path

from rune_py import RuneError
from rune_py.build import BuildOptions
from rune_py.build.project import find_programs
from rune_py.toolchain import ensure_toolchain


def positive_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return seconds


def positive_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_timeout(parser: argparse.ArgumentParser, of: str) -> None:
    text = f"for each {of} (default: %(default)s)"
    parser.add_argument(
        "--timeout", type=positive_seconds, default=300, metavar="SECONDS", help=text
    )


def add_jobs(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("-j", "--jobs", type=positive_count, metavar="N", help="builds at once")


def add_toolchain(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--toolchain",
        type=Path,
        metavar="PATH",
        help="an environment's prefix, or a bin/mojo (default: $RUNE_TOOLCHAIN)",
    )


def add_build(parser: argparse.ArgumentParser, *, several_archs: bool = False) -> None:
    defaults = BuildOptions()
    add = (group := parser.add_argument_group("build options")).add_argument
    arch_help = "the GPU to build for, such as sm_90 (default: the local GPU, else sm_80)"
    if several_archs:
        add(
            "--arch", dest="archs", action="append", metavar="ARCH", help=f"{arch_help}; repeatable"
        )
        parser.set_defaults(arch=None, archs=[])
    else:
        add("--arch", action=_Once, help=arch_help)
    add("--cpu", default=defaults.cpu, help="the host processor (default: %(default)s)")
    add("-I", dest="include", action="append", type=Path, metavar="DIR", help="import from DIR")
    add("-D", dest="defines", action="append", metavar="KEY=VALUE", help="define a name")
    add("-g", "--debug", action="store_true", help="keep line numbers for debuggers")
    add_jobs(group)
    add("-v", "--verbose", action="store_true", help="show more, and compiler errors in full")
    add(
        "--build-timeout",
        type=positive_seconds,
        default=defaults.timeout,
        metavar="SECONDS",
        help="stop the compiler after this long (default: %(default)s)",
    )
    add_toolchain(group)


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", type=Path, metavar="FILE", help="replace the default policy")
    parser.add_argument(
        "--library-path",
        action="append",
        type=Path,
        default=[],
        metavar="DIR",
        help="look for libraries in DIR too, as LD_LIBRARY_PATH would",
    )


def build_options(args: argparse.Namespace) -> BuildOptions:
    """The current folder is the project, so its modules can be imported from anywhere in it."""
    return BuildOptions(
        arch=args.arch,
        cpu=args.cpu,
        include=(*(args.include or ()), Path.cwd()),
        defines=tuple(args.defines or ()),
        shared=getattr(args, "shared", False),
        debug=args.debug,
        timeout=args.build_timeout,
        verbose=args.verbose,
        toolchain=ensure_toolchain(args.toolchain) if args.toolchain else None,
    )


def project_programs() -> list[Path]:
    programs = find_programs(Path())
    if not programs:
        raise RuneError(
            f"there is no Mojo program under {Path.cwd()}",
            "Name a file, or run this in a folder that has a .mojo file with `def main`.",
        )
    return programs


class _Once(argparse.Action):
    """Refuses a repeat, where argparse would silently keep the last value."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"give {option_string} once here; `rune-py bundle` takes several")
        setattr(namespace, self.dest, value)
