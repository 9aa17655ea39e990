"""FP8 and gated products, by the ops of `rune_py.kernels`, on operands that rotate out of L2."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import shapes
import torch
from blocks import BF16, compiled
from case import Case, graph_work, poisoned, random
from products import HEAVY, ROTATED_BYTES, ops
from shapes import Shape
from timing import Work, fastest

FP8 = torch.float8_e4m3fn
_ROUNDS = 4


def _rotating(call: Callable[..., object], sets: list[Any], is_heavy: bool) -> Work:
    turns = itertools.cycle(sets)
    laps = 1 if is_heavy else math.ceil(20 / len(sets))
    return graph_work(lambda: call(*next(turns)), laps * len(sets))


def _require_as_close(wanted: torch.Tensor, ours: torch.Tensor, theirs: torch.Tensor) -> None:
    mine, peers = ((result.double() - wanted).norm().item() for result in (ours, theirs))
    if not mine <= 1.1 * peers < 0.02 * wanted.norm():
        raise AssertionError(f"a result is off by {mine}, and its peer's by {peers}")


def scaled(shape: Shape, *, by_rows: bool) -> Case:
    m, n, k = shape[:3]
    count = math.ceil(ROTATED_BYTES / ((m + n) * k + 2 * m * n))
    sets = [
        (poisoned(m, n, dtype=BF16), random(m, k).to(FP8), random(n, k).to(FP8).T)
        for _ in range(count)
    ]
    scales = (random(m, 1), random(1, n)) if by_rows else (random(), random())
    op, is_heavy = ops().scaled[BF16, FP8, FP8], m * n * k > HEAVY[BF16]

    def ours(c: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
        op(c, a, b, *scales)

    def theirs(c: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
        torch._scaled_mm(a, b, *scales, out_dtype=BF16, out=c)

    def check() -> None:
        (c, a, b), other = sets[0], poisoned(m, n, dtype=BF16)
        ours(c.fill_(math.nan), a, b)
        theirs(other, a, b)
        _require_as_close((a.double() * scales[0]) @ (b.double() * scales[1]), c, other)

    works = [_rotating(call, sets, is_heavy) for call in (ours, theirs)]
    notes: dict[str, object] = {"group": "fp8 rows" if by_rows else "fp8", "is_aligned": True}
    amount = 2 * m * n * k / 1e12
    return Case(
        "torch._scaled_mm",
        "TFLOP/s",
        amount,
        works[0],
        works[1],
        check,
        "device",
        is_heavy,
        notes,
        _ROUNDS,
    )


def _one_product(x: torch.Tensor, weights: torch.Tensor) -> tuple[torch.Tensor, ...]:
    gate, up = (x @ weights.T).chunk(2, -1)
    return torch.nn.functional.silu(gate) * up, gate, up


def _two_products(x: torch.Tensor, weights: torch.Tensor) -> tuple[torch.Tensor, ...]:
    gate, up = (x @ weight.T for weight in weights.chunk(2))
    return torch.nn.functional.silu(gate) * up, gate, up


def gated(shape: Shape, *, saves: bool) -> Case:
    """The peer writes both products in any case, so one compiled function serves both cases."""
    m, n, k = shape[:3]
    count = math.ceil(ROTATED_BYTES / (2 * (2 * n * k + m * k + m * n)))
    sets = [
        (
            poisoned(3, m, n, dtype=BF16),
            random(m, k, dtype=BF16),
            random(2 * n, k, dtype=BF16) / k**0.5,
        )
        for _ in range(count)
    ]
    op = (ops().gated_with_products if saves else ops().gated)[BF16, False, True]
    is_heavy = 4 * m * n * k > HEAVY[BF16]

    def ours(results: torch.Tensor, x: torch.Tensor, weights: torch.Tensor) -> None:
        op(*results[: 3 if saves else 1], x, *weights.T.chunk(2, 1))

    def check() -> None:
        results, x, weights = sets[0]
        sides = _one_product(x.double(), weights.double()), results, _one_product(x, weights)
        for arrays in itertools.islice(zip(*sides, strict=True), 3 if saves else 1):
            _require_as_close(*arrays)

    peers = {}
    for function in _one_product, _two_products:
        peer = compiled(function)
        peers[function.__name__] = _rotating(lambda _, x, w, f=peer: f(x, w), sets, is_heavy)
    notes: dict[str, object] = {"group": "gated, saving" if saves else "gated", "is_aligned": True}
    work, amount = _rotating(ours, sets, is_heavy), 4 * m * n * k / 1e12
    return Case(
        "torch.compile",
        "TFLOP/s",
        amount,
        work,
        fastest(peers)[1],
        check,
        "device",
        is_heavy,
        notes,
        _ROUNDS,
    )


CASES: dict[str, Callable[[], Case]] = {
    **{
        f"scaled_matmul by {'rows' if by_rows else 'tensor'}, {shape}": partial(
            scaled, shape, by_rows=by_rows
        )
        for by_rows in (False, True)
        for shape in shapes.FP8
    },
    **{
        f"gated_matmul{' that saves' * saves}, {shape}": partial(gated, shape, saves=saves)
        for saves in (False, True)
        for shape in shapes.GATED
    },
}
