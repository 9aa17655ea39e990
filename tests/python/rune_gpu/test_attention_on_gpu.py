"""The tile examples from PyTorch and JAX, in both builds, against Float64."""

import itertools
import math
import sys

import numpy as np
import pytest
from support.examples import RULES
from support.helpers import TOP, call

import rune_py

pytestmark = pytest.mark.gpu
FILES = [TOP / "examples/attention.mojo", TOP / "examples/tiled_matmul.mojo"]


@pytest.fixture
def run(torch):
    def results_of(op, q, k, v, *arguments, **options):
        output = torch.full_like(q, math.nan)
        log_sums = torch.full(q.shape[:-1], math.nan, device="cuda")
        op(output, log_sums, q, k, v, *arguments, **options)
        return output, log_sums

    return results_of


@pytest.fixture
def require_accurate(torch):
    """The error may be twice that of PyTorch's fused attention, given the same scores."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def check(got, q, k, v, *, causal=False, window=math.inf, cap=None, scale=None):
        rows, columns = q.shape[2], k.shape[2]
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1).contiguous() for x in (k, v))
        behind = (
            torch.arange(columns - rows, columns).cuda()[:, None] - torch.arange(columns).cuda()
        )
        hidden = (behind < 0) & causal | (behind >= window)
        plain = q.double() @ k.double().mT * (scale or q.shape[-1] ** -0.5)
        scores = (cap * torch.tanh(plain / cap) if cap else plain).masked_fill(hidden, -math.inf)
        wanted = scores.softmax(-1).nan_to_num() @ v.double()
        torch.testing.assert_close(got[1].double(), scores.logsumexp(-1), rtol=1e-5, atol=1e-3)
        if not wanted.any():
            assert not got[0].any()
            return
        bias = (scores - plain).to(q.dtype)
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            theirs = torch.nn.functional.scaled_dot_product_attention(
                q.contiguous(), k, v, bias, scale=scale
            )
        # Their bias is rounded, so their reference has that bias too.
        for_them = (plain + bias.double()).softmax(-1).nan_to_num() @ v.double()
        limit = 2 * (theirs.double().nan_to_num() - for_them).abs().max()
        assert (got[0].double() - wanted).abs().max() <= limit

    return check


LENGTHS = [(0, 5), (5, 0), (1, 1), (1, 777), (300, 1), (129, 127), (500, 193), (1000, 4100)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_attention_at_any_lengths(ops, torch, random, run, require_accurate, dtype):
    dtype = getattr(torch, dtype)
    for size, causal, (rows, columns) in itertools.product((64, 128, 80), (False, True), LENGTHS):
        q = random(3, rows, 6, size, dtype=dtype).transpose(1, 2)
        k, v = random(2, 3, 2, columns, size, dtype=dtype)
        got = run(ops.attention, q, k, v, causal)
        require_accurate(got, q, k, v, causal=causal)


def test_many_waves_give_the_same_bits_every_time(ops, random, run, require_accurate):
    q, k, v = random(3, 4, 24, 1100, 128) * 3
    first = run(ops.attention, q, k, v, True, 0.2)
    require_accurate(first, q, k, v, causal=True, scale=0.2)
    assert all(run(ops.attention, q, k, v, True, 0.2)[0].equal(first[0]) for _ in range(20))


def test_strided_inputs(ops, views, run, require_accurate):
    for i in range(len(views)):
        q, k, v = (views * 2)[i : i + 3]
        require_accurate(run(ops.attention, q, k, v, True), q, k, v, causal=True)


@pytest.mark.parametrize("size", [64, 128])
def test_packed_sequences_do_not_touch_each_other(ops, torch, random, run, require_accurate, size):
    lengths = np.array([(0, 0), (130, 130), (0, 9), (9, 0), (1, 1), (40, 50), (700, 333), (5, 900)])
    offsets = torch.tensor(lengths.cumsum(0), dtype=torch.int32, device="cuda")
    q = random(1, int(offsets[-1, 0]), 4, size).transpose(1, 2)
    k, v = random(2, 1, int(offsets[-1, 1]), 1, size).transpose(2, 3)
    spans = [[slice(*offsets[i : i + 2, side].tolist()) for side in (0, 1)] for i in range(7)]
    rows, columns = spans.pop(4)
    q[:, :, rows] = k[:, :, columns] = v[:, :, columns] = math.nan
    for causal in (False, True):
        got = run(ops.attention, q, k, v, causal, None, offsets[:, 0], offsets[:, 1])
        for rows, columns in spans:
            own = q[:, :, rows], k[:, :, columns], v[:, :, columns]
            require_accurate([x[:, :, rows] for x in got], *own, causal=causal)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_window_and_a_soft_cap(ops, torch, random, run, require_accurate, dtype):
    for size in (64, 128):
        q = random(2, 4, 900, size, dtype=getattr(torch, dtype)) * 2
        k, v = random(2, 2, 2, 1300, size, dtype=q.dtype) * 2
        for window in (0, 1, 128, 333, 2**40):
            got = run(ops.sliding_window, q, k, v, window)
            require_accurate(got, q, k, v, causal=True, window=window)
        for cap, causal in ((50, True), (3, False)):
            got = run(ops.soft_cap, q, k, v, cap, causal)
            require_accurate(got, q, k, v, causal=causal, cap=cap)


def test_bad_arguments_are_named(ops, torch, random, run):
    x, offsets = random(1, 4, 8, 64), torch.tensor([0, 3, 8], dtype=torch.int32, device="cuda")
    for arguments, message in [
        ((x, x[:, :3], x[:, :3]), "do not match"),
        ((x, x, x[:, :, :7]), "do not match"),
        ((x[0], x[0], x[0]), "do not match"),
        ((random(1, 1, 8, 136),) * 3, "at most 128 channels"),
        ((x, x, x, False, -1), "scale is positive"),
        ((x, x, x, False, None, offsets), "same number of sequences"),
        ((x, x, x, False, None, offsets[:1], offsets[:1]), "offsets must be a vector"),
    ]:
        with pytest.raises(rune_py.GpuError, match=message):
            run(ops.attention, *arguments)


BAD_OFFSETS = """
import sys, numpy as np, rune_py
x, offsets = np.ones((1, 1, 900, 64), np.float16), np.array(sys.argv[2:], np.int32)
op = rune_py.load(sys.argv[1], defines={"ASSERT": "all"}).attention
op(np.empty_like(x), np.empty((1, 1, 900), np.float32), x, x, x, False, None, offsets, offsets)
"""


def test_bad_offsets_fail_the_launch():
    call(sys.executable, "-c", BAD_OFFSETS, FILES[0], 0, 500, 900)
    for offsets in ([0, 500, 400, 900], [0, 500, 899]):
        failed = call(sys.executable, "-c", BAD_OFFSETS, FILES[0], *offsets, status=None)
        assert failed.returncode != 0
        assert "offsets must rise from 0" in failed.stdout + failed.stderr


def test_the_pytorch_operator_compiles_and_replays(ops, torch, random, require_accurate):
    attention = rune_py.torch.operator(
        "examples::attention", ops.attention, outputs=RULES["attention"]
    )
    q, k, v = random(3, 8, 16, 600, 64)
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    require_accurate(compiled(q, k, v, causal=True), q, k, v, causal=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = attention(q, k, v)
    for _ in range(2):
        q.normal_()
        graph.replay()
        require_accurate(got, q, k, v)


def test_the_jax_operator(ops, jax, torch, random, require_accurate):
    attention = rune_py.jax.operator(ops.attention, outputs=RULES["attention"])
    q, k, v = random(3, 8, 16, 600, 128, dtype=torch.float16)
    arrays = [jax.numpy.asarray(x.cpu().numpy()) for x in (q, k, v)]
    got = jax.jit(lambda *qkv: attention(*qkv, causal=True))(*arrays)
    require_accurate([torch.tensor(np.array(x)).cuda() for x in got], q, k, v, causal=True)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1000, 1001, 999), (4100, 3000, 2048), (77, 9, 0)])
def test_matmul(ops, torch, random, shape):
    m, n, k = shape
    for a, b in [(random(m, k), random(k, n)), (random(k, m).T, random(n, k).T)]:
        c = torch.full((m, n), math.nan, dtype=a.dtype, device="cuda")
        ops.tiled_matmul(c, a, b)
        torch.testing.assert_close(c.double(), a.double() @ b.double(), rtol=2**-8, atol=1e-3)
