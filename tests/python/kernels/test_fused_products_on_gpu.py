"""`scaled_matmul` and `gated_matmul` from Python, against PyTorch in float64."""

from functools import partial

import numpy as np
import pytest
from support.gpu_arrays import get, whole_floats

import rune_py
from rune_py import kernels

pytestmark = pytest.mark.gpu


@pytest.fixture
def random(torch):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, device="cuda").to(dtype)


@pytest.fixture
def fp8(torch):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this card has no FP8")
    return torch.float8_e4m3fn


def error(got, want):
    return ((got.double() - want).norm() / want.norm()).item()


@pytest.mark.parametrize(("m", "n", "k"), [(16, 4096, 2048), (1024, 1024, 32768)])
def test_scaled_matmul_is_as_accurate_as_pytorchs(torch, random, fp8, m, n, k):
    a, b = random(m, k).abs().to(fp8), random(n, k).abs().to(fp8).T
    scales = random(1), random(1)
    want = (a.double() * scales[0]) @ (b.double() * scales[1])
    theirs = torch._scaled_mm(a, b, *scales, out_dtype=torch.float32)
    ours = kernels.scaled_matmul(a, b, *scales, dtype=torch.float32)
    assert error(ours, want) <= min(1e-3, 2 * error(theirs, want))


def test_scaled_matmul_takes_batches_vectors_and_views(torch, random, fp8):
    a, b = random(3, 50, 200, dtype=fp8), random(200, 72, dtype=torch.float8_e5m2)
    rows, columns = random(3, 50, 2)[..., :1], random(72)
    want = (a.double() * rows) @ (b.double() * columns)
    for scale in rows, rows[..., 0]:
        got = kernels.scaled_matmul(a, b, scale, columns[None])
        assert got.dtype == torch.bfloat16 and error(got, want) < 3e-3
    assert error(kernels.scaled_matmul(a[1, 2], b, rows[1, 2, 0], columns), want[1, 2]) < 3e-3
    out = random(50, 3, 72, dtype=torch.bfloat16).transpose(0, 1)
    assert kernels.scaled_matmul(a, b, rows, columns, out=out) is out
    assert error(out, want) < 3e-3
    assert kernels.scaled_matmul(a[:, :0], b, rows[:, :0], columns).shape == (3, 0, 72)


@pytest.mark.parametrize("activation", ["silu", "gelu_tanh"])
def test_gated_matmul_saves_its_products(torch, random, activation):
    x = random(2, 300, 520, dtype=torch.bfloat16)
    gate, up = (random(2 * 712, 520, dtype=torch.bfloat16) / 8).T.chunk(2, 1)
    products = x.double() @ gate.double(), x.double() @ up.double()
    functional = torch.nn.functional
    active = (
        functional.silu if activation == "silu" else partial(functional.gelu, approximate="tanh")
    )
    got = kernels.gated_matmul(x, gate, up, activation=activation, return_products=True)
    for ours, want in zip(got, (active(products[0]) * products[1], *products), strict=True):
        assert ours.shape == want.shape and error(ours, want) < 2e-3


@pytest.mark.parametrize("put", ["numpy", "torch", "cupy"], indirect=True)
def test_gated_matmul_in_each_library(put):
    x, gate, up = (
        whole_floats(*shape).astype("float16") / 8 for shape in [(9, 40), *[(40, 33)] * 2]
    )
    gates, ups = x.astype(float) @ gate, x.astype(float) @ up
    out = put(np.zeros((33, 9), "float16")).T
    assert kernels.gated_matmul(put(x), put(gate), put(up), out=out) is out
    np.testing.assert_allclose(get(out), gates / (1 + np.exp(-gates)) * ups, rtol=1e-3, atol=1e-4)


def test_a_cuda_graph_captures_both(torch, random, fp8):
    a, b, scale = random(40, 9001, dtype=fp8), random(72, 9001, dtype=fp8).T, random(1) / 64
    gate, up = (random(96, 72, dtype=torch.bfloat16).T for _ in "gu")

    def work():
        hidden = kernels.scaled_matmul(a, b, scale, scale.abs().sqrt())
        return kernels.gated_matmul(hidden, gate, up, return_products=True)

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = work()
    for _ in range(2):
        scale *= -2
        graph.replay()
        assert all(map(torch.equal, results, work())) and results[0].any()


def test_mistakes_are_named(torch, random, fp8):
    a, x, scales = random(8, 8, dtype=fp8), random(8, 8, dtype=torch.bfloat16), random(8)
    with pytest.raises(TypeError, match="does not take bfloat16"):
        kernels.scaled_matmul(x, a, scales, scales)
    with pytest.raises(TypeError, match="'a_scale' must be a NumPy"):
        kernels.scaled_matmul(a, a, 1.0, scales)
    with pytest.raises(ValueError, match=r"'b_scale' must have one element, or the shape \(1, 8\)"):
        kernels.scaled_matmul(a, a, scales, scales[:, None])
    with pytest.raises(TypeError, match="does not return"):
        kernels.scaled_matmul(a, a, scales, scales, dtype=torch.float64)
    with pytest.raises(ValueError, match="must be a matrix"):
        kernels.gated_matmul(x, x[None], x[None])
    with pytest.raises(ValueError, match="not 'relu'"):
        kernels.gated_matmul(x, x, x, activation="relu")
    with pytest.raises(rune_py.GpuError, match="overlap"):
        kernels.gated_matmul(x, x.T, x.T, out=x)
