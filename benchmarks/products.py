"""The matrix products."""

import functools
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import native
import shapes
import torch
from blocks import BF16, compiled
from case import Case, graph_work, poisoned, random, require_close, torch_work
from shapes import Shape
from timing import LONG_ROUNDS, ROUNDS, Work, fastest

import rune_py

# Calls take turns at so much memory, which is over twice the size of Hopper's L2 cache.
ROTATED_BYTES = 160e6
# A product of more operations runs long enough to reach the card's power limit.
HEAVY = {BF16: 2e10, torch.float32: 2e9}
# In 16 bits, most products of more operations are within a few percent of their peers.
_LEVEL = 1e11


@functools.cache
def ops() -> Any:
    return rune_py.load(native.HERE / "matmuls")


class Operands:
    """Sets of `a` and `b`, each of three dimensions, and a result for each side."""

    def __init__(self, shape: Shape, dtype: torch.dtype) -> None:
        m, n, k, layout, batch, shared = shape
        elements = batch * m * (k + n) + (1 if shared else batch) * k * n
        self.count = math.ceil(ROTATED_BYTES / (elements * dtype.itemsize))
        self.a = self._sets(batch, m, k, layout[0], dtype)
        self.b = self._sets(1 if shared else batch, k, n, layout[1], dtype)
        self.b = [b.expand(batch, k, n) for b in self.b]
        self.mine, self.theirs = (
            [poisoned(batch, m, n, dtype=dtype) for _ in range(self.count)] for _ in range(2)
        )
        self.operations = 2 * batch * m * n * k
        self.is_heavy = self.operations > HEAVY[dtype]
        self.rounds = LONG_ROUNDS if dtype == BF16 and self.operations > _LEVEL else ROUNDS

    def _sets(self, batch: int, rows: int, columns: int, layout: str, dtype: Any) -> list[Any]:
        if layout == "T":
            return [random(batch, columns, rows, dtype=dtype).mT for _ in range(self.count)]
        return [random(batch, rows, columns, dtype=dtype) for _ in range(self.count)]

    def work(self, call: Callable[..., object], results: list[torch.Tensor]) -> Work:
        turns = itertools.cycle(zip(results, self.a, self.b, strict=True))
        laps = 1 if self.is_heavy else math.ceil(20 / self.count)
        return graph_work(lambda: call(*next(turns)), laps * self.count)

    def case(self, peer: str, ours: Work, theirs: Work, check: Any, **notes: object) -> Case:
        amount = self.operations / 1e12
        return Case(
            peer,
            "TFLOP/s",
            amount,
            ours,
            theirs,
            check,
            "device",
            self.is_heavy,
            notes,
            self.rounds,
        )


def with_torch(c: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
    """One matrix is given as one, so that PyTorch takes its usual way."""
    if len(a) == 1:
        c, a, b = c[0], a[0], b[0]
    torch.matmul(a, b[0] if b.ndim == 3 and b.stride(0) == 0 else b, out=c)


def peers(shape: Shape) -> dict[str, Callable[..., None]]:
    return {"torch.matmul": with_torch, "cublasGemmEx": partial(native.cublas, shape.layout)}


def tolerance(shape: Shape, dtype: torch.dtype) -> float:
    """Results reach about 6 sqrt(k). TF32 would be off by 1e-3 sqrt(k), and so would not pass."""
    return (8 * 2**-8 if dtype == BF16 else 1e-4) * math.sqrt(shape.k)


def op_for(shape: Shape, dtype: torch.dtype) -> Any:
    return ops().matmul_batch[dtype, dtype, *(letter == "T" for letter in shape.layout)]


def product(dtype: torch.dtype, kind: str, shape: Shape) -> Case:
    it = Operands(shape, dtype)
    peer, theirs = fastest({name: it.work(call, it.theirs) for name, call in peers(shape).items()})

    def check() -> None:
        for i in (0, -1):
            wanted = it.a[i].double() @ it.b[i].double()
            require_close(wanted, tolerance(shape, dtype), it.mine[i], it.theirs[i])

    m, n, k = shape[:3]
    rows = (m if shape.layout[0] == "T" else k, k if shape.layout[1] == "T" else n, n)
    is_aligned = all(length * dtype.itemsize % 16 == 0 or length == 1 for length in rows)
    group = "bf16" if dtype == BF16 else "fp32"
    ours = it.work(op_for(shape, dtype), it.mine)
    return it.case(peer, ours, theirs, check, group=group, kind=kind, is_aligned=is_aligned)


def layer(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(torch.nn.functional.linear(x, weight, bias), approximate="tanh")


def fused(shape: Shape) -> Case:
    """The op is the example as it stands."""
    it, bias, peer = Operands(shape, BF16), random(shape.n, dtype=BF16), compiled(layer)
    for b in it.b:
        b *= shape.k**-0.5

    def check() -> None:
        x, weight = it.a[0][0], it.b[0][0].T
        wanted = layer(x.double(), weight.double(), bias.double())
        require_close(wanted, 2**-4, it.mine[0][0], peer(x, weight, bias))

    ours = it.work(lambda y, x, w: ops().linear_gelu(y[0], x[0], w[0].T, bias), it.mine)
    theirs = it.work(lambda _, x, w: peer(x[0], w[0].T, bias), it.theirs)
    return it.case("torch.compile", ours, theirs, check, group="fused", kind="", is_aligned=True)


def calls(size: int) -> Case:
    """The product takes the device less time than either side's call takes the host."""
    a, b = (random(size, size, dtype=BF16) for _ in range(2))
    mine, theirs = (poisoned(size, size, dtype=BF16) for _ in range(2))
    return Case(
        "cublasGemmEx",
        "calls/ms",
        1e-3,
        native.ours("matmul", mine, a, b, size, size, size),
        native.peer("matmul", theirs, a, b, size, size, size),
        lambda: require_close(a.double() @ b.double(), size**0.5 / 32, mine, theirs),
    )


def python_calls() -> Case:
    x, weight = random(16, 256, dtype=BF16), random(256, 256, dtype=BF16)
    mine, theirs = (poisoned(16, 256, dtype=BF16) for _ in range(2))
    op, b = ops().matmul[BF16, BF16, False, True], weight.T
    return Case(
        "torch.matmul",
        "calls/ms",
        1e-3,
        torch_work(lambda: op(mine, x, b)),
        torch_work(lambda: torch.matmul(x, b, out=theirs)),
        lambda: require_close(x.double() @ b.double(), 0.5, mine, theirs),
    )


CASES: dict[str, Callable[[], Case]] = {
    **{
        f"matmul {name}, {shape}": partial(product, dtype, kind, shape)
        for name, dtype, kinds in (
            ("bf16", BF16, shapes.BF16),
            ("fp32", torch.float32, shapes.FP32),
        )
        for kind, members in kinds.items()
        for shape in members
    },
    **{f"matmul with bias and GELU, {shape}": partial(fused, shape) for shape in shapes.FUSED},
    **{f"matmul call rate, {size} cubed": partial(calls, size) for size in (64, 512)},
    "matmul call rate, an op from Python": python_calls,
}
