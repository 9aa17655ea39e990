"""Show each kernel's registers, memory and spills, for each architecture. It needs no GPU."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from rune_py import RuneError
from rune_py.bundle_format import bundled_program, is_archive, read_manifest, unpacked
from rune_py.cli import options
from rune_py.cli.terminal import say, say_json, say_table
from rune_py.resources import KernelResources, inspect_kernels, inspect_source


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a Mojo file, a binary or a bundle")
    add("--kernel", default="", metavar="TEXT", help="only the kernels whose names hold TEXT")
    add("--ptx", action="store_true", help="print the PTX too")
    options.add_json(parser)
    options.add_build(parser, several_archs=True)


def run(args: argparse.Namespace) -> int:
    everything = _inspect(args)
    kernels = [kernel for kernel in everything if args.kernel in kernel.name]
    if not kernels:
        names = ", ".join(dict.fromkeys(kernel.name for kernel in everything))
        raise RuneError(
            f"{args.file} holds no {'such ' if everything else ''}kernel",
            f"It has: {names}." if names else "A program holds the kernels that it launches.",
        )
    if args.json:
        say_json({"kernels": [asdict(k) | {"ptx": k.ptx if args.ptx else None} for k in kernels]})
        return 0
    say_table([("kernel", "target", "registers", "shared", "local", "spills"), *map(_row, kernels)])
    for kernel in kernels:
        for remark in kernel.remarks:
            say(f"\n{kernel.name} ({kernel.target}): {remark}")
        if args.ptx:
            say(f"\n// {kernel.name} ({kernel.target})\n{kernel.ptx.rstrip()}")
    return 0


def _inspect(args: argparse.Namespace) -> list[KernelResources]:
    path: Path = args.file
    if path.suffix == ".mojo":
        variants = [replace(options.build_options(args), arch=a) for a in args.archs or [None]]
        return [kernel for variant in variants for kernel in inspect_source(path, variant)]
    if args.archs:
        raise RuneError("--arch applies to Mojo sources, and this file is already built")
    program = bundled_program(path)
    if not (program or path.is_dir() or is_archive(path)):
        return inspect_kernels(path)
    with unpacked(program.parents[1] if program else path) as folder:
        entries = [
            e for e in read_manifest(folder).entries if not program or e.name == program.name
        ]
        return [k for e in entries for b in e.builds for k in inspect_kernels(folder / b.path)]


def _row(kernel: KernelResources) -> tuple[str, ...]:
    spills = f"{kernel.spill_store_bytes} B stored, {kernel.spill_load_bytes} B loaded"
    return (
        kernel.name,
        kernel.target,
        str(kernel.registers),
        f"{kernel.shared_bytes} B",
        f"{kernel.local_bytes} B",
        spills if kernel.spill_store_bytes or kernel.spill_load_bytes else "none",
    )
