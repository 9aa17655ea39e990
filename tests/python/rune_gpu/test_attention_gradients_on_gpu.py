"""Attention's backward pass from PyTorch and JAX, in both builds, against Float64."""

import itertools
import math
import shutil
import sys

import numpy as np
import pytest
from support.examples import settings
from support.helpers import TOP, build_wheel, call, install

import rune_py

pytestmark = pytest.mark.gpu
FILES = [TOP / "examples/attention.mojo", TOP / "examples/attention_backward.mojo"]


@pytest.fixture
def operator(ops, torch):
    return lambda name="attention": rune_py.torch.operator(
        f"gradients::{name}", getattr(ops, name), **settings(ops, name)
    )


@pytest.fixture
def gradients(torch):
    def of(function, inputs, *given):
        inputs = [x.detach().requires_grad_() for x in inputs]
        results = function(*inputs)[: len(given)]
        return torch.autograd.grad(results, inputs, given)

    return of


@pytest.fixture
def require_accurate(torch, gradients):
    """An error may be twice cuDNN's, or where cuDNN cannot run, twice plain PyTorch's."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def check(got, inputs, *given, causal=False, window=math.inf, cap=None, scale=None):
        (_, heads, rows, size), columns = inputs[0].shape, inputs[1].shape[2]
        behind = (torch.arange(columns - rows, columns)[:, None] - torch.arange(columns)).cuda()
        hidden = (behind < 0) & causal | (behind >= window)
        blind = hidden.all(-1, keepdim=True)

        def plain(q, k, v):
            k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
            scores = q @ k.mT * (scale or size**-0.5)
            scores = cap * torch.tanh(scores / cap) if cap else scores
            scores = scores.masked_fill(hidden & ~blind, -math.inf)
            log_sums = scores.logsumexp(-1).masked_fill(blind[:, 0], 0)
            return scores.softmax(-1).masked_fill(blind, 0) @ v, log_sums.to(given[-1].dtype)

        def cudnn(*qkv):
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                attend = torch.nn.functional.scaled_dot_product_attention
                return [attend(*qkv, is_causal=causal, scale=scale, enable_gqa=True)]

        suits = rows == columns > 1 and size % 8 == 0 and window == math.inf and not cap
        dense = [x.contiguous() for x in (*inputs, *given)]
        theirs = gradients(cudnn if suits and len(given) == 1 else plain, dense[:3], *dense[3:])
        wanted = gradients(plain, [x.double() for x in inputs], *given)
        for ours, peer, exact in zip(got, theirs, wanted, strict=True):
            assert ours.shape == exact.shape
            if exact.numel():
                # With one key, dQ and dK are differences of equal sums.
                limit = max(2 * (peer - exact).abs().max(), 1e-3 * (columns == 1))
                assert (ours - exact).abs().max() <= limit

    return check


LENGTHS = [(0, 5), (5, 0), (1, 1), (1, 777), (300, 1), (129, 127), (500, 193), (1100, 1100)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_any_lengths(operator, torch, random, gradients, require_accurate, dtype):
    attention, dtype = operator(), getattr(torch, dtype)
    shapes = [(64, 2), (128, 6), (80, 1), (37, 6)]
    for (size, heads), causal, (rows, columns) in itertools.product(shapes, (False, True), LENGTHS):
        q, grad = random(2, 3, rows, 6, size, dtype=dtype).transpose(2, 3)
        inputs = q, *random(2, 3, heads, columns, size, dtype=dtype)
        got = gradients(lambda *x, causal=causal: attention(*x, causal), inputs, grad)
        require_accurate(got, inputs, grad, causal=causal)


def test_every_run_gives_the_same_bits(operator, torch, random, gradients, require_accurate):
    attention = operator()
    for size, heads in ((64, 24), (128, 8)):
        (q, grad), keys = random(2, 4, 24, 1100, size) * 2, random(2, 4, heads, 1100, size)
        runs = [gradients(lambda *x: attention(*x, True, 0.2), (q, *keys), grad) for _ in range(20)]
        require_accurate(runs[0], (q, *keys), grad, causal=True, scale=0.2)
        assert all(map(torch.equal, runs[0] * 20, itertools.chain(*runs)))


def test_the_log_sums_have_a_gradient(operator, torch, random, gradients, require_accurate):
    attention, inputs = operator(), (random(2, 4, 300, 64), *random(2, 2, 2, 200, 64))
    given = random(2, 4, 300, 64), random(2, 4, 300, dtype=torch.float32)
    got = gradients(lambda *x: attention(*x, True), inputs, *given)
    require_accurate(got, inputs, *given, causal=True)


def test_strided_inputs(operator, views, gradients, require_accurate):
    attention = operator()
    for i in range(len(views)):
        *inputs, grad = (views * 2)[i : i + 4]
        require_accurate(gradients(attention, inputs, grad), inputs, grad)


@pytest.mark.parametrize("size", [64, 128])
def test_packed_sequences_do_not_touch_each_other(
    operator, torch, random, gradients, require_accurate, size
):
    lengths = np.array([(0, 0), (130, 130), (0, 9), (9, 0), (3, 2), (40, 50), (700, 333), (5, 900)])
    offsets = torch.tensor(lengths.cumsum(0), dtype=torch.int32, device="cuda")
    q, grad = random(2, 1, int(offsets[-1, 0]), 4, size).transpose(2, 3)
    k, v = random(2, 1, int(offsets[-1, 1]), 2, size).transpose(2, 3)
    spans = [[slice(*offsets[i : i + 2, side].tolist()) for side in (0, 1)] for i in range(7)]
    rows, columns = spans.pop(4)
    q[:, :, rows] = grad[:, :, rows] = k[:, :, columns] = v[:, :, columns] = math.nan
    attention = operator()
    for causal in (False, True):
        got = gradients(lambda *x, c=causal: attention(*x, c, None, *offsets.T), (q, k, v), grad)
        for rows, columns in spans:
            ours, inputs = (
                [x[:, :, span] for x, span in zip(three, (rows, columns, columns), strict=True)]
                for three in (got, (q, k, v))
            )
            require_accurate(ours, inputs, grad[:, :, rows], causal=causal)


def test_a_window_and_a_soft_cap(operator, random, gradients, require_accurate):
    window_of, cap_of = operator("sliding_window"), operator("soft_cap")
    for size in (64, 128):
        q, grad = random(2, 2, 4, 900, size) * 2
        inputs = q, *random(2, 2, 2, 1300, size) * 2
        for window in (0, 2, 128, 333, 2**40):
            got = gradients(lambda *x, w=window: window_of(*x, w), inputs, grad)
            require_accurate(got, inputs, grad, causal=True, window=window)
        for cap, causal in ((50, True), (3, False)):
            got = gradients(lambda *x, rest=(cap, causal): cap_of(*x, *rest), inputs, grad)
            require_accurate(got, inputs, grad, causal=causal, cap=cap)


def test_memory_grows_linearly(operator, torch, random, gradients):
    attention = operator()
    for length in (4096, 65536):
        *inputs, grad = random(4, 1, 2, length, 128)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        gradients(lambda *x: attention(*x, True), inputs, grad)
        # The output and three gradients, and a few numbers for each query.
        assert torch.cuda.max_memory_allocated() - before < 4.2 * grad.nbytes


def test_it_compiles_and_replays(operator, torch, random, gradients, require_accurate):
    attention, (*inputs, grad) = operator(), random(4, 4, 8, 600, 64)
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    require_accurate(gradients(compiled, inputs, grad), inputs, grad)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = gradients(attention, inputs, grad)
    for _ in range(2):
        grad.normal_()
        graph.replay()
        require_accurate(got, inputs, grad)


def test_jax(ops, jax, torch, random, require_accurate):
    attention = rune_py.jax.operator(ops.attention, **settings(ops, "attention"))
    q, grad = random(2, 2, 8, 600, 128, dtype=torch.float16)
    inputs = q, *random(2, 2, 2, 600, 128, dtype=torch.float16)
    *arrays, weights = [jax.numpy.asarray(x.cpu().numpy()) for x in (*inputs, grad)]
    loss = jax.grad(lambda x: (attention(*x, causal=True)[0] * weights).sum())
    got = [torch.tensor(np.array(x)).cuda() for x in jax.jit(loss)(arrays)]
    require_accurate(got, inputs, grad, causal=True)


def test_gradients_of_the_wrong_shape_are_refused(ops, torch, random):
    x, sums = random(1, 2, 8, 64), random(1, 2, 8, dtype=torch.float32)
    for wrong in range(7):
        arrays = [y.clone() for y in (x, x, x, x, sums, x, sums)]
        arrays[wrong] = arrays[wrong][:, :, :7]
        with pytest.raises(rune_py.GpuError, match=r"do not match|must have the shape"):
            ops.attention_backward(*arrays, x, x, x)


def test_a_transformer_trains_from_a_wheel(torch, tmp_path):
    folder = shutil.copytree(TOP / "examples", "examples") + "/transformer"
    site = install(tmp_path / "site", build_wheel(folder))
    env = {"PYTHONPATH": ":".join([str(site), *filter(None, sys.path)])}
    assert "PASS" in call(sys.executable, f"{folder}/train.py", env=env).stdout
