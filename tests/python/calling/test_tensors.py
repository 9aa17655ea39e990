"""Tensors, lists of them and random keys as arguments, as far as they go with no GPU."""

import re

import numpy as np
import pytest
from support.examples import load_examples, settings
from support.fake_arrays import WithExchange
from support.helpers import rune_json, write

import rune_py
from rune_py import NoGpuError

pytestmark = pytest.mark.usefixtures("without_a_gpu")


@pytest.fixture(scope="module")
def ops():
    return load_examples(arch="sm_80", bindings=["dropout_add[float32]", "adamw[float32]"])


def floats(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize("kind", [np.asarray, WithExchange])
def test_one_binding_takes_every_shape_and_view(ops, kind):
    for x in (floats(), floats(0), floats(3, 4).T, floats(2, 3, 4)[:, ::-1, ::2], floats(*[1] * 8)):
        for key in (2**64 - 1, kind(np.zeros(2, np.int32))):
            with pytest.raises(NoGpuError):
                ops.dropout_add(kind(x), kind(x), kind(x), 0.5, key)
        with pytest.raises(NoGpuError):
            ops.adamw([kind(x)] * 300, (kind(x),), [], [kind(x)], 1)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": floats(*[1] * 9)}, ValueError, "'x' has 9 axes, and a Tensor has at most 8"),
        ({"y": np.broadcast_to(floats(), 2)}, ValueError, "'y' is read-only"),
        ({"key": -1}, OverflowError, "'key' is -1"),
        ({"key": floats(2)}, TypeError, "'key' must hold int32"),
        ({"key": np.zeros(3, np.int32)}, ValueError, "an integer or an array of shape (2,)"),
    ],
)
def test_a_bad_tensor_or_key_is_named(ops, changes, error, message):
    given = {"y": floats(2), "x": floats(2), "residual": floats(2), "p": 0.5, "key": 1}
    with pytest.raises(error, match=re.escape(message)):
        ops.dropout_add["float32"](**given | changes)


def test_a_bad_list_is_named(ops):
    good = [floats(2), floats(3)]
    with pytest.raises(TypeError, match="'means' must be a list of arrays, not ndarray"):
        ops.adamw(good, floats(2, 2), good, good, 1)
    with pytest.raises(TypeError, match=re.escape("'grads[1]' must hold float32, not float64")):
        ops.adamw(good, good, good, [good[0], np.zeros(3)], 1)


@pytest.mark.frameworks
def test_pytorch_draws_a_key_with_an_operator_of_its_own(ops, torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    dropout = rune_py.torch.operator(
        "tensors::dropout", ops.dropout_add, **settings(ops, "dropout_add")
    )

    def gradient(x):
        return torch.autograd.grad(dropout(x, x.detach(), 0.5).sum(), x)

    graph = make_fx(gradient)(torch.empty(3, 4, device="meta").T.requires_grad_()).graph
    (key,) = (node for node in graph.nodes if "randint" in str(node.target))
    assert [str(user.target) for user in key.users] == [
        "tensors.dropout.default",
        "tensors.dropout_backward.default",
    ]
    assert not re.search("clone|contiguous", str(graph))


@pytest.mark.frameworks
def test_pytorch_updates_lists_in_place(ops, torch):
    adamw = rune_py.torch.operator("tensors::adamw", ops.adamw)
    assert "Tensor(a0!)[] params" in str(adamw._schema) and "Tensor[] grads" in str(adamw._schema)
    some = [torch.empty(3, device="meta")]
    assert adamw(some, some, some, some, 1) is None
    with pytest.raises(RuntimeError, match="writes in place"):
        adamw([some[0].clone().requires_grad_()], some, some, some, 1)
    with pytest.raises(TypeError, match="can update a list only in place"):
        rune_py.torch.operator("tensors::other", ops.adamw, outputs=lambda grads: grads)


@pytest.mark.frameworks
def test_jax_traces_keys_and_lists(ops, jax):
    x, dropout = floats(3, 4), rune_py.jax.operator(ops.dropout_add, outputs=lambda x: x)
    for key in (jax.random.key(0), jax.random.PRNGKey(0), jax.random.key(0, impl="rbg")):
        assert jax.eval_shape(lambda key: dropout(x, x, 0.5, key), key).shape == (3, 4)
    with pytest.raises(TypeError, match="'key' must be an array, not int"):
        dropout(x, x, 0.5, 7)
    some, adamw = [x, floats(5)], rune_py.jax.operator(ops.adamw)
    updated = jax.eval_shape(lambda some: adamw(some, some, some, some, 1), some)
    assert [[a.shape for a in each] for each in updated] == [[(3, 4), (5,)]] * 3


NAMED = """
from rune.gpu import Queue, open_gpu
from rune.gpu.kernels import Indices, sum, transform

comptime Floats = Span[Float32, MutAnyOrigin]

def halve(queue: Queue, x: Floats) raises:
    def of_element(x: Float32) -> Float32:
        return x / 2
    transform(queue, of_element, x[:1], Indices(1))
    sum(queue, x[:1], x)

def triple(queue: Queue, x: Floats) raises:
    var factor = Float32(len(x))
    def of_element(x: Float32) {var factor} -> Float32:
        return x * factor
    transform(queue, of_element, x[:1], Indices(1))
    sum(queue, x[:1], x)
"""
MAIN = """
def main() raises:
    var ctx = open_gpu()
    var buffer = ctx.enqueue_create_buffer[.float32](4)
    var x = Floats(unsafe_ptr=buffer.unsafe_ptr().as_unsafe_any_origin(), length=4)
    halve(ctx, x)
    triple(ctx, x)
"""


@pytest.mark.parametrize(
    ("main", "names"),
    [
        ("", {"halve_transform", "triple_transform", "rune_sum"}),
        (MAIN, {"named_of_element_transform", "triple_transform", "rune_sum"}),
    ],
    ids=["library", "program"],
)
def test_a_kernel_is_named_after_its_op(main, names):
    """Both ops launch the same `sum`. Mojo does not say what encloses a plain function."""
    kernels = rune_json("inspect", write("named.mojo", NAMED + main), "--arch", "sm_80")["kernels"]
    assert {kernel["name"] for kernel in kernels} == names
