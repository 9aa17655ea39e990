"""The examples of paged decoding and linear attention, in both builds, against Float64."""

import itertools
import math
import sys

import pytest
from support.helpers import TOP, call

import rune_py
from rune_py.testing import sanitizer

pytestmark = pytest.mark.gpu
FILES = [TOP / "examples/paged_attention.mojo", TOP / "examples/linear_attention.mojo"]


@pytest.fixture
def paged(torch, random):
    def cache(lengths, heads, page, size, capacity=0, dtype=torch.bfloat16):
        """Whatever the lengths leave unused is NaN in the pages, and -1 in the table."""
        lengths = torch.tensor(lengths, dtype=torch.int32, device="cuda")
        width = math.ceil(max(capacity, *lengths.tolist()) / page)
        table = torch.randperm(len(lengths) * width, device="cuda").view(len(lengths), width)
        is_unused = torch.arange(width * page).cuda() >= lengths[:, None]
        pages = random(table.numel(), 2, page, heads, size, dtype=dtype)
        pages.transpose(1, 2)[is_unused.view(-1, page)[table.flatten().argsort()]] = math.nan
        table = table.masked_fill(is_unused[:, ::page], -1).int()
        return *pages.permute(1, 0, 3, 2, 4), table, lengths

    return cache


@pytest.fixture
def require_decoded(torch):
    """The error may be twice that of PyTorch's fused attention, on a dense copy."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    attend = torch.nn.functional.scaled_dot_product_attention

    # cuDNN would make a plan for each length.
    @sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
    def check(got, q, k, v, table, lengths, scale=None):
        exact, theirs = torch.zeros_like(q, dtype=torch.float64), torch.zeros_like(q)
        for i, length in enumerate(lengths.tolist()):
            if length:
                dense = [
                    x[table[i]].transpose(0, 1).flatten(1, 2)[None, :, :length] for x in (k, v)
                ]
                qkv = [x.contiguous() for x in (q[i].unflatten(0, (1, k.shape[1], -1)), *dense)]
                exact[i] = attend(*(x.double() for x in qkv), scale=scale).flatten(0, 2)
                theirs[i] = attend(*qkv, scale=scale).flatten(0, 2)
        assert not got[lengths == 0].any()
        assert (got - exact).abs().max() <= 2 * (theirs - exact).abs().max()

    return check


RAGGED = [0, 1, 64, 65, 9000, 0, 700, *range(0, 600, 9)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_any_lengths_pages_and_heads(ops, torch, random, paged, require_decoded, dtype):
    dtype = getattr(torch, dtype)
    shapes = [(8, 2, 16, 128), (3, 3, 1, 64), (71, 1, 24, 64), (4, 1, 256, 80), (2, 2, 5, 37)]
    batches = [[0], [1], [129], [20000], [300, 0, 77], [3000] * 3, RAGGED]
    for (heads, key_heads, page, size), lengths in itertools.product(shapes, batches):
        cache = paged(lengths, key_heads, page, size, dtype=dtype)
        q = random(heads, len(lengths), size, dtype=dtype).transpose(0, 1)
        ops.paged_attention(output := torch.full_like(q, math.nan), q, *cache, 0.2)
        require_decoded(output, q, *cache, 0.2)


def test_a_graph_replays_with_other_lengths(ops, torch, random, paged, require_decoded):
    decode = rune_py.torch.operator("examples::decode", ops.paged_attention, outputs=lambda q: q)
    q, cache = random(4, 32, 128), paged([10] * 4, 8, 16, 128, capacity=8192)
    decode(q, *cache)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = decode(q, *cache)
    for lengths in ([8192] * 4, [0, 8000, 3, 100], [0] * 4, [1, 2, 3, 4]):
        for old, new in zip(cache, paged(lengths, 8, 16, 128, capacity=8192), strict=True):
            old.copy_(new)
        graph.replay()
        require_decoded(output, q, *cache)
        assert output.equal(decode(q, *cache))


def test_bad_arguments_of_decoding_are_named(ops, torch, random, paged):
    q, (k, v, table, lengths) = random(2, 4, 64), paged([5, 40], 2, 16, 64)
    for arguments, message in [
        ((q[:, :3], k, v, table, lengths), "do not match"),
        ((q, k, v[:1], table, lengths), "do not match"),
        ((q, k, v, table[:1], lengths), "must have 2 sequences"),
        ((q, k, v, table, lengths[:1]), "must have 2 sequences"),
        ((q, k, v, table[:, 0], lengths), "a table of 2"),
        ((q, k, v, table, lengths, 0), "scale is positive"),
        ((random(2, 2, 136), *paged([5, 40], 2, 16, 136)), "at most 128 channels"),
    ]:
        with pytest.raises(rune_py.GpuError, match=message):
            ops.paged_attention(torch.empty_like(arguments[0]), *arguments)


BAD_PAGE = """
import sys, numpy as np, rune_py
source, arch, page, length = sys.argv[1:]
op = rune_py.load(source, arch=arch or None, defines={"ASSERT": "all"}).paged_attention
q, pages = np.ones((1, 1, 64), np.float16), np.ones((3, 1, 16, 64), np.float16)
op(np.empty_like(q), q, pages, pages, np.int32([[2, int(page)]]), np.int32([int(length)]))
"""


@pytest.mark.parametrize("arch", ["", "sm_80"])
def test_a_bad_page_or_length_fails_the_launch(arch):
    command = sys.executable, "-c", BAD_PAGE, FILES[0], arch
    call(*command, 3, 16)
    for page, length, message in [
        (3, 17, "a page that does not exist"),
        (-1, 32, "a page that does not exist"),
        (0, 33, "length is outside its page table"),
        (0, -1, "length is outside its page table"),
    ]:
        failed = call(*command, page, length, status=None)
        assert failed.returncode != 0
        assert message in failed.stdout + failed.stderr
    checked = call(*sanitizer.command("memcheck"), *command, 2**30, 32, status=None)
    printed = checked.stdout + checked.stderr
    assert "a page that does not exist" in printed and "Invalid" not in printed


@pytest.fixture
def linear(ops):
    def results_of(q, k, v, *arguments, sequences=1):
        output = v.new_full(v.shape, math.nan)
        shape = (len(q) * sequences, q.shape[1], q.shape[3], v.shape[3])
        state = q.float().new_full(shape, math.nan)
        ops.linear_attention(output, state, q, k, v, *arguments)
        return output, state

    return results_of


@pytest.fixture
def require_linear(torch):
    """The error may be twice that of the same sums in plain PyTorch."""

    def formula(q, k, v, state):
        return (q @ k.mT * q.shape[-1] ** -0.5).tril() @ v + q @ (state * q.shape[-1] ** -0.5)

    def check(output, state, q, k, v, initial):
        wanted = initial + k.double().mT @ v.double()
        torch.testing.assert_close(state.double(), wanted, rtol=1e-4, atol=1e-2)
        if output.numel():
            wanted = formula(*(x.double() for x in (q, k, v, initial)))
            theirs = formula(q, k, v, initial.to(q.dtype))
            assert (output - wanted).abs().max() <= 2 * (theirs - wanted).abs().max()

    return check


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_linear_attention_at_any_size(torch, random, linear, require_linear, dtype):
    dtype = getattr(torch, dtype)
    shapes = [(1, 2, 128, 128), (5, 30, 64, 64), (2, 1, 80, 200), (1, 3, 37, 5)]
    for (batch, heads, size, values), length in itertools.product(shapes, (0, 1, 64, 257, 1500)):
        q, k = random(2, batch, length, heads, size, dtype=dtype).transpose(2, 3)
        v = random(batch, heads, length, values, dtype=dtype)
        initial = random(batch, heads, values, size, dtype=torch.float32).mT
        require_linear(*linear(q, k, v), q, k, v, initial * 0)
        require_linear(*linear(q, k, v, initial), q, k, v, initial)


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize(
    "scales",
    [(1e-4, 1e3, 1e3), (1e3, 1e3, 1e-4), (1e4, 1e-4, 1e-4), (1e-4, 1e-4, 1e4)],
    ids=["a large state", "large scores", "a small state", "small scores"],
)
def test_only_the_output_must_fit_float16(torch, random, linear, size, scales):
    q, k, v = (random(1, 2, 500, size, dtype=torch.float16) * scale for scale in scales)
    exact = (q.double() @ k.double().mT).tril() @ v.double() * size**-0.5
    output, _ = linear(q, k, v)
    assert (output - exact).abs().max() < 1e-3 * exact.abs().max()


def test_a_state_may_grow_past_float16_at_any_position(torch, random, linear):
    q, k, v = random(3, 1, 140, 400, 64, dtype=torch.float16)
    q[:, :, 200:] *= 1e-4
    k[:, :, 200:, 50] *= 1e3
    v[:, :, 200:] *= 1e3
    exact = (q.double() @ k.double().mT).tril() @ v.double() / 8
    output, _ = linear(q, k, v)
    for span in (slice(0, 200), slice(200, 400)):
        assert (output - exact)[:, :, span].abs().max() < 1e-3 * exact[:, :, span].abs().max()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_an_infinite_value_stays_in_its_channel(torch, random, linear, require_linear, dtype):
    q, k, v = random(3, 1, 2, 500, 64, dtype=getattr(torch, dtype))
    v[:, :, 70, 0] = math.inf
    output, state = linear(q, k, v)
    assert not output[:, :, 70:, 0].isfinite().any()
    rest = state[..., 1:]
    require_linear(output[..., 1:], rest, q, k, v[..., 1:], torch.zeros_like(rest))


def test_a_state_carries_on_in_place(ops, torch, random, linear, require_linear):
    q, k, v = random(3, 1, 2, 6000, 128)
    output, state = torch.empty_like(v), torch.zeros(1, 2, 128, 128, device="cuda")
    for span in (slice(0, 1), slice(1, 100), slice(100, 6000)):
        ops.linear_attention(output[:, :, span], state, *(x[:, :, span] for x in (q, k, v)), state)
    require_linear(output, state, q, k, v, state * 0)


@pytest.mark.parametrize("heads", [1, 40])
def test_packed_sequences_keep_their_own_states(torch, random, linear, require_linear, heads):
    offsets = torch.tensor([0, 0, 130, 130, 170, 171, 2000], dtype=torch.int32, device="cuda")
    qkv, initial = random(3, 1, heads, 2000, 64), random(6, heads, 64, 64, dtype=torch.float32)
    qkv[..., 130:170, :] = math.nan
    output, state = linear(*qkv, initial, None, offsets, sequences=6)
    for i in (0, 1, 2, 4, 5):
        span = slice(*offsets[i : i + 2].tolist())
        require_linear(output[0, :, span], state[i], *qkv[:, 0, :, span], initial[i])


def test_bad_arguments_of_linear_attention_are_named(random, linear):
    x = random(1, 2, 8, 64)
    for arguments, message in [
        ((x, x[:, :1], x), "do not match"),
        ((x, x, x[:, :, :7]), "do not match"),
        ((x, x, x, x.float()), "a state must have the shape"),
        ((random(1, 1, 8, 136),) * 3, "1 to 128 channels"),
    ]:
        with pytest.raises(rune_py.GpuError, match=message):
            linear(*arguments)
