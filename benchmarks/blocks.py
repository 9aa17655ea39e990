"""The cases that the device's clock times: the examples as they are, and the building blocks."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from case import Case, graph_work, poisoned, random, require_close
from native import HERE, cub

import rune_py

BF16 = torch.bfloat16
# Each array is then five times the size of Hopper's L2 cache.
ELEMENTS = 2**27


@functools.cache
def ops() -> Any:
    return rune_py.load(HERE / "ops")


def on_device(
    peer_name: str,
    unit: str,
    amount: float,
    ours: Callable[[], object],
    peer: Callable[[], object],
    check: Callable[[], None],
) -> Case:
    return Case(peer_name, unit, amount, graph_work(ours), graph_work(peer), check, "device")


def compiled(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    torch.compiler.reset()
    result: Callable[..., torch.Tensor] = torch.compile(function, fullgraph=True, dynamic=False)
    return result


def require_rounded(reference: torch.Tensor, *results: torch.Tensor) -> None:
    """bfloat16 has 8 bits. The second term allows for cancellation."""
    allowed = 2**-8 * reference.abs() + 2**-14 * reference.abs().mean()
    for result in results:
        require_close(torch.zeros_like(reference), 1, (result - reference) / allowed)


def gated(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(gate) * up


def normalized(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x if x.dtype == torch.float64 else x.float()
    return (wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)


def swiglu(length: int) -> Case:
    gate, up = random(length, dtype=BF16), random(length, dtype=BF16)
    mine, peer = poisoned(length, dtype=BF16), compiled(gated)
    return on_device(
        "torch.compile",
        "GB/s",
        3 * gate.nbytes / 1e9,
        lambda: ops().swiglu(mine, gate, up),
        lambda: peer(gate, up),
        lambda: require_rounded(gated(gate.double(), up.double()), mine, peer(gate, up)),
    )


def rows(columns: int, *, is_softmax: bool) -> Case:
    """The copy is of a power of two, at which it is fastest. The matrix is no larger."""
    whole, copy = random(ELEMENTS, dtype=BF16), poisoned(ELEMENTS, dtype=BF16)
    x = whole[: ELEMENTS // columns * columns].view(-1, columns)
    y, weight = poisoned(*x.shape, dtype=BF16), random(columns, dtype=BF16)

    def check() -> None:
        wide = x.double()
        require_rounded(wide.softmax(-1) if is_softmax else normalized(wide, weight.double()), y)
        require_close(whole.double(), 0, copy)

    return on_device(
        "device copy",
        "GB/s",
        2 * x.nbytes / 1e9,
        lambda: ops().softmax(y, x) if is_softmax else ops().rms_norm(y, x, weight),
        lambda: copy.copy_(whole),
        check,
    )


def rms_norm_with_gradients(height: int, columns: int) -> Case:
    x, grad_y = (random(height, columns, dtype=BF16) for _ in range(2))
    y, grad_x = (poisoned(height, columns, dtype=BF16) for _ in range(2))
    weight, grad_weight = random(columns, dtype=BF16), poisoned(columns, dtype=BF16)
    peer = compiled(normalized)

    def ours() -> None:
        ops().rms_norm(y, x, weight)
        ops().rms_norm_backward(grad_x, grad_weight, grad_y, x, weight)

    def both(norm: Callable[..., torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
        inputs = [array.detach().to(dtype).requires_grad_() for array in (x, weight)]
        result = norm(*inputs)
        return [result.detach(), *torch.autograd.grad(result, inputs, grad_y.to(dtype))]

    def check() -> None:
        wanted = both(normalized, torch.float64)
        for results in zip(wanted, (y, grad_x, grad_weight), both(peer, BF16), strict=True):
            require_rounded(*results)

    amount = 5 * x.nbytes / 1e9
    return on_device("torch.compile", "GB/s", amount, ours, lambda: both(peer, BF16), check)


def total(length: int) -> Case:
    values, mine, theirs = random(length), poisoned(1), poisoned(1)
    return on_device(
        "CUB",
        "GB/s",
        values.nbytes / 1e9,
        lambda: ops().sum(mine, values),
        cub("sum", theirs, values, length),
        lambda: require_close(values.double().sum(), 1e-5 * length**0.5, mine, theirs),
    )


def integers(name: str, length: int) -> Case:
    """Every bit of the keys is random, and `select` keeps the even ones."""
    wide = [
        torch.randint(2**32, (length,), device="cuda") for _ in range(1 + (name == "sort_pairs"))
    ]
    inputs = [array.to(torch.uint32) for array in wide]
    mine, theirs = ([torch.zeros_like(array) for array in inputs] for _ in range(2))
    if name == "select":
        for outputs in (mine, theirs):
            outputs.insert(0, torch.full((1,), -1, device="cuda"))

    def wanted() -> list[torch.Tensor]:
        if name == "scan":
            return [wide[0].cumsum(0) % 2**32]
        if name == "select":
            is_even = wide[0] % 2 == 0
            return [is_even.sum()[None], wide[0][is_even]]
        order = wide[0].argsort(stable=True)
        return [array[order] for array in wide]

    def check() -> None:
        for want, *results in zip(wanted(), mine, theirs, strict=True):
            require_close(want.double(), 0, *(result[: len(want)] for result in results))

    return on_device(
        "CUB",
        "G items/s",
        length / 1e9,
        lambda: getattr(ops(), name)(*mine, *inputs),
        cub(name, *theirs, *inputs, length),
        check,
    )


_ROWS = (256, 1024, 4096, 32768, 131072, 257, 1001, 4097, 50257, 131071)
_SOFTMAX_ROWS = (8, 9, 17, 24, 33, 64, 100, 197, 151936, 200001, 262208, 300000)
_MATRICES = ((65536, 1024), (16384, 4096), (2048, 4096), (8192, 5120), (4096, 16384))
_INTEGERS = {"scan": "scan", "select": "select", "sort keys": "sort", "sort pairs": "sort_pairs"}

CASES: dict[str, Callable[[], Case]] = {
    **{f"SwiGLU bf16, 2^{power}": partial(swiglu, 2**power) for power in (22, 27)},
    **{
        f"{name} bf16, rows of {columns}": partial(rows, columns, is_softmax=name == "softmax")
        for name in ("softmax", "RMSNorm")
        for columns in _ROWS + (_SOFTMAX_ROWS if name == "softmax" else ())
    },
    **{
        f"RMSNorm and gradients, {height} by {columns}": partial(
            rms_norm_with_gradients, height, columns
        )
        for height, columns in _MATRICES
    },
    **{
        f"{title}, 2^{power} uint32": partial(integers, name, 2**power)
        for title, name in _INTEGERS.items()
        for power in (12, 20, 24, 27)
    },
    **{f"sum, 2^{power} floats": partial(total, 2**power) for power in range(12, 29)},
}
