"""The suites, the tests in each, and which tests need the GPU to themselves."""

import functools
from dataclasses import dataclass
from pathlib import Path

from rune_py.build import BuildOptions
from rune_py.testing import find_tests

ROOT = Path(__file__).resolve().parents[2]
PROGRAM_FOLDERS = ("tests", "examples")

# Git pathspecs of the files that a suite's results depend on.
PYTHON_SOURCES = ("rune", "rune_py", *PROGRAM_FOLDERS, "benchmarks/*.py", "*.toml", ":!*.md")
MOJO_SOURCES = (*PYTHON_SOURCES, ":!tests/python", ":!benchmarks")
# No module imports these, so each affects only its own results.
TEST_MODULES = ":(exclude,glob)tests/python/**/test_*.py"

# `timing` and `queue` assert on elapsed time, and `huge` needs 11 GB of device memory.
EXCLUSIVE_PROGRAMS = ("timing", "queue", "huge")
# The programs that take longest to build and run, in the order in which they start.
SLOWEST_PROGRAMS = (
    "matmul_paths",
    "tuned_matmul",
    "matmul_fused",
    "row_tensors",
    "large_rows",
    "row_functions",
    "rows",
    "strided",
    "axes",
    "sort",
    "scan",
)
# Parts of pytest node IDs. The tests of a group share compiled fixtures, and so a process.
# The leak tests here synchronize 50,000 times or more, and would wait for a time slice each time.
# Most others depend on elapsed time.
EXCLUSIVE_PYTHON_GROUPS = (
    ("::test_bench_passes_ten_times_and_catches_a_tenth_more_work",),
    ("::test_each_planted_fault_costs_only_its_candidate",),
    ("::test_the_badly_set_example_gets_faster",),
    ("::test_pytorch_is_the_reference_in_bfloat16",),
    (
        "::test_bench[",
        "::test_a_call_waits_for_no_other_stream_but_those_of_its_arrays[",
        "::test_100_000_calls_leak_nothing[local-numpy]",
        "::test_100_000_calls_leak_nothing[sm_80-numpy]",
    ),
    ("::test_bench_times_the_whole_op[", "test_ops_on_gpu.py::test_100_000_calls_leak_nothing["),
    (
        "::test_all_of_an_ops_work_is_in_order[",
        "::test_the_scratch_memory_of_graphs_does_not_pile_up",
    ),
    # ncu can fail to read the counters of a GPU that others are using.
    ("::test_ncu_reports_the_sections_that_the_page_names",),
)


@dataclass(frozen=True)
class Suite:
    """`arch` defaults to the card's own. `omitted` holds the stems of programs to leave out."""

    name: str
    description: str
    sources: tuple[str, ...] = MOJO_SOURCES
    arch: str | None = None
    sanitizer: str | None = None
    omitted: tuple[str, ...] = ()

    @property
    def runs_last(self) -> bool:
        """Every synchronization of another suite would wait for racecheck's long kernels."""
        return self.sanitizer == "racecheck"

    @property
    def build_options(self) -> BuildOptions:
        if self.sanitizer is None:
            return BuildOptions(arch=self.arch)
        # Under SANITIZED a program may do less work, if some program still launches each kernel.
        return BuildOptions(arch=self.arch, debug=True, defines=("SANITIZED=1",))

    def programs(self) -> list[str]:
        """The paths of a Mojo suite's programs from the root, in the order in which to start."""
        paths = [path for path in _all_programs() if self._includes(path)]
        return sorted((str(path.relative_to(ROOT)) for path in paths), key=start_order)

    def _includes(self, program: Path) -> bool:
        # A program under tests/python is the data of a Python test.
        if program.stem in self.omitted or program.is_relative_to(ROOT / "tests/python"):
            return False
        if self.sanitizer is None:
            return True
        text = program.read_text()
        # Only the tile layer has a second implementation, which an sm_80 build gets.
        packages = ["rune.gpu.tile", *([] if self.arch else ["rune.gpu.kernels"])]
        is_user = any(name in text or name.endswith(f".{program.parent.name}") for name in packages)
        return is_user and "# rune: no-gpu" not in text.splitlines()


@functools.cache
def _all_programs() -> list[Path]:
    return find_tests(ROOT, PROGRAM_FOLDERS)


def _sanitizer_suite(tool: str, *omitted: str) -> Suite:
    description = f"`compute-sanitizer`'s {tool} on the `mojo` programs that use kernels or tiles"
    # A sanitizer distorts elapsed time, and is too slow for 2^31 elements.
    return Suite(tool, description, sanitizer=tool, omitted=("queue", "huge", *omitted))


PYTHON = Suite("python", "the pytest tests marked `gpu`", sources=(*PYTHON_SOURCES, TEST_MODULES))
SUITES = (
    Suite("mojo", "the Mojo tests and examples, built for the card"),
    Suite("mojo-sm80", "the same programs, built for sm_80", arch="sm_80"),
    PYTHON,
    _sanitizer_suite("memcheck"),
    # matmul_paths runs each of tuned_matmul's kernels, on matrices small enough for racecheck.
    _sanitizer_suite("racecheck", "tuned_matmul", "large_rows"),
    _sanitizer_suite("synccheck"),
    *(
        Suite(
            f"{tool}-sm80",
            f"{tool} on the tile programs, built for sm_80",
            arch="sm_80",
            sanitizer=tool,
        )
        for tool in ("memcheck", "racecheck", "synccheck")
    ),
)


def is_exclusive(suite: Suite, test: str) -> bool:
    """Whether nothing else may use the GPU while `test` runs."""
    if suite is PYTHON:
        return any(is_in_group(test, group) for group in EXCLUSIVE_PYTHON_GROUPS)
    return Path(test).stem in EXCLUSIVE_PROGRAMS


def is_in_group(test: str, group: tuple[str, ...]) -> bool:
    return any(part in test for part in group)


def start_order(program: str) -> int:
    """A sort key. Exclusive programs are built first, since all the others wait for them."""
    first = (*EXCLUSIVE_PROGRAMS, *SLOWEST_PROGRAMS)
    stem = Path(program).stem
    return first.index(stem) if stem in first else len(first)
