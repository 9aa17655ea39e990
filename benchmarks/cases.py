"""What the benchmarks measure. Each case draws random data and checks both sides' results."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from native import Work, ours, peer


@dataclass(frozen=True)
class Case:
    """`amount` is the work of one repeat, in the `unit` that a second of it is reported in."""

    peer_name: str
    unit: str
    amount: float
    ours: Work
    peer: Work
    check: Callable[[], None]


def torch_work(launch: Callable[[], object]) -> Work:
    def work(repeats: int) -> None:
        for _ in range(repeats):
            launch()
        torch.cuda.synchronize()

    return work


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def poisoned(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.full(shape, math.nan, device="cuda", dtype=dtype)


def require_close(reference: torch.Tensor, tolerance: float, *results: torch.Tensor) -> None:
    for result in results:
        error = (result.double() - reference).abs().max().item()
        if not error <= tolerance:
            raise AssertionError(f"a result is off by {error}, where {tolerance} is allowed")


def add(length: int) -> Case:
    a, b, mine, theirs = random(length), random(length), poisoned(length), poisoned(length)
    return Case(
        "torch.add",
        "GB/s",
        3 * a.nbytes / 1e9,
        ours("add", mine, a, b, length),
        torch_work(lambda: torch.add(a, b, out=theirs)),
        lambda: require_close((a.double() + b.double()).float().double(), 0, mine, theirs),
    )


def total(length: int) -> Case:
    values, mine, theirs = random(length), poisoned(1), poisoned(1)
    return Case(
        "CUB",
        "GB/s",
        values.nbytes / 1e9,
        ours("sum", mine, values, length),
        peer("sum", theirs, values, length),
        lambda: require_close(values.double().sum(), 1e-5 * length**0.5, mine, theirs),
    )


CASES: dict[str, Callable[[], Case]] = {
    "add, 2^27 floats": partial(add, 2**27),
    "sum, 2^27 floats": partial(total, 2**27),
    "sum, 2^20 floats": partial(total, 2**20),
    "sum, 2^16 floats": partial(total, 2**16),
}
