"""The example layers and their gradients against Float64, on awkward shapes and views."""

import functools
import math
import sys

import numpy as np
import pytest
from support.examples import load_examples, settings
from support.helpers import TOP, call

import rune_py

pytestmark = pytest.mark.gpu
LEADING = [(), (0,), (3, 0), (1,), (37,), (2, 3, 5)]


@pytest.fixture(scope="module")
def ops():
    return load_examples()


@pytest.fixture(scope="module")
def operator(ops, torch):
    @functools.cache
    def made(name):
        op = getattr(ops, name)
        return rune_py.torch.operator(f"examples::{name}", op, **settings(ops, name))

    return made


@pytest.fixture(params=["dense", "misaligned", "sliced", "permuted", "transposed"])
def tensor(request, torch):
    """Makes random bfloat16 tensors in one kind of layout."""
    torch.manual_seed(0)

    def make(*shape):
        def new(*shape):
            return torch.randn(shape, device="cuda").bfloat16()

        order = list(range(len(shape)))
        if request.param == "misaligned":
            return new(math.prod(shape) + 1)[1:].view(shape)
        if request.param == "sliced":
            return new(*(n + 8 for n in shape))[tuple(slice(n) for n in shape)]
        if request.param != "dense":
            count = len(shape) - (request.param == "permuted")
            order[:count] = reversed(order[:count])
        return new(*(shape[axis] for axis in order)).permute(order)

    return make


@pytest.fixture
def require_same(torch, tensor):
    """Compares a function and its gradients with a reference that runs in Float64."""

    def run(function, inputs, grad=None):
        leaves = [x.detach().requires_grad_() for x in inputs]
        y = function(*leaves)
        grad = tensor(*y.shape) if grad is None else grad
        return grad, [y, *torch.autograd.grad(y, leaves, grad.to(y.dtype))]

    def check(ours, reference, *inputs):
        grad, got = run(ours, inputs)
        for a, b in zip(got, run(reference, [x.double() for x in inputs], grad)[1], strict=True):
            noise = 1e-4 * b.abs().max().item() if b.numel() else 0
            torch.testing.assert_close(a.double(), b, rtol=2**-8, atol=max(noise, 1e-6))

    return check


def test_rope(torch, operator, tensor, require_same):
    def ours(q, k):
        return torch.cat(operator("rope")(q, k, cos, sin))

    def reference(q, k):
        a, b = torch.cat([q, k]).chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    for shape in [(2, 3, 17, 64), (0, 5, 16), (2, 0, 8), (1, 7, 6), (3, 129, 130)]:
        cos, sin = (tensor(shape[-2], shape[-1] // 2) for _ in range(2))
        require_same(ours, reference, tensor(*shape), tensor(1, *shape[1:]))
    with pytest.raises(rune_py.GpuError, match=r"\(129, 65\), which does not .* \(4, 65\)"):
        operator("rope")(tensor(129, 130), tensor(4, 130), cos, sin)


def test_cross_entropy(torch, ops, operator, tensor, require_same):
    def ours(x):
        return operator("cross_entropy")(x, labels)[0]

    def reference(x):
        rows = x.reshape(-1, x.shape[-1])
        losses = torch.nn.functional.cross_entropy(rows, labels.flatten(), reduction="none")
        return losses.view(labels.shape)

    for leading, classes in zip(
        [*LEADING, (5,), (3,)], [5, 8, 7, 1, 1001, 64, 50257, 152064], strict=True
    ):
        logits, labels = 4 * tensor(*leading, classes), torch.randint(classes, leading).cuda()
        logits = tensor(*logits.shape).copy_(logits)
        labels.view(-1)[2::3] = -100
        require_same(ours, reference, logits)
        wide = logits.double().requires_grad_()
        wanted, losses = reference(wide), torch.empty(leading, device="cuda")
        (gradient,) = torch.autograd.grad(wanted.sum() / 2, wide)
        logits[labels == -100] = math.nan
        ops.cross_entropy_with_gradient(losses, logits, logits, labels, scale=0.5)
        torch.testing.assert_close(losses.double(), wanted, rtol=1e-5, atol=1e-5)
        torch.testing.assert_close(logits.double(), gradient, rtol=2**-8, atol=1e-5)


def test_layer_norm(torch, operator, tensor, require_same):
    def reference(x, weight, bias):
        return torch.nn.functional.layer_norm(x, weight.shape, weight, bias)

    for leading, columns in zip([*LEADING, (700,)], [40, 8, 7, 20_001, 1001, 64, 768], strict=True):
        inputs = tensor(*leading, columns), tensor(columns), tensor(columns)
        require_same(lambda *given: operator("layer_norm")(*given)[0], reference, *inputs)


def test_dropout(torch, operator, tensor, require_same):
    """The mask of contiguous ones must be the mask of every layout."""
    key, dropout = torch.tensor([1, -2], dtype=torch.int32, device="cuda"), operator("dropout_add")
    for shape in [(0, 3), (1,), (37, 1001), (2, 3, 64)]:
        ones = torch.ones(shape, dtype=torch.bfloat16, device="cuda")
        kept = dropout(ones, 0 * ones, 0.25, key) != 0
        require_same(
            lambda x, residual: dropout(x, residual, 0.25, key),
            lambda x, residual, kept=kept: x * kept / 0.75 + residual,
            tensor(*shape),
            tensor(*shape),
        )
        assert abs(kept.sum().item() - 0.75 * ones.numel()) <= 2 * math.sqrt(ones.numel())
    assert not dropout(ones, 0 * ones, 1.0).any() and dropout(ones, 0 * ones, 0.0).all()


def test_embedding(torch, operator, tensor, require_same):
    for leading, width in zip([*LEADING, (20_000,)], [5, 8, 7, 1, 1001, 4096, 64], strict=True):
        ids = (torch.rand(leading, device="cuda") ** 4 * 300).long()
        ours = functools.partial(operator("embedding"), ids=ids)
        require_same(
            ours, functools.partial(torch.nn.functional.embedding, ids), tensor(300, width)
        )


def test_an_embeddings_gradient_has_the_same_bits_every_time(torch, ops):
    ids = (torch.rand(200_000, device="cuda") ** 8 * 1000).long()
    grad = torch.randn(len(ids), 96, device="cuda")
    results = [torch.empty(1000, 96, device="cuda") for _ in range(5)]
    for result in results:
        ops.embedding_backward(result, grad, ids)
    assert all(torch.equal(result, results[0]) for result in results)
    wanted = torch.zeros_like(results[0]).double().index_add_(0, ids, grad.double())
    torch.testing.assert_close(results[0].double(), wanted, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("compiles", [False, True])
def test_adamw(torch, ops, compiles):
    shapes = [(), (0,), (33,), (700, 300), *[(i % 7 + 1, 5) for i in range(600)]]
    params = [torch.randn(shape, device="cuda") for shape in shapes[: 6 if compiles else None]]
    params += [torch.randn(1001, device="cuda")[1:], torch.randn(40, 50, device="cuda").T]
    means, variances = ([torch.zeros(p.shape, device="cuda") for p in params] for _ in range(2))
    wide = [p.double().requires_grad_() for p in params]
    optimizer = torch.optim.AdamW(wide, lr=0.1)
    adamw = ops.adamw
    if compiles:
        adamw = torch.compile(rune_py.torch.operator("examples::adamw", adamw), fullgraph=True)
    for step in range(1, 4):
        grads = [torch.randn(p.shape, device="cuda") for p in params]
        for param, grad in zip(wide, grads, strict=True):
            param.grad = grad.double()
        version = params[2]._version
        adamw(params, tuple(means), variances, grads, step, 0.1)
        optimizer.step()
        assert params[2]._version > version
    torch.testing.assert_close([p.double() for p in params], wide, rtol=1e-5, atol=1e-5)
    if not compiles:
        with pytest.raises(TypeError, match=r"'grads\[5\]' must hold float32, not float64"):
            adamw(params, means, variances, [*grads[:5], grads[5].double(), *grads[6:]], 1)


def test_lists_of_other_libraries(ops, put):
    params, means, variances = ([put(np.zeros(n, "f")) for n in (3, 5)] for _ in range(3))
    for step in (1, 2):
        ops.adamw(params, means, variances, [put(np.ones(n, "f")) for n in (3, 5)], step, 0.5)
    np.testing.assert_allclose(getattr(params[1], "array", params[1]).tolist(), -0.9975, rtol=1e-5)


def test_past_2_to_the_31_elements(torch, ops):
    rows, width = 2**18 + 3, 2**13
    x = torch.zeros(rows, width, dtype=torch.bfloat16, device="cuda")
    y = torch.zeros_like(x)
    last = x[-2:].normal_().double()
    one = torch.ones(width // 2, dtype=x.dtype, device="cuda")
    ops.rope(y[1:], y[:1], x[1:], x[:1], 0 * one, one)
    assert torch.equal(y[-2:, width // 2 :], x[-2:, : width // 2]) and not y[:-2:4097].any()
    ops.softmax(y[:, 8:], x[:, 8:])
    torch.testing.assert_close(y[-2:, 8:], last[:, 8:].softmax(-1).bfloat16())
    ops.dropout_add(y, one[:1], 0 * one[:1], 0.5, 7)
    assert 0.9 < y[-1].double().mean() < 1.1 and not torch.equal(y[-1], y[2])
    ids = torch.tensor([rows - 1, 0, rows - 1], device="cuda")
    ops.embedding(y[:3], x, ids)
    assert torch.equal(y[:3], x[ids])
    ops.embedding_backward(y, x[-3:], ids)
    assert torch.equal(y[-1], x[-1]) and torch.equal(y[0], x[-2]) and not y[1:-1:4097].any()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("ops.embedding(y, x, bad)", "an index is out of its tensor's range"),
        ("ops.embedding_backward(y, x, bad - 5)", "an id is out of its segments' range"),
        ("ops.cross_entropy(*f, x, bad + 4)", "a column is out of its row's range"),
    ],
    ids=["gather", "segments", "label"],
)
def test_an_index_out_of_range_fails_the_launch(statement, message):
    program = f"""
import torch
from support.examples import load_examples
ops, bad, f = load_examples(), torch.arange(1, 5).cuda(), torch.zeros(2, 4).cuda()
x, y = torch.zeros(2, 4, 8, dtype=torch.bfloat16).cuda()
{statement}
torch.cuda.synchronize()
"""
    failed = call(sys.executable, "-c", program, cwd=TOP / "tests/python", status=1)
    assert message in failed.stderr and "device-side assert" in failed.stderr


def test_random_keys_follow_pytorchs_generator(torch, operator):
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(4096, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    zeros, dropout_add = torch.zeros_like(x), operator("dropout_add")

    def dropout(x):
        return dropout_add(x, zeros, 0.5)

    def checkpointed(x):
        return checkpoint(lambda x: dropout(x) * x, x, use_reentrant=False)

    for function, power in [
        (dropout, 1),
        (torch.compile(dropout, fullgraph=True), 1),
        (checkpointed, 2),
        (torch.compile(checkpointed, fullgraph=True), 2),
    ]:
        torch.manual_seed(3)
        first, second = function(x), function(x)
        torch.manual_seed(3)
        assert torch.equal(function(x), first) and not torch.equal(first, second)
        assert torch.equal(torch.autograd.grad(second.sum(), x)[0], power * second)
    twice = torch.compile(lambda x: (dropout(x), dropout(x)), fullgraph=True)(x)
    assert not torch.equal(*twice)

    graph, replays = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        y = dropout(x.detach())
    # A capture sets the generator's state on another stream, which would race with a replay.
    torch.cuda.synchronize()
    for seed in (5, None, 5):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        replays.append(y.clone())
    assert torch.equal(replays[0], replays[2]) and not torch.equal(replays[0], replays[1])


def test_jax_passes_keys_and_lists(ops, jax):
    dropout = rune_py.jax.operator(ops.dropout_add, **settings(ops, "dropout_add"))
    x = jax.numpy.ones(4096, "bfloat16")
    run = jax.jit(lambda x, key: dropout(x, 0 * x, 0.5, key))
    first, again, other = (run(x, jax.random.key(seed)) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any() and 1900 < (first > 0).sum() < 2200
    assert (jax.grad(lambda x: run(x, jax.random.key(1)).sum())(x) == first).all()

    zeros = [jax.numpy.zeros(shape) for shape in [(3,), (2, 5)]]
    adamw = rune_py.jax.operator(ops.adamw)
    params, means, _ = jax.jit(lambda z: adamw(z, z, z, [a + 1 for a in z], 1, 0.5))(zeros)
    np.testing.assert_allclose(params[1], np.full((2, 5), -0.5), rtol=1e-5)
    np.testing.assert_allclose(means[0], np.full(3, 0.1), rtol=1e-5)


def test_a_profiler_shows_the_ops_name(torch, ops):
    x = torch.randn(8, 64, device="cuda").bfloat16()
    ops.softmax(x, x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        ops.softmax(x, x)
        torch.cuda.synchronize()
    assert any(event.key.startswith("softmax_rows_") for event in profile.key_averages())
