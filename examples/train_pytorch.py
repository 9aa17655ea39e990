"""Train a small model under torch.compile with a Mojo op, and again with PyTorch's own."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

import rune_py

ops = rune_py.load(Path(__file__).with_name("rms_norm.mojo"))
rms_norm = rune_py.torch.operator(
    "example::rms_norm", ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward
)

WIDTH, LAYERS, STEPS = 200, 3, 50
Norm = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def train(norm: Norm) -> list[float]:
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)).cuda()
    weights = torch.nn.ParameterList(torch.ones(WIDTH) for _ in range(LAYERS)).cuda()
    teacher = torch.randn(WIDTH, WIDTH, device="cuda") / WIDTH**0.5
    optimizer = torch.optim.Adam([*layers.parameters(), *weights], lr=3e-3)

    def loss_of(x: torch.Tensor) -> torch.Tensor:
        hidden = x
        for layer, weight in zip(layers, weights, strict=True):
            hidden = hidden + functional.gelu(layer(norm(hidden, weight)))
        return functional.mse_loss(hidden, x + functional.relu(x @ teacher))

    compiled = torch.compile(loss_of, fullgraph=True, dynamic=True)
    losses = []
    for step in range(STEPS):
        loss = compiled(torch.randn(512 + step, WIDTH, device="cuda"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


ours = train(rms_norm)
theirs = train(lambda x, weight: functional.rms_norm(x, (WIDTH,), weight, eps=1e-6))
print(f"The loss fell from {ours[0]:.5f} to {ours[-1]:.5f}, and with PyTorch's to {theirs[-1]:.5f}")
torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
assert ours[-1] < ours[0] / 2
print("PASS train-pytorch")
