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

# As `TestSuite` has it, a test function takes nothing and returns nothing.
_TEST_FUNCTION = re.compile(r"(?m)^(?:def|fn)[ \t]+(test_\w*)\s*\(\s*\)[^:>]*(?:->\s*None\s*)?:")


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
        top = base = Path(project)
        project = find_project(top)

    def tests() -> list[Path]:
        return list(filter(project.is_test, _test_candidates(top)))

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


def _test_candidates(folder: Path) -> list[Path]:
    """List the programs, and the other files that have a test function which no file imports."""
    texts = {path: source_text(path) for path in find_sources(folder)}

    def has_unrun_tests(path: Path) -> bool:
        if not (functions := set(_TEST_FUNCTION.findall(texts[path]))):
            return False
        imports_it = re.compile(rf"(?m)^[ \t]*(from|import)[ \t][^\n#]*\b{re.escape(path.stem)}\b")
        users = (text for other, text in texts.items() if other != path and imports_it.search(text))
        return not functions <= {word for text in users for word in re.findall(r"\w+", text)}

    return [path for path in texts if is_program(path) or has_unrun_tests(path)]


def _select(path: Path, word: str, all_tests: Callable[[], list[Path]]) -> list[Path]:
    if path.suffix == ".mojo":
        require_source(path)
        return [path]
    tests = all_tests()
    named = [test for test in tests if _short_name(test.stem) == _short_name(word)]
    if found := named or (_test_candidates(path) if path.is_dir() else []):
        return found
    names = ", ".join(test.stem for test in tests) or "none"
    raise RuneError(f"no test matches {word!r}", f"This project's tests: {names}.")


def _short_name(name: str) -> str:
    return name.replace("-", "_").removeprefix("test_").removesuffix("_test")
