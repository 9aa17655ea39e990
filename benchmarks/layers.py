"""The example layers with their gradients, each against the fastest of its peers."""

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from blocks import BF16, ELEMENTS, compiled, on_device, ops, require_rounded
from case import Case, graph_work, poisoned, profiled_work, random, require_close
from timing import Work, fastest
from torch.nn import functional

import rune_py

Layer = Callable[..., Any]
Step = Callable[[], list[torch.Tensor]]
Tensors = Sequence[torch.Tensor]
# GPT-2's parameters: the embeddings, twelve blocks, and the last norm.
_BLOCK = [(2304, 768), (2304,), (768, 768), (3072, 768), (3072,), (768, 3072), *[(768,)] * 6]
_GPT2 = [(50257, 768), (1024, 768), *_BLOCK * 12, (768,), (768,)]


@functools.cache
def operator(name: str) -> Layer:
    def statistics(x: torch.Tensor) -> tuple[Any, ...]:
        return ((x.shape[:-1], "float32"),) * 2

    rules: dict[str, Layer] = {
        "rope": lambda q, k: (q, k),
        "cross_entropy": lambda logits: statistics(logits),
        "layer_norm": lambda x: (x, *statistics(x)),
        "dropout_add": lambda x: x,
        "embedding": lambda table, ids: ((*ids.shape, table.shape[1]), table.dtype),
    }
    forward, backward = getattr(ops(), name), getattr(ops(), f"{name}_backward")
    made: Layer = rune_py.torch.operator(
        f"benchmarks::{name}", forward, outputs=rules[name], backward=backward
    )
    return made


def liger() -> Any:
    from liger_kernel.transformers import functional

    return functional


def with_gradients(layer: Layer, inputs: Tensors, grads: Tensors) -> list[torch.Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    results = layer(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    return [*(r.detach() for r in results), *torch.autograd.grad(results, leaves, grads)]


def against_peers(
    ours: Step,
    plain: Layer,
    inputs: Tensors,
    grads: Tensors,
    amount: float,
    *,
    by_liger: Layer | None = None,
    liger_work: Callable[[Callable[[], object]], Work] = graph_work,
    check: Callable[[list[torch.Tensor]], None] | None = None,
) -> Case:
    """`ours` returns the results and the gradients. `plain` is the layer in PyTorch, and in
    Float64 the reference. `amount` is in bytes.
    """
    peers = {
        name: graph_work(partial(with_gradients, layer, inputs, grads), launches=4)
        for name, layer in {"eager": plain, "torch.compile": compiled(plain)}.items()
    }
    if by_liger:
        # Liger overwrites its arguments.
        copies = ([tensor.clone() for tensor in some] for some in (inputs, grads))
        peers["Liger"] = liger_work(partial(with_gradients, by_liger, *copies))
    name, peer = fastest(peers)

    def check_against_float64(results: list[torch.Tensor]) -> None:
        wide = ([tensor.double() for tensor in some] for some in (inputs, grads))
        for wanted, result in zip(with_gradients(plain, *wide), results, strict=True):
            require_rounded(wanted, result)

    return Case(
        "the fastest peer",
        "GB/s",
        amount / 1e9,
        graph_work(ours, launches=4),
        peer,
        lambda: (check or check_against_float64)(ours()),
        "device",
        notes={"fastest": name},
    )


def rope(batch: int, heads: int, tokens: int, width: int) -> Case:
    """The queries, a quarter as many keys, and their gradients are all transposed views."""
    q, k, grad_q, grad_k = (
        random(batch, tokens, count, width, dtype=BF16).transpose(1, 2)
        for count in (heads, heads // 4) * 2
    )
    angles = random(tokens, width // 2)
    cos, sin = angles.cos().to(BF16), angles.sin().to(BF16)
    whole = [half.repeat(1, 1, 2) for half in (cos, sin)]

    def rotated(x: torch.Tensor) -> torch.Tensor:
        a, b = x.chunk(2, -1)
        return x * whole[0] + torch.cat([-b, a], -1) * whole[1]

    return against_peers(
        partial(
            with_gradients, partial(operator("rope"), cos=cos, sin=sin), (q, k), (grad_q, grad_k)
        ),
        lambda q, k: (rotated(q), rotated(k)),
        (q, k),
        (grad_q, grad_k),
        4 * (q.nbytes + k.nbytes),
        by_liger=lambda q, k: liger().liger_rope(q, k, *whole),
    )


def _labels(rows: int, classes: int) -> torch.Tensor:
    labels = torch.randint(classes, (rows,), device="cuda")
    return labels.masked_fill(torch.rand(rows, device="cuda") < 0.1, -100)


def _loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    wide = logits if logits.dtype == torch.float64 else logits.float()
    return functional.cross_entropy(wide, labels, reduction="sum")


def _against_peer_losses(ours: Step, logits: torch.Tensor, labels: torch.Tensor) -> Case:
    """Liger synchronizes, so no graph can hold it."""
    return against_peers(
        ours,
        lambda x: _loss(x, labels),
        [logits],
        [torch.ones((), device="cuda")],
        3 * logits.nbytes,
        by_liger=lambda x: liger().liger_cross_entropy(x, labels, reduction="sum"),
        liger_work=profiled_work,
    )


def cross_entropy(rows: int, classes: int) -> Case:
    """A tenth of the labels are ignored."""
    logits, labels = random(rows, classes, dtype=BF16), _labels(rows, classes)
    one = torch.ones((), device="cuda")
    return _against_peer_losses(
        lambda: with_gradients(
            lambda x: operator("cross_entropy")(x, labels)[0].sum(), [logits], [one]
        ),
        logits,
        labels,
    )


def one_pass_cross_entropy(rows: int, classes: int) -> Case:
    """The same work and peers, by the op that computes the gradient beside the losses."""
    logits, labels = random(rows, classes, dtype=BF16), _labels(rows, classes)

    def both() -> list[torch.Tensor]:
        losses, grad = torch.empty(rows, device="cuda"), torch.empty_like(logits)
        ops().cross_entropy_with_gradient(losses, grad, logits, labels)
        return [losses.sum(), grad]

    return _against_peer_losses(both, logits, labels)


def cross_entropy_against_copy(classes: int) -> Case:
    """No label is ignored. The copy is of a power of two, and the matrix is no larger."""
    whole, copy = random(ELEMENTS, dtype=BF16), poisoned(ELEMENTS, dtype=BF16)
    logits = whole[: ELEMENTS // classes * classes].view(-1, classes)
    labels = torch.randint(classes, (len(logits),), device="cuda")
    losses, grad = poisoned(len(logits)), poisoned(*logits.shape, dtype=BF16)

    def check() -> None:
        one = torch.ones((), device="cuda", dtype=torch.float64)
        loss, wanted = with_gradients(lambda x: _loss(x, labels), [logits.double()], [one])
        require_rounded(wanted, grad)
        require_close(loss, 1e-5 * loss.item(), losses.double().sum())

    return on_device(
        "device copy",
        "GB/s",
        2 * logits.nbytes / 1e9,
        lambda: ops().cross_entropy_with_gradient(losses, grad, logits, labels),
        lambda: copy.copy_(whole),
        check,
    )


def layer_norm(rows: int, columns: int) -> Case:
    x, grad = (random(rows, columns, dtype=BF16) for _ in range(2))
    inputs = (x, random(columns, dtype=BF16), random(columns, dtype=BF16))
    return against_peers(
        partial(with_gradients, lambda *given: operator("layer_norm")(*given)[0], inputs, [grad]),
        lambda x, weight, bias: functional.layer_norm(x, (columns,), weight, bias),
        inputs,
        [grad],
        5 * x.nbytes,
        by_liger=lambda *inputs: liger().liger_layer_norm(*inputs, 1e-5),
    )


def dropout(rows: int, columns: int) -> Case:
    x, residual, grad = (random(rows, columns, dtype=BF16) for _ in range(3))

    def check(results: list[torch.Tensor]) -> None:
        kept = results[1] != 0
        require_close(torch.tensor(0.9), 0.001, kept.double().mean().cpu())
        wanted = torch.where(kept, x.double() / 0.9, 0) + residual.double()
        require_rounded(wanted[grad != 0], results[0][grad != 0])
        require_rounded(kept * grad.double() / 0.9, results[1])

    return against_peers(
        partial(
            with_gradients, lambda *both: operator("dropout_add")(*both, 0.1), (x, residual), [grad]
        ),
        lambda x, residual: functional.dropout(x, 0.1) + residual,
        (x, residual),
        [grad],
        5 * x.nbytes,
        check=check,
    )


def embedding(vocabulary: int, width: int, tokens: int) -> Case:
    """The ids follow Zipf's law, as words do."""
    from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction

    frequencies = 1 / (1 + torch.randperm(vocabulary, device="cuda"))
    ids = torch.multinomial(frequencies, tokens, replacement=True)
    table, grad = random(vocabulary, width, dtype=BF16), random(tokens, width, dtype=BF16)
    return against_peers(
        partial(with_gradients, partial(operator("embedding"), ids=ids), [table], [grad]),
        lambda table: functional.embedding(ids, table),
        [table],
        [grad],
        table.nbytes + 3 * grad.nbytes,
        by_liger=lambda table: LigerEmbeddingFunction.apply(table, ids),
    )


def adamw() -> Case:
    grads = [random(*shape) for shape in _GPT2]
    params, means, variances = ([torch.zeros_like(grad) for grad in grads] for _ in range(3))
    theirs = [torch.zeros_like(grad).requires_grad_() for grad in grads]
    for param, grad in zip(theirs, grads, strict=True):
        param.grad = grad
    optimizer = torch.optim.AdamW(theirs, fused=True, capturable=True)
    for step in (1, 2):
        ops().adamw(params, means, variances, grads, step)
        optimizer.step()
    error = max((a - b).abs().max().item() for a, b in zip(params, theirs, strict=True))
    return on_device(
        "PyTorch's fused",
        "GB/s",
        7 * sum(grad.nbytes for grad in grads) / 1e9,
        lambda: ops().adamw(params, means, variances, grads, 3),
        optimizer.step,
        lambda: require_close(torch.zeros(()), 1e-7, torch.tensor(error)),
    )


_SIZES: dict[str, tuple[Callable[..., Case], list[tuple[int, ...]]]] = {
    "RoPE": (rope, [(4, 32, 2048, 128), (16, 12, 1024, 64)]),
    "cross-entropy": (cross_entropy, [(8192, 32000), (4096, 128256)]),
    "one-pass cross-entropy": (one_pass_cross_entropy, [(8192, 32000), (4096, 128256)]),
    "LayerNorm": (layer_norm, [(16384, 4096), (65536, 768)]),
    "dropout with residual": (dropout, [(16384, 4096), (16384, 768)]),
    "embedding": (embedding, [(32000, 4096, 16384), (50257, 768, 32768)]),
}
CASES: dict[str, Callable[[], Case]] = {
    **{
        f"{title} and gradients, {' by '.join(map(str, size))}": partial(make, *size)
        for title, (make, sizes) in _SIZES.items()
        for size in sizes
    },
    **{
        f"cross-entropy in one pass, rows of {classes}": partial(
            cross_entropy_against_copy, classes
        )
        for classes in (32000, 50257, 100352, 128256, 152064)
    },
    "AdamW, GPT-2's 148 tensors": adamw,
}
