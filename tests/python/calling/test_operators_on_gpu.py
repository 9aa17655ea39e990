"""Ops as operators of PyTorch and JAX, and as functions of TVM FFI, on a real GPU."""

from functools import partial

import numpy as np
import pytest
from support.gpu_arrays import SLOW_NS, floats, whole_floats
from support.helpers import DATA, TOP

import rune_py

pytestmark = pytest.mark.gpu
SETTINGS = (True, 0.5, -3, 2)


@pytest.fixture(scope="module")
def ops():
    dtypes = ("float32", "float64")
    return rune_py.load(
        [DATA / "ops.mojo", TOP / "examples/rms_norm.mojo"],
        bindings=[
            "accumulate",
            "affine[float32]",
            "affine_backward[float32]",
            *(f"rms_norm{part}[{dtype}]" for part in ("", "_backward") for dtype in dtypes),
        ],
    )


@pytest.fixture(scope="module")
def rms_norm(ops, torch):
    return rune_py.torch.operator(
        "tests::rms_norm", ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward
    )


@pytest.fixture(scope="module")
def affine(ops, torch):
    return rune_py.torch.operator(
        "tests::affine", ops.affine, outputs=lambda x: x, backward=ops.affine_backward
    )


@pytest.fixture(scope="module")
def accumulate(ops, torch):
    return rune_py.torch.operator("tests::accumulate", ops.accumulate)


@pytest.fixture
def leaf(torch):
    torch.manual_seed(0)
    torch._dynamo.reset()
    return partial(torch.randn, device="cuda", requires_grad=True)


def with_gradients(torch, norm, x, weight):
    y = norm(x, weight)
    return y, *torch.autograd.grad(y.cos().sum(), (x, weight))


def torch_norm(x, weight):
    return x * (x * x).mean(-1, keepdim=True).add(1e-6).rsqrt() * weight


def test_opcheck(torch, leaf, rms_norm, affine, accumulate):
    plain = partial(leaf, requires_grad=False)
    for operator, args, named in [
        (rms_norm, (leaf(5, 300), leaf(300)), {}),
        (rms_norm, (leaf(33, 4).T, plain(66)[::2]), {"eps": 0.1}),
        (rms_norm, (plain(0, 8), plain(8)), {}),
        (
            torch.ops.tests.rms_norm_backward,
            (*[plain(2, 8), plain(8)], *[plain(2, 8)] * 2, plain(8)),
            {},
        ),
        (affine, (leaf(2, 3), 2.5), {"delay": 1}),
        (accumulate, (plain(9), plain(9), SETTINGS), {"twice": True}),
        (accumulate, (plain(9, 2)[:, 0], plain(9), SETTINGS, plain(9)), {}),
    ]:
        assert set(torch.library.opcheck(operator, args, named).values()) == {"SUCCESS"}


def test_gradcheck(torch, leaf, rms_norm):
    double = partial(leaf, dtype=torch.float64)
    assert torch.autograd.gradcheck(rms_norm, (double(3, 37), double(37)))
    assert torch.autograd.gradcheck(rms_norm, (double(5, 4).T, double(5).detach(), 0.5))


def test_non_contiguous_inputs_and_updates(torch, leaf, rms_norm, accumulate):
    whole, weight = leaf(6, 7, 600), leaf(2, 300)
    for x in (whole[:, :, ::2], whole.transpose(0, 1)[..., :300], whole[:1, 0, :300].expand(4, -1)):
        got, want = (with_gradients(torch, f, x, weight[1]) for f in (rms_norm, torch_norm))
        torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)
    y = torch.zeros(4, 2, device="cuda")
    accumulate(y[:, 1], torch.ones(4, device="cuda"), SETTINGS)
    assert y.tolist() == [[0, 5]] * 4


def test_one_whole_graph_serves_every_shape(torch, leaf, rms_norm):
    compiled = torch.compile(lambda x, w: rms_norm(x.T, w), fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, columns in [(5, 300), (77, 41), (1000, 2048)]:
            x, weight = leaf(columns, rows), leaf(columns)
            want = with_gradients(torch, lambda x, w: torch_norm(x.T, w), x, weight)
            got = with_gradients(torch, compiled, x, weight)
            torch.testing.assert_close(got, want, atol=1e-3, rtol=1e-4)


def test_an_update_in_place_is_compiled(torch, leaf, accumulate):
    @torch.compile(fullgraph=True)
    def step(y, x):
        accumulate(y, x + 1, SETTINGS, twice=True)
        return y * 2

    y, x = torch.zeros(8, device="cuda"), torch.ones(8, device="cuda")
    assert step(y, x).tolist() == [40] * 8 and y.tolist() == [20] * 8


@pytest.mark.parametrize("way", ["torch.compile", "make_graphed_callables"])
def test_cuda_graphs_capture_forward_and_backward(torch, leaf, rms_norm, way):
    def norm(x, weight):
        return rms_norm(x, weight) * 1

    counters = torch._dynamo.utils.counters
    counters.clear()
    if way == "torch.compile":
        graphed = torch.compile(norm, fullgraph=True, mode="reduce-overhead")
    else:
        graphed = torch.cuda.make_graphed_callables(norm, (leaf(50, 300), leaf(300)))
    for _ in range(4):
        x, weight = leaf(50, 300), leaf(300)
        torch.compiler.cudagraph_mark_step_begin()
        got, want = (with_gradients(torch, f, x, weight) for f in (graphed, torch_norm))
        torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)
    assert not counters["inductor"]["cudagraph_skips"]


def test_errors_reach_the_caller(torch, leaf, rms_norm):
    with pytest.raises(rune_py.GpuError, match=r"rms_norm: .* shape \(7,\), .* to \(8,\)"):
        rms_norm(leaf(3, 8), leaf(7))
    with pytest.raises(TypeError, match="'weight' must hold float32, not float64"):
        rms_norm(leaf(3, 8), leaf(8, dtype=torch.float64))


def test_inference_mode_lazy_negation_and_a_dispatch_mode(torch, leaf, affine):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    x, seen = torch.ones(3, device="cuda"), []
    for _ in range(2):
        with torch.inference_mode():
            assert affine(x + 1, 2).tolist() == [5] * 3
        assert affine(torch._neg_view(x), 2).tolist() == [-1] * 3
        with Recorder():
            affine(x, 2)
    assert seen == [affine, affine]


@pytest.mark.parametrize("way", ["eager", "torch.compile", "tvm_ffi"])
def test_in_order_on_a_busy_side_stream(torch, leaf, ops, affine, tvm_ffi, way):
    exported = ops.affine["float32"].to_tvm_ffi()

    def work(x, delay):
        if way != "tvm_ffi":
            return affine(x * 5, 2.0, delay) + 1
        exported(y := torch.empty_like(x), x * 5, 2.0, delay)
        return y + 1

    work = torch.compile(work, fullgraph=True, dynamic=True) if way == "torch.compile" else work
    with torch.cuda.stream(side := torch.cuda.Stream()):
        for delay in (2, 2, SLOW_NS):
            x = torch.zeros(32, device="cuda", requires_grad=way != "tvm_ffi")
            torch.cuda._sleep(delay)
            y = work(x + 3, delay)
            gradient = torch.autograd.grad(y.sum(), x)[0] if x.requires_grad else None
            assert delay == 2 or not side.query()
            assert y.tolist() == [32] * 32
            assert gradient is None or gradient.tolist() == [10] * 32


def test_tvm_ffi_gives_scratch_memory_and_gets_errors(torch, ops, tvm_ffi):
    x, size = torch.ones(2**20, device="cuda"), 2**22
    affine = ops.affine["float32"].to_tvm_ffi()
    torch.cuda.reset_peak_memory_stats()
    affine(x, x, 2.0, 0)
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated() + size
    assert x.sum().item() == 3 * 2**20
    with pytest.raises(RuntimeError, match="affine: x has 3 elements"):
        affine(x, x[:3], 2.0, 0)
    with pytest.raises(TypeError, match="affine: argument 2 has another dtype"):
        affine(x, x.int(), 2.0, 0)


def test_tvm_ffi_with_a_named_stream_and_no_allocator(cupy, ops, tvm_ffi):
    affine = ops.affine["float32"].to_tvm_ffi()
    with cupy.cuda.Stream(non_blocking=True) as side:
        x = cupy.ones(32, "f")
        shared = tvm_ffi.from_dlpack(x)
        with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda:0"), side.ptr):
            for delay in (0, SLOW_NS):
                x += 1
                affine(shared, shared, 2.0, delay)
        assert not side.done
        assert x.tolist() == [13] * 32


def test_jit_vmap_and_grad(jax, ops):
    ours = rune_py.jax.operator(ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward)

    def theirs(x, weight, eps):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * weight

    def loss(norm):
        return lambda x, weight: jax.numpy.cos(norm(x.T, weight, eps=0.01)).sum()

    x, weight = floats(3, 300, 7), floats(3, 300)
    for transform, args in [
        (jax.jit, (x[0], weight[0])),
        (jax.grad, (x[0], weight[0])),
        (lambda f: jax.jit(jax.vmap(jax.grad(f, (0, 1)))), (x, weight)),
        (lambda f: jax.grad(lambda x, w: jax.vmap(f, (0, None))(x, w).sum(), 1), (x, weight[0])),
        (lambda f: jax.jit(jax.grad(jax.checkpoint(f), 1)), (x[0], weight[0])),
    ]:
        got, want = (jax.tree.leaves(transform(loss(f))(*args)) for f in (ours, theirs))
        for a, b in zip(got, want, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def test_jax_returns_an_updated_array_and_keeps_the_old(jax, ops):
    accumulate = rune_py.jax.operator(ops.accumulate)
    y, x, bias = (jax.numpy.asarray(whole_floats(300)) for _ in range(3))
    before = np.array(y)
    got = jax.jit(lambda y: accumulate(accumulate(y, x, SETTINGS), x, SETTINGS, bias, True))(y)
    np.testing.assert_array_equal(got, before + 15 * x + bias)
    np.testing.assert_array_equal(y, before)


def test_jax_runs_an_op_in_order_and_does_not_wait(jax, ops):
    affine = rune_py.jax.operator(ops.affine, outputs=lambda x: x)
    work = jax.jit(lambda x: affine(affine(x, 2, delay=SLOW_NS) * 5, 2, delay=SLOW_NS) + 1)
    for value in (1.0, 2.0):
        y = work(jax.numpy.full(32, value, "float32"))
        assert value == 1 or not y.is_ready()
        assert y.tolist() == [20 * value + 12] * 32


def test_jax_plans_scratch_memory_and_reports_errors(jax, ops):
    x = jax.numpy.ones(2**20)
    sized = rune_py.jax.operator(ops.affine, outputs=lambda x: x, scratch=lambda x: x.nbytes)
    assert jax.jit(lambda x: sized(x, 2))(x).sum() == 3 * 2**20
    for options, message in [
        ({"outputs": lambda x: x, "scratch": 2**20}, "affine: no scratch memory of 4194304 bytes"),
        ({"outputs": lambda: ((3,), "float32")}, "affine: x has 1048576 elements, and y has 3"),
    ]:
        with pytest.raises(Exception, match=message):
            rune_py.jax.operator(ops.affine, **options)(x, 2).block_until_ready()


@pytest.fixture(scope="module")
def roles():
    return rune_py.load(DATA / "roles.mojo", bindings=["square", "square_backward", "tally"])


def two_results(x):
    return x, (x.shape, "float32")


@pytest.mark.parametrize("needs_bias", [True, False])
def test_a_saved_result_and_an_optional_gradient(torch, leaf, roles, needs_bias):
    square = rune_py.torch.operator(
        "tests::square", roles.square, outputs=two_results, backward=roles.square_backward
    )
    for function in (square, torch.compile(lambda *a: square(*a), fullgraph=True)):
        x, bias = leaf(5), leaf(5, requires_grad=needs_bias)
        y, slope = function(x, bias)
        assert not slope.requires_grad
        (3 * y).sum().backward()
        torch.testing.assert_close((y, slope, x.grad), (x * x + bias, 2 * x, 6 * x))
        assert bias.grad.tolist() == [6] * 5 if needs_bias else bias.grad is None


def test_a_result_beside_an_update(torch, jax, roles):
    tally = rune_py.torch.operator("tests::tally", roles.tally, outputs=lambda x, state: x)
    state, x = torch.ones(2, device="cuda"), torch.full((2,), 3.0, device="cuda")
    assert tally(state, x).tolist() == [12] * 2 and state.tolist() == [4] * 2
    tally = rune_py.jax.operator(roles.tally, outputs=lambda x, state: x)
    got = jax.jit(tally)(jax.numpy.ones(2), jax.numpy.full(2, 3, "float32"))
    assert [array.tolist() for array in got] == [[12] * 2, [4] * 2]


def test_an_operator_that_is_made_again_runs_the_new_code(torch, leaf, ops):
    def make(op, backward):
        return rune_py.torch.operator("tests::again", op, outputs=lambda x: x, backward=backward)

    x, weight = leaf(3, 8), leaf(8)
    first = make(ops.affine, ops.affine_backward)
    pending = first(x, 2.0).sum()
    assert make(ops.affine, ops.affine_backward) is first
    second = make(ops.rms_norm, ops.rms_norm_backward)
    torch.testing.assert_close(first(x, 3.0), 3 * x + 1)
    torch.testing.assert_close(second(x, weight), torch_norm(x, weight), atol=1e-4, rtol=1e-4)
    assert torch.autograd.grad(pending, x)[0].unique().tolist() == [2]


def test_jax_maps_a_large_batch_with_the_scratch_of_one_call(jax, ops):
    affine = rune_py.jax.operator(ops.affine, outputs=lambda x: x)
    x = whole_floats(8192 * 2).reshape(8192, 2)
    np.testing.assert_array_equal(jax.vmap(lambda x: affine(x, 2))(x), 2 * x + 1)


def test_a_gradient_inside_shard_map(jax, ops):
    affine = rune_py.jax.operator(ops.affine, outputs=lambda x: x, backward=ops.affine_backward)
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.sharding.PartitionSpec("rows")
    mapped = jax.shard_map(lambda x: affine(x, 2), mesh=mesh, in_specs=rows, out_specs=rows)
    assert jax.jit(jax.grad(lambda x: mapped(x).sum()))(whole_floats(4)).tolist() == [2] * 4


def test_a_saved_result_in_jax(jax, roles):
    square = rune_py.jax.operator(roles.square, outputs=two_results, backward=roles.square_backward)
    x = whole_floats(5)
    dx, dbias = jax.jit(jax.grad(lambda x, b: 3 * square(x, b)[0].sum(), (0, 1)))(x, x)
    assert dx.tolist() == (6 * x).tolist() and dbias.tolist() == [6] * 5
