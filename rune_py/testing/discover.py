"""Which programs are tests."""

import re
from collections.abc import Sequence
from pathlib import Path

from rune_py._errors import RuneError
from rune_py._values import listed
from rune_py.build.compile import require_source
from rune_py.build.project import find_sources, is_program, source_text

_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t][^\n#]*", re.MULTILINE)
_TEST_FUNCTION = re.compile(r"^(?:def|fn)[ \t]+test_\w*[ \t]*[(\[]", re.MULTILINE)


def find_tests(project: Path, wanted: Sequence[str] = ()) -> list[Path]:
    """Return the tests that `wanted` names, or else all of the project's.

    A project's tests are its programs under `tests/`, and those called `test_*.mojo` or
    `*_test.mojo`. `wanted` holds their names, or paths of programs or of folders of programs.
    A file there with test functions that no program runs is returned too, and will fail.
    """
    project, wanted = Path(project), list(map(str, listed(wanted)))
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
    return [path for path in _runnable(project) if is_test(path.relative_to(project))]


def _runnable(folder: Path) -> list[Path]:
    """List the programs, and the files of test functions that no other file imports."""
    texts = {path: source_text(path) for path in find_sources(folder)}
    statements = (_IMPORT.findall(text) for text in texts.values())
    imported = set(re.findall(r"\w+", " ".join(line for found in statements for line in found)))
    return [
        path
        for path, text in texts.items()
        if is_program(path) or (_TEST_FUNCTION.search(text) and path.stem not in imported)
    ]


def _select(project: Path, word: str) -> list[Path]:
    path = project / word
    if path.suffix == ".mojo":
        require_source(path)
        return [path]
    tests = _project_tests(project)
    named = [test for test in tests if _short_name(test.stem) == _short_name(word)]
    if found := named or (_runnable(path) if path.is_dir() else []):
        return found
    names = ", ".join(test.stem for test in tests) or "none"
    raise RuneError(f"no test matches {word!r}", f"This project's tests: {names}.")


def _short_name(name: str) -> str:
    return name.replace("-", "_").removeprefix("test_").removesuffix("_test")
