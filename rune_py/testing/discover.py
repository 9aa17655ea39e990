"""Which programs are tests."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from rune_py._errors import RuneError
from rune_py._values import listed
from rune_py.project import (
    Project,
    find_project,
    find_sources,
    is_program,
    require_source,
    source_text,
)

_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t][^\n#]*", re.MULTILINE)
_TEST_FUNCTION = re.compile(r"^(?:def|fn)[ \t]+test_\w*[ \t]*[(\[]", re.MULTILINE)


def find_tests(project: Path | Project | None = None, wanted: Sequence[str] = ()) -> list[Path]:
    """Return the tests that `wanted` names, or else all those of a folder or a project.

    Tests are the programs under `tests/`, and those called `test_*.mojo` or `*_test.mojo`. `wanted`
    holds their names, or paths of programs or of folders of programs. A file there with test
    functions that no program runs is returned too, and will fail.
    """
    if isinstance(project, Project) or project is None:
        project = project or find_project()
        top, base = project.shown_root, Path()
    else:
        project = find_project(top := (base := Path(project)))

    def tests() -> list[Path]:
        return list(filter(project.is_test, _runnable(top)))

    if words := list(map(str, listed(wanted))):
        return list(
            dict.fromkeys(test for word in words for test in _select(base / word, word, tests))
        )
    if found := tests():
        return found
    raise RuneError(
        f"there are no tests under {top.absolute()}",
        "A test is a Mojo program under tests/, or called test_*.mojo, that prints PASS.",
    )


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


def _select(path: Path, word: str, all_tests: Callable[[], list[Path]]) -> list[Path]:
    if path.suffix == ".mojo":
        require_source(path)
        return [path]
    tests = all_tests()
    named = [test for test in tests if _short_name(test.stem) == _short_name(word)]
    if found := named or (_runnable(path) if path.is_dir() else []):
        return found
    names = ", ".join(test.stem for test in tests) or "none"
    raise RuneError(f"no test matches {word!r}", f"This project's tests: {names}.")


def _short_name(name: str) -> str:
    return name.replace("-", "_").removeprefix("test_").removesuffix("_test")
