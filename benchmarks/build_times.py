"""Time the way from an edit to a function that Python can call. It needs no GPU."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rune_py.toolchain import ensure_toolchain

ROUNDS = 7
SOURCE = """
from rune.gpu import Queue, global_idx, launch

def scale[dtype: DType](values: Pointer[Scalar[dtype], MutAnyOrigin], length: Int32):
    if global_idx.x < Int(length) - EDIT:
        values[unsafe_offset=global_idx.x] *= 3

def scale_all[dtype: DType](queue: Queue, values: Span[Scalar[dtype], MutAnyOrigin]) raises:
    launch[scale[dtype]](queue, values.unsafe_ptr(), Int32(len(values)), count=len(values))
"""
LEAST = '@export("f")\ndef f() abi("C") -> Int:\n    return EDIT\n'
DTYPES = ["float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64"]
DTYPES += ["uint8", "uint32"]


def loading(name: str, count: int) -> list[str]:
    """A whole Python program that names so many bindings, one after another."""
    code = "import sys, rune_py; module = rune_py.load(sys.argv[1], arch='sm_90')"
    return [sys.executable, "-c", code + "".join(f"; module.{name}[{d!r}]" for d in DTYPES[:count])]


def main() -> None:
    toolchain = ensure_toolchain()
    compiler = [str(toolchain.compiler), "build", "--emit", "shared-lib"]
    cases = {
        "the compiler alone, on a function of one line": (LEAST, compiler),
        "one kernel": (SOURCE, loading("scale", 1)),
        "ten bindings of it": (SOURCE, loading("scale", 10)),
        "one op": (SOURCE, loading("scale_all", 1)),
        "ten bindings of the op": (SOURCE, loading("scale_all", 10)),
    }
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    with tempfile.TemporaryDirectory() as folder:
        # The first round is the program's run before the edit.
        for _ in range(1 + ROUNDS):
            for number, (name, (text, command)) in enumerate(cases.items()):
                source = Path(folder, f"edited_{number}.mojo")
                source.write_text(text.replace("EDIT", str(random.getrandbits(30))))
                start = time.perf_counter()
                subprocess.run(
                    [*command, source], cwd=folder, env=toolchain.environment(), check=True
                )
                seconds[name].append(time.perf_counter() - start)
    for name, (_, *timed) in seconds.items():
        print(f"{name:<48}{statistics.median(timed):5.1f} s ({min(timed):.1f} to {max(timed):.1f})")


if __name__ == "__main__":
    main()
