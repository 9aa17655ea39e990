"""The tile layer's examples against cuBLAS, cuDNN, FlexAttention and PyTorch's flash attention."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from case import Case, graph_work, poisoned, random, require_close
from native import HERE
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import rune_py

BF16 = torch.bfloat16
LENGTHS = (1024, 2048, 4096, 8192, 16384)
# Every length has so many tokens in its batch, and so many channels in all its heads.
TOKENS, CHANNELS = 16384, 2048
WINDOW, CAP = 512, 50.0
ROUNDS = 4
Peer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], Any]


@functools.cache
def ops(bundle: str = "tiles") -> Any:
    return rune_py.load(HERE / bundle)


def matmul(side: int) -> Case:
    a, b = random(side, side, dtype=BF16), random(side, side, dtype=BF16)
    ours, theirs = poisoned(2, side, side, dtype=BF16)
    launches = 20 if side < 8192 else 2
    return Case(
        "cuBLAS",
        "TFLOP/s",
        2 * side**3 / 1e12,
        graph_work(lambda: ops().tiled_matmul(ours, a, b), launches),
        graph_work(lambda: torch.matmul(a, b, out=theirs), launches),
        lambda: require_close(a[-64:].double() @ b.double(), side**0.5 / 32, ours[-64:]),
        clock="device",
        is_power_bound=True,
        rounds=2 * ROUNDS,
    )


def attention_case(
    op: Callable[..., object], peer_name: str, peer: Peer, length: int, size: int, keys: float
) -> Case:
    """`keys` is how many a query sees on average."""
    shape = (3, TOKENS // length, length, CHANNELS // size, size)
    q, k, v = random(*shape, dtype=BF16).transpose(2, 3)
    output, log_sums = torch.full_like(q, torch.nan), poisoned(*q.shape[:-1])
    return Case(
        peer_name,
        "TFLOP/s",
        4 * TOKENS * CHANNELS * keys / 1e12,
        graph_work(lambda: op(output, log_sums, q, k, v), launches=4),
        graph_work(lambda: peer(q, k, v), launches=4),
        lambda: require_close(peer(q, k, v).double(), 2**-5, output),
        clock="device",
        is_power_bound=True,
        rounds=ROUNDS,
    )


def attend(backend: SDPBackend, *qkv: torch.Tensor, causal: bool = False) -> Any:
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(*qkv, is_causal=causal, enable_gqa=True)


def attention(is_sm80: bool, size: int, causal: bool, length: int) -> Case:
    backend = SDPBackend.FLASH_ATTENTION if is_sm80 else SDPBackend.CUDNN_ATTENTION
    peer = partial(attend, backend, causal=causal)
    op = partial((ops("tiles_sm80") if is_sm80 else ops()).attention, causal=causal)
    name = "PyTorch's flash" if is_sm80 else "cuDNN"
    return attention_case(op, name, peer, length, size, length / 2 if causal else length)


def flex(length: int, mask: Callable[..., Any], score: Callable[..., Any] | None = None) -> Peer:
    """Its block mask is made once, outside the timing."""
    torch.compiler.reset()
    blocks = flex_attention.create_block_mask(mask, None, None, length, length)
    compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
    return partial(compiled, score_mod=score, block_mask=blocks)


def window(length: int) -> Case:
    peer = flex(length, lambda b, h, q, k: (k <= q) & (k > q - WINDOW))
    keys = WINDOW - WINDOW**2 / 2 / length
    op = partial(ops().sliding_window, window=WINDOW)
    return attention_case(op, "FlexAttention", peer, length, 128, keys)


def soft_cap(length: int) -> Case:
    peer = flex(length, lambda b, h, q, k: k <= q, lambda x, *_: CAP * torch.tanh(x / CAP))
    op = partial(ops().soft_cap, cap=CAP, causal=True)
    return attention_case(op, "FlexAttention", peer, length, 128, length / 2)


KINDS: dict[str, Callable[[int], Case]] = {
    "tiled matmul": matmul,
    **{
        f"{'sm_80 ' * is_sm80}attention, heads of {size}{', causal' * causal}": partial(
            attention, is_sm80, size, causal
        )
        for is_sm80 in (False, True)
        for size in (64, 128)
        for causal in (False, True)
    },
    "sliding window": window,
    "soft cap": soft_cap,
}
CASES = {f"{kind}: {n}": partial(make, n) for kind, make in KINDS.items() for n in LENGTHS}
