"""Build four programs, audit them, and run them if there is a GPU.

It is also a tour of rune-py's Python interface.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rune_py import RuneError
from rune_py.audit import Report, audit_files, trace_program
from rune_py.build import BuildOptions, build
from rune_py.device import query_driver
from rune_py.testing import run_tests

TOP = Path(__file__).resolve().parent.parent
SOURCES = [TOP / "tests" / f"{name}.mojo" for name in ("vecadd", "reduce", "matmul", "copy_bench")]


def main() -> int:
    driver = query_driver()
    options = BuildOptions().resolved()
    print(f"Building for {options.arch}, using {options.toolchain}", flush=True)
    with ThreadPoolExecutor() as pool:
        built = list(pool.map(lambda s: build(s, TOP / "build" / s.stem, options), SOURCES))

    print(f"\n{'program':<12}{'kernels':<9}{'shipped':<9}{'links':<7}{'trace':<14}result")
    everything, failures = Report(), []
    for artifact, outcome in zip(built, run_tests(SOURCES, options), strict=True):
        static = audit_files([artifact.path])
        traced = trace_program(artifact.path) if driver.gpus else None
        everything += static + (traced or Report())
        if outcome.status == "fail":
            failures.append(f"{artifact.path.name}: {outcome.reason}\n{outcome.output}")
        facts = static.files[0]
        size = f"{facts.closure_bytes / 1e6:.1f} MB"
        result = {"pass": outcome.output.strip().rpartition("\n")[2], "skip": "not run"}
        print(
            f"{artifact.path.name:<12}{len(facts.kernels):<9}{size:<9}{static.verdict:<7}"
            f"{traced.verdict if traced else 'not run':<14}{result.get(outcome.status, 'FAIL')}"
        )

    linked = {lib.name for f in everything.files for lib in f.closure if lib.role == "runtime"}
    print(f"\nBeyond the system's libraries, they link {' and '.join(sorted(linked))}.")
    if driver.gpus:
        print(f"They ran on {driver.gpus[0]}.")
    else:
        print(f"They were built and audited, but not run or traced: {driver.problem}.")
    for problem in [*failures, *(f"{f.file}: {f.message}" for f in everything.findings)]:
        print(problem)
    return 1 if failures or everything.verdict == "fail" else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RuneError as error:
        sys.exit(f"error: {error}")
