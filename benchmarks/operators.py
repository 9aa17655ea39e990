"""The host's time for a call in PyTorch code, where the device takes less."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch
from case import Case, random, require_close, torch_work
from native import HERE
from torch.nn import functional

import rune_py
from rune_py.kernels import matmul, products

BF16 = torch.bfloat16


def rms_norm(records_gradient: bool) -> Case:
    ops = rune_py.load(HERE / "ops")
    operator = rune_py.torch.operator(
        "benchmarks::norm", ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward
    )
    x, weight = random(16, 256, dtype=BF16), random(256, dtype=BF16)
    wanted = functional.rms_norm(x.double(), [256], weight.double(), 1e-6)
    weight.requires_grad_(records_gradient)
    return Case(
        "F.rms_norm",
        "calls/ms",
        1e-3,
        torch_work(lambda: operator(x, weight, 1e-6)),
        torch_work(lambda: functional.rms_norm(x, [256], weight, 1e-6)),
        lambda: require_close(wanted, 2**-4, operator(x, weight, 1e-6).detach()),
    )


def kernels_matmul() -> Case:
    x, weight = random(16, 256, dtype=BF16), random(256, 256, dtype=BF16).T
    # This machine may have no compiler, so the first call finds its op in a bundle.
    with patch.object(products, "ops_in", lambda _: rune_py.load(HERE / "matmuls")):
        matmul(x, weight)
    return Case(
        "torch.matmul",
        "calls/ms",
        1e-3,
        torch_work(lambda: matmul(x, weight)),
        torch_work(lambda: torch.matmul(x, weight)),
        lambda: require_close(x.double() @ weight.double(), 0.5, matmul(x, weight)),
    )


CASES: dict[str, Callable[[], Case]] = {
    "RMSNorm operator call rate": partial(rms_norm, False),
    "RMSNorm operator call rate, recording a gradient": partial(rms_norm, True),
    "kernels.matmul call rate": kernels_matmul,
}
