"""Turning the paths given to `audit` into binaries and bundles, and auditing each."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rune_py import RuneError
from rune_py._parallel import in_parallel
from rune_py.audit import Policy, Report, audit_files
from rune_py.audit.elf import is_elf
from rune_py.build import build
from rune_py.build.project import find_programs
from rune_py.bundle import archive, audit_bundle, read_manifest
from rune_py.bundle.manifest import bundled_program, is_bundle
from rune_py.cli import options


@dataclass
class Subjects:
    """The static audit, what `--trace` would run, and the user's names for temporary files."""

    report: Report = field(default_factory=Report)
    programs: list[Path] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)


@contextmanager
def audited_subjects(
    paths: Sequence[Path], policy: Policy, args: argparse.Namespace
) -> Iterator[Subjects]:
    subjects = Subjects()
    files: list[Path] = []
    with ExitStack() as temporary:
        for path in paths:
            if archive.is_archive(path) or is_bundle(path):
                folder = temporary.enter_context(archive.unpacked(path))
                subjects.names[str(folder)] = str(path)
                _add_bundle(subjects, folder, policy)
            elif entry := bundled_program(path):
                _add_bundle(subjects, entry.parent.parent, policy, only=entry)
            else:
                files += _folder_files(path) if path.is_dir() else [path]
        scratch = Path(temporary.enter_context(tempfile.TemporaryDirectory(prefix="rune-")))
        binaries = _built(files, scratch, args)
        subjects.names |= {str(binary): str(file) for file, binary in binaries.items()}
        report = audit_files(
            list(binaries.values()), policy, portable=args.portable, library_path=args.library_path
        )
        subjects.report += report
        subjects.programs += [Path(facts.path) for facts in report.files if facts.kind == "program"]
        yield subjects


def _add_bundle(subjects: Subjects, folder: Path, policy: Policy, only: Path | None = None) -> None:
    report = audit_bundle(folder, policy)
    subjects.report += report
    # With no facts, the hashes did not match, and such files are not run.
    if report.files:
        entries = read_manifest(folder).entries
        programs = [folder / entry.path for entry in entries if entry.kind == "program"]
        subjects.programs += [only] if only else programs


def _folder_files(folder: Path) -> list[Path]:
    found = find_programs(folder) or sorted(filter(is_elf, folder.rglob("*")))
    if not found:
        raise RuneError(f"{folder} is not a bundle, and holds no Mojo program or ELF file")
    return found


def _built(files: list[Path], scratch: Path, args: argparse.Namespace) -> dict[Path, Path]:
    """Map each file to a binary: itself, or a source's build."""
    binaries = {file: file for file in files}
    if sources := [file for file in binaries if file.suffix == ".mojo"]:
        settings = options.build_options(args).resolved()
        binaries |= {source: scratch / str(i) / source.stem for i, source in enumerate(sources)}
        list(
            in_parallel(
                lambda source: build(source, binaries[source], settings), sources, args.jobs
            )
        )
    return binaries
