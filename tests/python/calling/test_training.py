"""Operators in training code. On the CPU they run their references."""

import copy
import io
import pickle
import sys
from functools import partial
from pathlib import Path

import pytest
from support import references
from support.helpers import DATA, TOP, call, write

import rune_py

FILES = [DATA / "training.mojo", TOP / "examples/rms_norm.mojo"]
reference = partial(references.rms_norm, eps=1e-6)


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.frameworks),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def device(request):
    return request.param


@pytest.fixture
def random(torch, device):
    torch.manual_seed(0)
    torch._dynamo.reset()
    return partial(torch.randn, device=device)


@pytest.fixture(scope="module")
def ops():
    return rune_py.load(FILES)


@pytest.fixture
def make_norm(ops, torch):
    defaults = {"backward": ops.rms_norm_backward, "reference": references.rms_norm}
    return lambda **options: rune_py.torch.operator(
        "trained::norm", ops.rms_norm, outputs=lambda x: x, **defaults | options
    )


def gradients(torch, function, *inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    return y, *torch.autograd.grad(y.sin().sum(), leaves)


@pytest.mark.parametrize(
    ("policy", "given", "wanted"),
    [
        ("first", "bfloat16", "bfloat16"),
        ("first", "float32", "float32"),
        ("lower", "float32", "bfloat16"),
        ("float32", "bfloat16", "float32"),
    ],
)
def test_autocast_takes_a_float32_weight(torch, device, random, make_norm, policy, given, wanted):
    norm = make_norm(autocast=policy)
    x, weight = random(4, 64).to(getattr(torch, given)), random(64)
    exact = gradients(torch, reference, x.float(), weight)
    for function in (norm, torch.compile(norm, fullgraph=True, backend="aot_eager")):
        with torch.autocast(device, torch.bfloat16):
            y, grad_x, grad_weight = got = gradients(torch, function, x, weight)
        assert y.dtype == getattr(torch, wanted)
        assert (grad_x.dtype, grad_weight.dtype) == (x.dtype, weight.dtype)
        torch.testing.assert_close(got, exact, atol=0.1, rtol=0.05, check_dtype=False)
    with pytest.raises(TypeError, match="'weight' must hold bfloat16, not float32"):
        norm(x.bfloat16(), weight)


@pytest.mark.parametrize("sharding", [(), [{"x": 0, "y": 0}], [{"x": 3, "y": 3}]])
def test_torch_func_gives_each_samples_gradients(torch, random, make_norm, sharding):
    def transformed(norm):
        grad = torch.func.grad(lambda x, weight: norm(x, weight).sin().sum(), (0, 1))
        return (
            grad(x[0], weights[0]),
            torch.vmap(grad, (0, None))(x, weights[0]),
            torch.vmap(norm, (1, None))(x, weights[0]),
            torch.vmap(norm)(x, weights),
            torch.vmap(norm, (0, None))(x[0], weights[0]),
            torch.func.jacrev(norm)(x[0], weights[0]),
        )

    x, weights = random(3, 2, 16), random(3, 16)
    got = transformed(make_norm(sharding=sharding))
    torch.testing.assert_close(got, transformed(reference), atol=1e-4, rtol=1e-4)


def test_a_python_backward_has_second_derivatives(torch, random, make_norm):
    def backward(grad_y, x, weight, eps):
        normed = norm(x, torch.ones_like(weight), eps)
        scaled, scale = grad_y * weight, (x * x).mean(-1, keepdim=True).add(eps).rsqrt()
        grad_x = scale * (scaled - normed * (scaled * normed).mean(-1, keepdim=True))
        return grad_x, (grad_y * normed).sum(0)

    norm = make_norm(backward=backward)
    inputs = [random(*shape, dtype=torch.float64, requires_grad=True) for shape in ([3, 5], [5])]
    assert torch.autograd.gradcheck(norm, inputs) and torch.autograd.gradgradcheck(norm, inputs)
    compiled = torch.compile(norm, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(gradients(torch, f, *inputs) for f in (compiled, reference)))


@pytest.mark.frameworks
def test_no_second_derivative_ignores_saved_statistics(torch):
    def reference(x):
        means, scales = x.mean(-1), x.var(-1, unbiased=False).rsqrt()
        return (x - means[..., None]) * scales[..., None], means, scales

    def make(backward):
        statistics = lambda x: (x.shape[:-1], x.dtype)  # noqa: E731
        return rune_py.torch.operator(
            "trained::layer_norm",
            ops.layer_norm,
            outputs=lambda x: (x, statistics(x), statistics(x)),
            backward=backward,
            reference=reference,
        )

    ops = rune_py.load(TOP / "examples/layer_norm.mojo")
    x, weight = torch.randn(3, 5, requires_grad=True), torch.ones(5)
    y = make(lambda grad_y, x, scales: grad_y * scales[..., None])(x, weight, weight)[0]
    [first] = torch.autograd.grad(y.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="reads 'scales' and takes no 'grad_scales'"):
        torch.autograd.grad(first.sum(), x)

    norm = make(ops.layer_norm_backward)
    got, wanted = (
        torch.vmap(torch.func.grad(lambda x, f=f: f(x)[0].sin().sum()))(x)
        for f in (lambda x: norm(x, weight, weight), reference)
    )
    torch.testing.assert_close(got, wanted)


def test_an_update_in_place_has_a_gradient(ops, torch, random):
    def with_update(exp_, x):
        y = x * 2
        exp_(y[:, 1:])
        return y

    x = random(4, 5)
    for backward in (ops.exp_in_place_backward, lambda grad_x, x: grad_x * x):
        exp_ = rune_py.torch.operator(
            "trained::exp_", ops.exp_in_place, backward=backward, reference=torch.exp
        )
        got, wanted = (gradients(torch, partial(with_update, f), x) for f in (exp_, torch.exp_))
        torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-4)
        batched = torch.vmap(partial(with_update, exp_))
        got = gradients(torch, lambda x, batched=batched: batched(x[:, None])[:, 0], x)
        torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-4)


def test_results_and_gradients_keep_the_memory_format(ops, torch, random):
    double = rune_py.torch.operator(
        "trained::double",
        ops.double,
        outputs=lambda x: x,
        backward=ops.double_backward,
        reference=lambda x: 2 * x,
    )
    x = random(2, 3, 4, 5).to(memory_format=torch.channels_last)
    for function in (double, torch.compile(double, fullgraph=True, backend="aot_eager")):
        y, grad = gradients(torch, function, x)
        assert y.stride() == grad.stride() == x.stride() and torch.equal(y, 2 * x)


def test_a_model_that_holds_one_is_copied_and_saved(torch, random, make_norm):
    def backward(grad_y, x, weight):
        return {"weight": (grad_y * norm(x, torch.ones_like(weight))).sum(0)}

    model, x, norm = torch.nn.Module(), random(3, 8), make_norm(backward=backward)
    model.norm, model.weight = norm, torch.nn.Parameter(random(8))
    model.packet = torch.ops.trained.norm
    wanted, file = model.norm(x, model.weight), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for other in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.load(file, weights_only=False),
    ):
        assert other.norm is model.norm and other.packet is model.packet
        assert torch.equal(other.norm(x, other.weight), wanted)

    torch.save((model, x, wanted), "model.pt")
    script = """
import torch
model, x, wanted = torch.load("model.pt", weights_only=False)
(y := model.norm(x, model.weight)).sum().backward()
print(torch.equal(y, wanted), model.weight.grad.shape[0])
"""
    path = {"PYTHONPATH": DATA.parent}
    assert call(sys.executable, write("open.py", script), env=path).stdout == "True 8\n"


@pytest.mark.frameworks
def test_a_modules_operator_is_pickled_by_its_name(torch):
    definition = "norm = rune_py.torch.operator('named::norm', ops.rms_norm, outputs=lambda x: x)"
    write("layers.py", f"import rune_py\nops = rune_py.load({str(FILES[1])!r})\n{definition}\n")
    save = "import pickle, layers; pickle.dump(layers.norm, open('norm', 'wb'))"
    load = "import pickle; print(pickle.load(open('norm', 'rb')))"
    call(sys.executable, "-c", save)
    assert call(sys.executable, "-c", load).stdout == "named.norm.default\n"
    assert Path("norm").stat().st_size < 300


@pytest.mark.frameworks
def test_meta_and_fake_tensors_get_the_ops_own_checks(torch, make_norm):
    from torch._subclasses import FakeTensorMode

    norm = make_norm()
    for device, mode in (("meta", torch.no_grad()), ("cuda", FakeTensorMode())):
        with mode:
            x, weight, short = (torch.empty(*s, device=device) for s in ([4, 8], [8], [7]))
            assert norm(x, weight).shape == (4, 8)
            with pytest.raises(rune_py.GpuError, match=r"\(7,?\)"):
                norm(x, short)
            with pytest.raises(TypeError, match="'weight' must hold float32, not float16"):
                norm(x, torch.empty(8, device=device, dtype=torch.float16))


@pytest.mark.frameworks
def test_wrong_options_say_what_is_wrong(torch, make_norm):
    x = torch.ones(2, 3, requires_grad=True)
    for options, message in [
        ({"autocast": "half"}, "`autocast` is one of first, lower, float32"),
        ({"sharding": [{"x": 0}]}, "an axis or 'sum' for each that is written"),
        ({"backward": lambda grad_z: None}, "takes 'grad_z', which matches nothing"),
        ({"backward": lambda grad_y: {"weight": None}}, "no gradient for 'x'"),
        ({"reference": lambda x: x[0]}, r"gives 'y' the shape \(3,\)"),
        ({"reference": lambda x: (x, x)}, r"must return \(y\)"),
        ({"reference": lambda x: None}, r"must return \(y\), as tensors"),
        ({"reference": lambda x, *, eps=0: x}, "'eps' must be a positional parameter"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            make_norm(**options)(x, torch.ones(3)).sum().backward()


@pytest.mark.frameworks
def test_dtensors_on_two_processes(torch):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = ["--nproc-per-node=2", DATA / "sharded.py", FILES[1]]
    printed = call(sys.executable, *torchrun, *script, env={"PYTHONPATH": DATA.parent}).stdout
    assert printed.splitlines() == [
        "rows: S(0)",
        "columns: R",
        "no rule: R",
        "compiled: S(0)",
    ]
