"""Train a small transformer in float32, in PyTorch's bfloat16, and in bfloat16 with Rune's layers.

It needs this folder's wheel. It learns to predict the bytes of Python's own `argparse` module.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import rune_layers
import torch
from torch import Tensor, nn
from torch.nn import functional

BYTES, WIDTH, HEADS, LAYERS = 256, 256, 4, 4
BATCH, LENGTH, STEPS, SEEDS = 16, 500, 200, 3
TEXT = torch.tensor(list(Path(argparse.__file__).read_bytes()), device="cuda")


class Layers(NamedTuple):
    attention: Callable[[Tensor, Tensor, Tensor], Tensor]
    norm: Callable[[Tensor, Tensor], Tensor]


PYTORCH = Layers(
    lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    lambda x, weight: functional.rms_norm(x, [WIDTH], weight, eps=1e-6),
)
RUNE = Layers(lambda q, k, v: rune_layers.attention(q, k, v, causal=True)[0], rune_layers.rms_norm)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers, self.gains = layers, nn.Parameter(torch.ones(2, WIDTH))
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.layers.norm(x, self.gains[0])).unflatten(-1, (3, HEADS, -1))
        heads = self.layers.attention(*qkv.permute(2, 0, 3, 1, 4))
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.layers.norm(x, self.gains[1]))))


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers, self.gain = layers, nn.Parameter(torch.ones(WIDTH))
        self.tokens = nn.Embedding(BYTES, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block(layers) for _ in range(LAYERS)))
        self.head = nn.Linear(WIDTH, BYTES)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.blocks(self.tokens(tokens) + self.positions)
        return self.head(self.layers.norm(hidden, self.gain))


def train(layers: Layers, seed: int, *, in_bfloat16: bool) -> Tensor:
    """Return each step's loss."""
    torch.manual_seed(seed)
    model = Transformer(layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True)
    losses = []
    for starts in torch.randint(len(TEXT) - LENGTH, (STEPS, BATCH, 1)).cuda():
        window = TEXT[starts + torch.arange(LENGTH + 1, device="cuda")]
        with torch.autocast("cuda", torch.bfloat16, enabled=in_bfloat16):
            logits = model(window[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), window[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


ours, theirs = [], []
for seed in range(SEEDS):
    exact = train(PYTORCH, seed, in_bfloat16=False)
    ours.append((train(RUNE, seed, in_bfloat16=True) - exact).abs().mean().item())
    theirs.append((train(PYTORCH, seed, in_bfloat16=True) - exact).abs().mean().item())
    print(
        f"The loss fell from {exact[0]:.3f} to {exact[-1]:.3f}. Its mean distance from float32's "
        f"is {ours[-1]:.2e} with Rune, and {theirs[-1]:.2e} with PyTorch's bfloat16."
    )
    assert exact[-1] < exact[0] / 2
assert fmean(ours) <= 1.25 * fmean(theirs)
print("PASS transformer")
