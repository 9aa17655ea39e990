"""The example solvers as Mojo code alone, against CuPy, on the host's clock."""

from collections.abc import Callable
from functools import partial

import cupy
import torch
from case import Case, poisoned, random, require_close, torch_work
from native import ours

_ITERATIONS = 200
_LAPLACIAN = """
int k = i % n, j = i / n % n, l = i / (n * n);
q = 6 * p[i] - (k ? p[i - 1] : 0) - (k < n - 1 ? p[i + 1] : 0) - (j ? p[i - n] : 0)
    - (j < n - 1 ? p[i + n] : 0) - (l ? p[i - n * n] : 0) - (l < n - 1 ? p[i + n * n] : 0);
"""


def conjugate_gradients(n: int) -> Case:
    """Each side also starts the solver, and tests its residual every ten iterations."""
    b = random(n**3, dtype=torch.float64)
    mine, theirs = (poisoned(n**3, dtype=torch.float64) for _ in range(2))
    laplacian = cupy.ElementwiseKernel("raw float64 p, int32 n", "float64 q", _LAPLACIAN)
    axpy = cupy.ElementwiseKernel("float64 a, float64 x, float64 y", "float64 z", "z = a * x + y")

    def solve() -> None:
        x, r = cupy.from_dlpack(theirs), cupy.from_dlpack(b).copy()
        x.fill(0)
        p, q, norm = r.copy(), cupy.empty_like(r), r @ r
        for iteration in range(_ITERATIONS):
            if iteration % 10 == 0 and not float(norm):
                break
            laplacian(p, n, q)
            alpha = norm / (p @ q)
            axpy(alpha, p, x, x)
            axpy(-alpha, q, r, r)
            old, norm = norm, r @ r
            axpy(norm / old, p, r, p)

    return Case(
        "CuPy",
        "iterations/s",
        _ITERATIONS,
        ours("solve", mine, b, n, _ITERATIONS),
        torch_work(solve),
        lambda: require_close(theirs, 1e-6 * theirs.abs().max().item(), mine),
        rounds=3,
    )


def particles(cells: int) -> Case:
    masses, totals = random(2**24, dtype=torch.float64), poisoned(cells, dtype=torch.float64)
    ids = torch.randint(cells, masses.shape, device="cuda", dtype=torch.int32)
    count = partial(cupy.bincount, cupy.from_dlpack(ids), cupy.from_dlpack(masses), cells)
    return Case(
        "CuPy bincount",
        "G items/s",
        len(masses) / 1e9,
        ours("deposit", totals, masses, ids, cells, len(masses)),
        torch_work(count),
        lambda: require_close(torch.from_dlpack(count()), 1e-9, totals),
    )


CASES: dict[str, Callable[[], Case]] = {
    **{f"conjugate gradients, {n} cubed": partial(conjugate_gradients, n) for n in (32, 256)},
    **{f"particles into cells, 2^24 into {n}^3": partial(particles, n**3) for n in (32, 128)},
}
