"""PyTorch, JAX and TVM FFI trace and call operators, as far as they can with no GPU."""

import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.helpers import DATA, TOP, call, write

import rune_py
from rune_py.build import BuildOptions, build

pytestmark = pytest.mark.frameworks
SETTINGS = (True, 0.5, -3, 2)
NORM = ["rms_norm[float32]", "rms_norm_backward[float32]"]
TIMES = """\
from rune.gpu import Queue

comptime In = Span[Float32, ImmutAnyOrigin]
comptime Out = Span[Float32, MutAnyOrigin]

def times(queue: Queue, y: Out, x: In, w: In):
    pass

def times_backward(queue: Queue, grad_x: Out, grad_w: Out, grad_y: In, x: In, w: In):
    pass
"""


@pytest.fixture(scope="module")
def ops():
    return rune_py.load(
        [DATA / "ops.mojo", TOP / "examples/rms_norm.mojo"],
        bindings=["accumulate", "affine[float32]", "evaluate", "largest", *NORM],
    )


@pytest.fixture(scope="module")
def rms_norm(ops, torch):
    return rune_py.torch.operator(
        "traced::rms_norm", ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward
    )


@pytest.fixture
def leaf(torch):
    """Makes a tensor that has a shape and no values."""
    torch._dynamo.reset()
    return partial(torch.empty, device="meta", requires_grad=True)


def test_the_schema_follows_from_the_origins(ops, torch, rms_norm):
    accumulate = rune_py.torch.operator("traced::accumulate", ops.accumulate)
    affine = rune_py.torch.operator("traced::affine", ops.affine, outputs=torch.empty_like)
    backward = torch.ops.traced.rms_norm_backward.default
    schemas = [str(op._schema) for op in (rms_norm, backward, accumulate, affine)]
    assert [re.sub(r"eps=[-.e\d]+", "eps", schema) for schema in schemas] == [
        "traced::rms_norm(Tensor x, Tensor weight, float eps) -> Tensor",
        "traced::rms_norm_backward(Tensor(a0!) grad_x, Tensor(a1!) grad_weight, Tensor grad_y, "
        "Tensor x, Tensor weight, float eps) -> ()",
        "traced::accumulate(Tensor(a0!) y, Tensor x, Scalar[] settings, Tensor? bias=None, "
        "bool twice=False) -> ()",
        "traced::affine(Tensor x, Scalar a, SymInt delay=0) -> Tensor",
    ]


def test_one_whole_graph_holds_forward_and_backward_for_every_shape(torch, leaf, rms_norm):
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    graphs = []

    def keep(graph, inputs):
        graphs.append(graph.code)
        return make_boxed_func(graph)

    @torch.compile(fullgraph=True, dynamic=True, backend=aot_autograd(fw_compiler=keep))
    def norm(x, weight):
        return rms_norm(x.T, weight=weight, eps=0.1)

    for rows, columns in [(5, 300), (77, 41)]:
        x, weight = leaf(columns, rows), leaf(columns)
        (y := norm(x, weight)).sum().backward()
        assert y.shape == (rows, columns) and y.T.is_contiguous()
        assert (x.grad.shape, weight.grad.shape) == (x.shape, weight.shape)
    forward, backward = graphs
    assert "traced.rms_norm.default" in forward and "traced.rms_norm_backward.default" in backward


def test_export_keeps_the_operator(torch, leaf, rms_norm):
    class Model(torch.nn.Module):
        def forward(self, x, weight):
            return rms_norm(x, weight)

    exported = torch.export.export(Model(), (leaf(4, 8), leaf(8)), dynamic_shapes=None)
    assert rms_norm in [node.target for node in exported.run_decompositions().graph.nodes]


def test_a_gradient_that_cannot_be_had_is_an_error(ops, torch, leaf, rms_norm):
    plain = rune_py.torch.operator("traced::plain", ops.rms_norm, outputs=lambda x: x)
    accumulate = rune_py.torch.operator("traced::accumulate", ops.accumulate)
    x, weight = leaf(2, 3), leaf(3)
    with pytest.raises(RuntimeError, match=r"no gradient for 'x': .* no `backward`"):
        plain(x, weight).sum().backward()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(rms_norm(x, weight).sum(), x, create_graph=True)[0].sum().backward()
    with pytest.raises(RuntimeError, match="writes in place"):
        accumulate(x, x, SETTINGS)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        dual = torch.autograd.forward_ad.make_dual(x.detach(), x.detach())
        rms_norm(dual, weight.detach())
    with pytest.raises(ValueError, match="is not on an NVIDIA GPU"):
        rms_norm(torch.ones(2, 3), torch.ones(3))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_wrong_registration_says_what_is_wrong(ops, torch, jax, framework):
    make = getattr(rune_py, framework).operator
    make = partial(make, "traced::wrong") if framework == "torch" else make
    for op, options, message in [
        (ops.evaluate, {}, "an operator is made from an op"),
        (ops.largest, {}, "returns a number"),
        (ops.affine, {"outputs": lambda y: y}, "no output left"),
        (ops.affine, {"outputs": lambda a, q: a}, "a rule takes (a, q)"),
        (ops.affine, {"outputs": (1, 2)}, "a rule is a function"),
        *[(ops.affine, {"backward": ops.affine_backward}, "updates (y)")] * (framework == "jax"),
        (ops.affine, {"outputs": lambda x: x, "backward": ops.rms_norm_backward}, "'grad_weight'"),
    ]:
        with pytest.raises(TypeError, match=re.escape(message)):
            make(op, **options)


def test_jit_vmap_and_grad_lower_to_calls_of_both_ops(ops, jax):
    norm = rune_py.jax.operator(ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward)
    step = jax.jit(jax.vmap(jax.grad(lambda x, w: (norm(x, w) ** 2).sum(), (0, 1)), (0, None)))
    x, weight = np.ones((4, 5, 30), np.float32), np.ones(30, np.float32)
    assert [got.shape for got in jax.eval_shape(step, x, weight)] == [(4, 5, 30), (4, 30)]
    text = step.trace(x, weight).lower(lowering_platforms=("cuda",)).as_text()
    called = re.findall(r"custom_call @rune_(\w+?)__float32", text)
    assert sorted(called) == ["rms_norm", "rms_norm_backward"]


def test_shard_map_and_vmap_give_right_values_with_scratch_for_one_call(jax):
    source = write("times.mojo", TIMES)
    printed = call(sys.executable, "-P", DATA / "transformed.py", source).stdout
    assert printed.split() == ["shard_map", "vmap"]


def test_xla_reaches_the_op_with_its_arguments_in_order(ops, jax):
    affine = rune_py.jax.operator(ops.affine, outputs=lambda x: x)
    with (
        jax.default_device(jax.devices("cpu")[0]),
        pytest.raises(Exception, match="affine: argument 1 is not on an NVIDIA GPU"),
    ):
        jax.jit(lambda x: affine(x, 2.0))(np.ones(3, np.float32)).block_until_ready()


def test_jax_refuses_a_wrong_call_while_it_traces(ops, jax):
    affine = rune_py.jax.operator(ops.affine["float32"], outputs=lambda x: x)
    x = np.ones(3, np.float32)
    with pytest.raises(TypeError, match="'a' is traced, and must be static"):
        jax.jit(affine)(x, 2.0)
    with pytest.raises(TypeError, match="'y' must hold float32, not int32"):
        jax.eval_shape(lambda x: affine(x, 2), x.astype(np.int32))
    with pytest.raises(RuntimeError, match="no gradient for 'x'"):
        jax.eval_shape(jax.grad(lambda x: affine(x, 2).sum()), x)


def test_tvm_ffi_gets_a_refusal_as_its_own_error(ops, tvm_ffi):
    affine, x = ops.affine["float32"].to_tvm_ffi(), tvm_ffi.from_dlpack(np.ones(3, np.float32))
    with pytest.raises(TypeError, match="affine: argument 1 is not on an NVIDIA GPU"):
        affine(x, x, 2.0, 0)
    with pytest.raises(TypeError, match="largest: argument 1 is out of range"):
        ops.largest.to_tvm_ffi()(-1)


def test_scratch_memory_comes_from_xla_and_goes_back(jax, tvm_ffi):
    import jax_tvm_ffi

    options = BuildOptions(shared=True, include=(TOP / "rune_py/_native/bridge",))
    library = build(DATA / "allocating.mojo", Path("allocating.so").absolute(), options).path
    function = tvm_ffi.load_module(str(library)).allocate_twice
    jax_tvm_ffi.register_ffi_target("twice", function, use_last_output_for_alloc_workspace=True)

    def run(size):
        results = [jax.ShapeDtypeStruct((n,), np.uint8) for n in (1, size)]
        with jax.default_device(jax.devices("cpu")[0]):
            return jax.block_until_ready(jax.ffi.ffi_call("twice", results)())

    run(1024)
    with pytest.raises(Exception, match=r"no scratch memory of 500 bytes: .*capacity 600"):
        run(600)
