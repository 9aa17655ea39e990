"""Thousands of random matrix products, each timed briefly: what the chosen shapes may hide."""

import math
import random
from collections.abc import Callable, Iterable
from typing import Any

import products
import shapes
import torch
from case import Memory, require_close
from shapes import Shape

SEED = 0
# A product that takes longer is drawn again. So is one with more memory.
_MAX_SECONDS, _MAX_BYTES = 4e-4, 600e6
# Rough operations and bytes a second, which only set how many calls a graph holds.
_OPERATIONS, _BYTES = {torch.bfloat16: 600e12, torch.float32: 45e12}, 3e12
_GRAPH_SECONDS, _MIN_CALLS, _MAX_CALLS = 3e-4, 3, 24
_REPLAYS = 3
Call = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Stopwatch:
    def __init__(self) -> None:
        self.other_data = torch.randn(30_000_000, device="cuda")
        self.counters = torch.zeros(2**16, device="cuda")
        # PyTorch frees a pool with its last graph, so the latest graph is kept.
        self.pool, self.graph = torch.cuda.graph_pool_handle(), None

    def seconds(self, function: Callable[..., object], calls: list[Call], is_apart: bool) -> float:
        """Return a call's time in the best replay. Each replay starts with a cold L2 cache.

        A call that `is_apart` is followed by a small kernel of PyTorch's, whose time counts too.
        No product can then start while the one before it drains.
        """
        function(*calls[0])
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self.pool)
        for call in calls:
            function(*call)
            if is_apart:
                self.counters.add_(1)
        graph.capture_end()
        self.graph = graph
        events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(_REPLAYS)]
        for start, end in events:
            self.other_data.max()
            start.record()
            graph.replay()
            end.record()
        torch.cuda.synchronize()
        return float(min(start.elapsed_time(end) for start, end in events)) / 1e3 / len(calls)


def measure(count: int) -> list[dict[str, Any]]:
    """Draw `count` bfloat16 products of each kind, and a third as many in float32."""
    draws = random.Random(SEED)
    with torch.cuda.stream(torch.cuda.Stream()):
        groups = [(f"bfloat16, {kind}", torch.bfloat16, [kind] * count) for kind in shapes.KINDS]
        groups.append(("float32, all kinds", torch.float32, [*shapes.KINDS] * math.ceil(count / 3)))
        stopwatch, results = Stopwatch(), []
        for name, dtype, kinds in groups:
            operands, outputs = (Memory(dtype, int(_MIN_CALLS * _MAX_BYTES * 1.1)) for _ in "ab")
            drawn = [_draw(draws, kind, dtype) for kind in kinds]
            pairs = [_ratios(shape, dtype, operands, outputs, stopwatch) for shape in drawn]
            ratios, apart = zip(*pairs, strict=True)
            worst = drawn[ratios.index(min(ratios))]
            print(f"{name:<24} worst ratio {min(ratios):.3f}, at {worst}", flush=True)
            figures = {"ratios": _text(ratios), "ratios_apart": _text(apart)}
            results.append({"name": name, "worst_shape": str(worst), **figures})
    return results


def _text(ratios: Iterable[float]) -> str:
    return " ".join(f"{ratio:.3f}" for ratio in ratios)


def _bytes(shape: Shape, dtype: torch.dtype) -> int:
    m, n, k = shape[:3]
    return int(shape.batch * (m * n + n * k + m * k) * dtype.itemsize)


def _rough_seconds(shape: Shape, dtype: torch.dtype) -> float:
    operations = 2 * shape.batch * shape.m * shape.n * shape.k
    return max(operations / _OPERATIONS[dtype], _bytes(shape, dtype) / _BYTES)


def _draw(draws: random.Random, kind: str, dtype: torch.dtype) -> Shape:
    while True:
        shape = shapes.draw(draws, kind)
        if _rough_seconds(shape, dtype) < _MAX_SECONDS and _bytes(shape, dtype) < _MAX_BYTES:
            return shape


def _ratios(
    shape: Shape, dtype: torch.dtype, operands: Memory, outputs: Memory, stopwatch: Stopwatch
) -> list[float]:
    """Return the ratio of products that run back to back, and that of products that run apart."""
    m, n, k, layout, batch, _ = shape
    count = min(max(int(_GRAPH_SECONDS / _rough_seconds(shape, dtype)), _MIN_CALLS), _MAX_CALLS)
    calls = [
        (
            outputs.take(batch, m, n),
            operands.take(batch, m, k, layout[0]),
            operands.take(batch, k, n, layout[1]),
        )
        for _ in range(count)
    ]
    (c, a, b), peers, ratios = calls[-1], products.peers(shape).values(), []
    wanted = a.double() @ b.double()
    for is_apart in (False, True):
        theirs = min(stopwatch.seconds(peer, calls, is_apart) for peer in peers)
        c.fill_(math.nan)
        ratios.append(theirs / stopwatch.seconds(products.op_for(shape, dtype), calls, is_apart))
        require_close(wanted, products.tolerance(shape, dtype), c)
    return ratios
