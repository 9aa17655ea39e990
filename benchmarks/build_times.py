"""Measure the CPU time from an edit to a function that Python can call. It needs no GPU."""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rune_py.toolchain import ensure_toolchain

ROOT = Path(__file__).resolve().parents[1]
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
BLOCK = """
from rune.gpu import In, Out, Queue, exp
from rune.gpu.kernels import transform

def silu[dtype: DType](queue: Queue, y: Out[dtype], x: In[dtype]) raises:
    def of_element(x: Float32) -> Float32:
        return x / (EDIT + exp(-x))

    transform(queue, of_element, y, x)
"""
# The least that makes that op a library: it checks and converts nothing.
EXPORT = """
comptime Given[T: AnyType] = Pointer[T, MutAnyOrigin]

@export("f")
def f(queue: Given[Queue], y: Given[Out[.float32]], x: Given[In[.float32]]) abi("C") -> Int32:
    try:
        silu(queue[], y[], x[])
    except:
        return 1
    return 0
"""
DTYPES = ["float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64"]
DTYPES += ["uint8", "uint32"]


def loading(name: str, count: int) -> list[str]:
    """A whole Python program that names so many bindings, one after another."""
    code = "import sys, rune_py; module = rune_py.load(sys.argv[1], arch='sm_90')"
    return [sys.executable, "-c", code + "".join(f"; module.{name}[{d!r}]" for d in DTYPES[:count])]


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    toolchain = ensure_toolchain()
    compiler = [str(toolchain.compiler), "build", "--emit", "shared-lib"]
    alone = [*compiler, "-I", str(ROOT), "--target-accelerator", "sm_90"]
    cases = {
        "the compiler alone, on a function of one line": (LEAST, compiler),
        "one kernel": (SOURCE, loading("scale", 1)),
        "ten bindings of it": (SOURCE, loading("scale", 10)),
        "one op": (SOURCE, loading("scale_all", 1)),
        "ten bindings of the op": (SOURCE, loading("scale_all", 10)),
        "an op that calls a building block": (BLOCK, loading("silu", 1)),
        "the compiler alone, on that op as a library": (BLOCK + EXPORT, alone),
    }
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    with tempfile.TemporaryDirectory() as folder:
        # The first round is the program's run before the edit.
        for _ in range(1 + ROUNDS):
            for number, (name, (text, command)) in enumerate(cases.items()):
                source = Path(folder, f"edited_{number}.mojo")
                source.write_text(text.replace("EDIT", str(random.getrandbits(22))))
                start = cpu_seconds()
                subprocess.run(
                    [*command, source], cwd=folder, env=toolchain.environment(), check=True
                )
                seconds[name].append(cpu_seconds() - start)
    for name, (_, *timed) in seconds.items():
        print(f"{name:<48}{statistics.median(timed):5.1f} s ({min(timed):.1f} to {max(timed):.1f})")


if __name__ == "__main__":
    main()
