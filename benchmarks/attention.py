"""Attention's gradient and decoding against cuDNN, and linear attention against Triton."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from case import Case, graph_work, poisoned, random
from tiles import BF16, CHANNELS, LENGTHS, ROUNDS, TOKENS, attend, ops
from timing import fastest
from torch.nn.attention import SDPBackend

HEADS, KEY_HEADS, SIZE, PAGE = 32, 8, 128, 16
# Decoding goes through so many bytes of caches in turn, or the L2 cache would hold them.
ROTATED_BYTES = 2**28
Tensors = Sequence[torch.Tensor]


def require_accurate(ours: Tensors, theirs: Tensors, exact: Tensors) -> None:
    for mine, peer, wanted in zip(ours, theirs, exact, strict=True):
        error, limit = ((x - wanted).abs().max().item() for x in (mine, peer))
        if not error <= 2 * limit:
            raise AssertionError(f"a result is off by {error}, and the peer's by {limit}")


def backward(size: int, causal: bool, length: int, group: int = 1, is_sm80: bool = False) -> Case:
    batch, heads = TOKENS // length, CHANNELS // size
    q, grad = random(2, batch, length, heads, size, dtype=BF16).transpose(2, 3)
    inputs = q, *random(2, batch, length, heads // group, size, dtype=BF16).transpose(2, 3)
    output, log_sums = torch.empty_like(q), poisoned(*q.shape[:-1])
    own = ops("tiles_sm80") if is_sm80 else ops()
    own.attention(output, log_sums, *inputs, causal)
    ours = [torch.full_like(x, math.nan) for x in inputs]
    given = grad, torch.zeros_like(log_sums), output, log_sums
    backend = SDPBackend.FLASH_ATTENTION if is_sm80 else SDPBackend.CUDNN_ATTENTION
    leaves = [x.detach().requires_grad_() for x in inputs]
    # Autograd works on the forward pass's stream, which must be the one that the graph captures.
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        result = attend(backend, *leaves, causal=causal)
    peer = partial(torch.autograd.grad, result, leaves, grad, retain_graph=True)

    def last_group(qkv: Tensors) -> Tensors:
        return [x[-1:, -count:] for x, count in zip(qkv, (group, 1, 1), strict=True)]

    def check() -> None:
        wide = [x.double().requires_grad_() for x in last_group(inputs)]
        attend(SDPBackend.MATH, *wide, causal=causal).backward(grad[-1:, -group:].double())
        require_accurate(last_group(ours), last_group(peer()), [x.grad for x in wide])

    return Case(
        "PyTorch's flash" if is_sm80 else "cuDNN",
        "TFLOP/s",
        10 * TOKENS * CHANNELS * (length / 2 if causal else length) / 1e12,
        graph_work(lambda: own.attention_backward(*ours, *given, *inputs, causal), launches=2),
        graph_work(peer, launches=2, stream=stream),
        check,
        clock="device",
        is_power_bound=True,
        rounds=ROUNDS,
    )


def decoding(batch: int, length: int) -> Case:
    cache_bytes = 4 * batch * KEY_HEADS * length * SIZE
    copies = max(1, ROTATED_BYTES // cache_bytes)
    q, output = random(batch, HEADS, SIZE, dtype=BF16), poisoned(batch, HEADS, SIZE, dtype=BF16)
    dense = random(copies, 2, batch, KEY_HEADS, length, SIZE, dtype=BF16)
    order = torch.randperm(batch * length // PAGE, device="cuda")
    pages = dense.unflatten(4, (-1, PAGE)).transpose(3, 4).flatten(2, 3)[:, :, order]
    table = order.argsort().int().view(batch, -1)
    lengths = torch.full((batch,), length, dtype=torch.int32, device="cuda")

    def ours() -> None:
        for k, v in pages:
            ops().paged_attention(output, q, k, v, table, lengths)

    def peer() -> Tensors:
        return [attend(SDPBackend.CUDNN_ATTENTION, q[:, :, None], k, v) for k, v in dense]

    def check() -> None:
        wide = (x[-1:].double() for x in (q[:, :, None], *dense[-1]))
        require_accurate([output[-1, :, None]], [peer()[-1][-1]], attend(SDPBackend.MATH, *wide))

    work = graph_work(ours, launches=4), graph_work(peer, launches=4)
    return Case("cuDNN", "GB/s", copies * cache_bytes / 1e9, *work, check, clock="device")


def linear(size: int, length: int) -> Case:
    from fla.ops import linear_attn

    batch, heads = TOKENS // length, CHANNELS // size
    qkv = random(3, batch, length, heads, size, dtype=BF16)
    inputs = qkv.transpose(2, 3)
    output, state = torch.full_like(inputs[0], math.nan), poisoned(batch, heads, size, size)
    peers = {
        name: partial(getattr(linear_attn, name), *qkv, output_final_state=True, normalize=False)
        for name in ("chunk_linear_attn", "fused_chunk_linear_attn")
    }
    name, work = fastest({name: graph_work(peer, launches=4) for name, peer in peers.items()})

    def check() -> None:
        q, k, v = inputs[:, -1, -1].double()
        exact = (q @ k.T).tril_() @ v * size**-0.5
        require_accurate([output[-1, -1]], [peers[name]()[0][-1, :, -1]], [exact])
        torch.testing.assert_close(state[-1, -1].double(), k.T @ v, rtol=1e-4, atol=0.05)

    ours = graph_work(lambda: ops().linear_attention(output, state, *inputs), launches=4)
    amount = 4 * output.nbytes / 1e9
    return Case(
        "flash-linear-attention",
        "GB/s",
        amount,
        ours,
        work,
        check,
        "device",
        notes={"fastest": name},
    )


KINDS: dict[str, Callable[[int], Case]] = {
    **{
        f"attention's gradient, heads of {size}{', causal' * causal}": partial(
            backward, size, causal
        )
        for size in (64, 128)
        for causal in (False, True)
    },
    "attention's gradient, grouped heads": partial(backward, 128, True, group=4),
    "sm_80 attention's gradient": partial(backward, 128, True, is_sm80=True),
    **{f"decoding, batch of {batch}": partial(decoding, batch) for batch in (1, 8, 32)},
    **{f"linear attention, heads of {size}": partial(linear, size) for size in (64, 128)},
}
CASES = {f"{kind}: {n}": partial(make, n) for kind, make in KINDS.items() for n in LENGTHS}
