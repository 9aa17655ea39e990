"""Which programs are tests."""

from collections.abc import Sequence
from pathlib import Path

from rune_py._errors import RuneError
from rune_py.build.compile import require_source
from rune_py.build.project import find_programs


def find_tests(project: Path, wanted: Sequence[str] = ()) -> list[Path]:
    """Return the tests that `wanted` names, or else all of the project's.

    A project's tests are its programs under `tests/`, and those called `test_*.mojo` or
    `*_test.mojo`. `wanted` holds their names, or paths of programs or of folders of programs.
    """
    if not wanted:
        tests = _project_tests(project)
        if not tests:
            raise RuneError(
                f"there are no tests under {project.absolute()}",
                "A test is a Mojo program under tests/, or called test_*.mojo, that prints PASS.",
            )
        return tests
    return list(dict.fromkeys(test for word in wanted for test in _select(project, word)))


def is_test(program: Path) -> bool:
    """Judge a program by its path within the project."""
    by_name = program.stem.startswith("test_") or program.stem.endswith("_test")
    return by_name or not {"tests", "test"}.isdisjoint(program.parts)


def _project_tests(project: Path) -> list[Path]:
    return [path for path in find_programs(project) if is_test(path.relative_to(project))]


def _select(project: Path, word: str) -> list[Path]:
    path = project / word
    if path.suffix == ".mojo":
        require_source(path)
        return [path]
    tests = _project_tests(project)
    named = [test for test in tests if _short_name(test.stem) == _short_name(word)]
    if found := named or (find_programs(path) if path.is_dir() else []):
        return found
    names = ", ".join(test.stem for test in tests) or "none"
    raise RuneError(f"no test matches {word!r}", f"This project's tests: {names}.")


def _short_name(name: str) -> str:
    return name.replace("-", "_").removeprefix("test_").removesuffix("_test")
