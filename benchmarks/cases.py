"""The cases that the host's clock times."""

from collections.abc import Callable
from functools import partial

import cupy
import torch
from case import Case, poisoned, random, require_close, torch_work
from native import HERE, ours, peer

import rune_py


def add(length: int, dtype: torch.dtype = torch.float32, skew: int = 0) -> Case:
    """`skew` is how many elements past an aligned address the second operand starts."""
    a, b = random(length, dtype=dtype), random(skew + length, dtype=dtype)[skew:]
    mine, theirs = poisoned(length, dtype=dtype), poisoned(length, dtype=dtype)
    return Case(
        "torch.add",
        "GB/s",
        3 * a.nbytes / 1e9,
        ours("add", int(dtype == torch.bfloat16), mine, a, b, length),
        torch_work(lambda: torch.add(a, b, out=theirs)),
        lambda: require_close((a.double() + b.double()).to(dtype).double(), 0, mine, theirs),
    )


def total(length: int, *, of_int8: bool = False) -> Case:
    values, mine, theirs = random(length), poisoned(1), poisoned(1)
    if of_int8:
        values = torch.randint(-128, 128, (length,), device="cuda", dtype=torch.int8)
        mine, theirs = (torch.full((1,), 2**62, device="cuda") for _ in range(2))
    tolerance = 0 if of_int8 else 1e-5 * length**0.5
    return Case(
        "CUB",
        "GB/s",
        values.nbytes / 1e9,
        ours("sum", int(of_int8), mine, values, length),
        peer("sum", int(of_int8), theirs, values, length),
        lambda: require_close(values.double().sum(), tolerance, mine, theirs),
    )


def copy(length: int, *, to_device: bool, pinned_peer: bool = False) -> Case:
    values = torch.randint(1, 256, (length,), dtype=torch.uint8, device="cuda")
    empty = torch.zeros_like(values)
    on_device = [(empty if to_device else values).clone() for _ in range(2)]
    on_host = [(values if to_device else empty).cpu() for _ in range(2)]
    if pinned_peer:
        on_host[1] = on_host[1].pin_memory()
    elif to_device:
        on_host[1] = on_host[0]
    return Case(
        "pinned cudaMemcpy" if pinned_peer else "cudaMemcpy",
        "GB/s",
        length / 1e9,
        ours("copy", int(to_device), on_device[0], on_host[0], length),
        peer("copy", int(to_device), on_device[1], on_host[1], length),
        lambda: require_close(values.double(), 0, *(t.cuda() for t in on_device + on_host)),
    )


def launches(way: str) -> Case:
    checked = way == "checked"
    a, b, mine, theirs = random(1024), random(1024), poisoned(1024), poisoned(1024)
    return Case(
        "enqueue_function" if checked else "CUDA C",
        "launches/ms",
        1e-3,
        ours("launch", ["by name", "checked", "precompiled"].index(way), mine, a, b, 1024),
        ours("launch", 0, theirs, a, b, 1024) if checked else peer("launch", theirs, a, b, 1024),
        lambda: require_close((a + b).double(), 0, mine, theirs),
    )


def python_launches(peer_name: str, *, on_cupy: bool = False) -> Case:
    a, b, mine, theirs = random(1024), random(1024), poisoned(1024), poisoned(1024)
    kernel = rune_py.load(HERE / "for_python").small_add
    raw_kernel = cupy.RawKernel(_SMALL_ADD, "small_add")
    raw_arguments = (*map(cupy.from_dlpack, (theirs, a, b)), cupy.int32(1024))
    c, x, y = map(cupy.from_dlpack, (mine, a, b)) if on_cupy else (mine, a, b)
    peers = {
        "CuPy RawKernel": torch_work(lambda: raw_kernel((4,), (256,), raw_arguments)),
        "Mojo, precompiled": ours("launch", 2, theirs, a, b, 1024),
    }
    return Case(
        peer_name,
        "launches/ms",
        1e-3,
        torch_work(lambda: kernel(c, x, y, 1024, grid=4, block=256)),
        peers[peer_name],
        lambda: require_close((a + b).double(), 0, mine, theirs),
    )


def op_calls(way: str, peer_name: str) -> Case:
    """An op with one launch and three arrays. An operator also allocates its result."""
    a, b, mine, theirs = random(1024), random(1024), poisoned(1024), poisoned(1024)
    inferred = rune_py.load(HERE / "for_python").add
    bound = inferred["float32"]
    operator = rune_py.torch.operator("benchmarks::add", inferred, outputs=lambda a: a)
    c, x, y = map(cupy.from_dlpack, (mine, a, b))
    raw_kernel = cupy.RawKernel(_SMALL_ADD, "small_add")
    raw_arguments = (cupy.from_dlpack(theirs), x, y, cupy.int32(1024))
    ways = {
        "bound": torch_work(lambda: bound(mine, a, b)),
        "inferred": torch_work(lambda: inferred(mine, a, b)),
        "CuPy": torch_work(lambda: bound(c, x, y)),
        "operator": torch_work(lambda: operator(a, b)),
    }
    peers = {
        "torch.add": torch_work(lambda: torch.add(a, b, out=theirs)),
        "Mojo's launch": ours("launch", 1, theirs, a, b, 1024),
        "the bound op": torch_work(lambda: bound(theirs, a, b)),
        "CuPy RawKernel": torch_work(lambda: raw_kernel((4,), (256,), raw_arguments)),
    }

    def check() -> None:
        require_close((a + b).double(), 0, operator(a, b) if way == "operator" else mine, theirs)

    return Case(peer_name, "calls/ms", 1e-3, ways[way], peers[peer_name], check)


_SMALL_ADD = """
extern "C" __global__ void small_add(float *c, const float *a, const float *b, int length) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < length) c[i] = a[i] + b[i];
}
"""
_DIRECTIONS = {"host_to_device": True, "device_to_host": False}

MOJO_CASES: dict[str, Callable[[], Case]] = {
    "add, 2^27 floats": partial(add, 2**27),
    "add, 2^28 bf16, one operand misaligned": partial(add, 2**28, torch.bfloat16, skew=1),
    "sum, 2^29 int8": partial(total, 2**29, of_int8=True),
    "sum, 2^20 floats, with the host's work": partial(total, 2**20),
    **{
        f"{direction}, {name}": partial(copy, length, to_device=to_device, pinned_peer=pinned)
        for direction, to_device in _DIRECTIONS.items()
        for name, length, pinned in [
            ("512 MB", 2**29, False),
            ("512 MB, against pinned", 2**29, True),
            ("8 MB", 2**23, False),
            ("64 kB", 2**16, False),
        ]
    },
    **{f"launch rate, {w}": partial(launches, w) for w in ("precompiled", "by name", "checked")},
}
PYTHON_CASES: dict[str, Callable[[], Case]] = {
    "launch rate, from Python": partial(python_launches, "CuPy RawKernel"),
    "launch rate, from Python, CuPy arrays": partial(
        python_launches, "CuPy RawKernel", on_cupy=True
    ),
    "launch rate, from Python, against Mojo": partial(python_launches, "Mojo, precompiled"),
    "op call rate": partial(op_calls, "bound", "torch.add"),
    "op call rate, against Mojo": partial(op_calls, "bound", "Mojo's launch"),
    "op call rate, dtype inferred": partial(op_calls, "inferred", "the bound op"),
    "op call rate, CuPy arrays": partial(op_calls, "CuPy", "CuPy RawKernel"),
    "op call rate, as a PyTorch operator": partial(op_calls, "operator", "the bound op"),
}
