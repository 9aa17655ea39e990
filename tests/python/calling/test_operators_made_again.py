"""An operator that is made again, in the same process or after an edit, runs only its new code.

The ops are never built. They get kernels for the CPU, or tensors with no values.
"""

import gc
import importlib
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest
from support.helpers import TOP, call, write

import rune_py

pytestmark = pytest.mark.frameworks
SOURCE = """\
from rune.gpu import Queue

comptime In[t: DType] = Span[Scalar[t], ImmutAnyOrigin]
comptime Out[t: DType] = Span[Scalar[t], MutAnyOrigin]

def times[t: DType](queue: Queue, y: Out[t], x: In[t], w: In[t]):
    pass

def back[t: DType](queue: Queue, grad_x: Out[t], grad_w: Out[t], grad_y: In[t], x: In[t], w: In[t]):
    pass

def swap[t: DType](queue: Queue, grad_w: Out[t], grad_x: Out[t], grad_y: In[t], x: In[t], w: In[t]):
    pass

def twice[t: DType](queue: Queue, y: Out[t], z: Out[t], x: In[t]):
    pass
"""
STEP = """
import sys, types, torch, rune_py
from torch._dynamo.utils import counters
backward, width = sys.argv[2], types.SimpleNamespace(value=int(sys.argv[3]))
ops = rune_py.load(sys.argv[1], arch="sm_80")
make = rune_py.torch.operator
times = make("demo::times", ops.times, outputs=lambda x: x, backward=getattr(ops, backward))
wide = make("demo::wide", ops.times, outputs=lambda x: ((width.value,), x.dtype))
torch.compiler.config.cache_key_tag = "mine"

def gradients(*given):
    names = [a.name for a in torch.ops.demo.times_backward.default._schema.arguments]
    got = dict(zip(names, given))
    got["grad_x"].copy_(got["grad_y"] * got["w"]), got["grad_w"].copy_(got["grad_y"] * got["x"])

library = torch.library.Library("demo", "FRAGMENT")
library.impl("times", lambda x, w: x * w, "CPU")
library.impl("times_backward", gradients, "CPU")
library.impl("wide", lambda x, w: x.new_zeros(width.value), "CPU")

def hits():
    return counters["aot_autograd"]["autograd_cache_hit"]

x, w = (torch.tensor([value], requires_grad=True) for value in (2.0, 3.0))
torch.compile(lambda x, w: times(x, w), fullgraph=True)(x, w).backward(torch.ones(1))
print(x.grad.item(), w.grad.item(), hits())
y = torch.compile(lambda x: wide(x, x), fullgraph=True)(torch.ones(1))
print(len(y), hits(), torch.compiler.config.cache_key_tag[:4])
"""
_namespaces = count()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("again") / "again.mojo", SOURCE)


@pytest.fixture(scope="module")
def ops(source):
    return rune_py.load(source, arch="sm_80")


@pytest.fixture
def space():
    return f"again{next(_namespaces)}"


@pytest.fixture
def make(torch, ops, space):
    def made(op=ops.times, name="times", outputs=lambda x: x, **options):
        operator = rune_py.torch.operator(f"{space}::{name}", op, outputs=outputs, **options)
        gc.collect()
        return operator

    return made


@pytest.fixture
def x(torch):
    return torch.empty(3, device="meta", requires_grad=True)


def called(torch, action):
    """Return the operators of Rune's that `action` dispatches to."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.extend([function] if function.namespace != "aten" else [])
            return function(*args, **(kwargs or {}))

    seen = []
    with Watcher():
        action()
    return seen


def first_argument(operator):
    return operator._schema.arguments[0].name


def test_the_disk_cache_serves_unchanged_code_and_nothing_else(torch, source):
    def run(*settings):
        env = {"TORCHINDUCTOR_CACHE_DIR": Path("cache").absolute()}
        return call(sys.executable, "-c", STEP, source, *settings, env=env).stdout.splitlines()

    assert run("back", 4) == ["3.0 2.0 0", "4 0 mine"]
    assert run("back", 4) == ["3.0 2.0 1", "4 2 mine"]
    assert run("back", 5) == ["3.0 2.0 1", "5 1 mine"]
    assert run("swap", 5) == ["3.0 2.0 0", "5 0 mine"]


def test_the_key_holds_a_rules_code_closure_and_globals(torch, make):
    def tag(text, enclosed=1, known=1):
        scope = {"known": known, "helper": None}
        exec("def helper(): return known", scope)
        make(outputs=eval(f"lambda enclosed: lambda x: {text}", scope)(enclosed))
        return torch.compiler.config.cache_key_tag

    text = "((enclosed, helper()), x.dtype)"
    assert tag(text) == tag(text)
    assert len({tag(text), tag(text, enclosed=2), tag(text, known=2), tag("x"), tag("x.T")}) == 5


def test_a_held_operator_and_a_compiled_function_run_the_new_code(torch, make, space, x):
    first = make()
    compiled = torch.compile(lambda x: first(x, x).shape[0], backend="eager", fullgraph=True)
    assert compiled(x) == 3
    second = make(outputs=lambda x: ((7,), x.dtype))
    assert first is second is getattr(torch.ops, space).times.default
    assert first(x, x).shape == (7,) and compiled(x) == 7


def test_with_another_schema_a_held_operator_keeps_its_code(torch, ops, make, space, x):
    first = make(backward=ops.back)
    packet = first.overloadpacket
    compiled = torch.compile(lambda x: first(x, x), backend="aot_eager", fullgraph=True)
    assert compiled(x).shape == (3,) and called(torch, lambda: first(x, x)) == [first]
    for _ in range(2):
        second = make(ops.twice, outputs=lambda x: (x, x))
        assert second is packet.default and packet is getattr(torch.ops, space).times
        assert len(second(x)) == len(packet(x)) == 2 and called(torch, lambda: packet(x)) == [
            second
        ]
        for function in (compiled, lambda x: first(x, x)):
            assert torch.autograd.grad(function(x).sum(), x)[0].shape == (3,)
        make()
        assert len(second(x)) == 2


def test_a_kernel_of_the_users_stays_with_the_name(torch, ops, make, space):
    first, one = make(), torch.ones(1)
    library = torch.library.Library(space, "FRAGMENT")
    library.impl("times", lambda *given: given[0] * 2 if given[1:] else (one + 1, one + 2), "CPU")
    assert called(torch, lambda: first(one, one)) == [first] and make()(one, one) == 2
    second = make(ops.twice, outputs=lambda x: (x, x))
    assert second(one) == (2, 3) and called(torch, lambda: second(one)) == [second]


def test_a_pending_graph_keeps_the_backward_op_of_its_forward_call(torch, ops, make, x):
    loss = make(backward=ops.back)(x, x).sum()
    times = make(backward=ops.swap)
    for pending, first in [(loss, "grad_x"), (times(x, x).sum(), "grad_w")]:
        assert list(map(first_argument, called(torch, pending.backward))) == [first]


def test_a_pending_compiled_graph_is_refused_if_its_backward_op_has_changed(torch, ops, make, x):
    times = make(backward=ops.back)
    step = torch.compile(lambda x: times(x, x).sum(), backend="aot_eager", fullgraph=True)
    first, second = step(x), step(x)
    make(backward=ops.back)
    first.backward()
    make(backward=ops.swap)
    with pytest.raises(RuntimeError, match="times has been changed since this compiled forward"):
        second.backward()
    step(x).backward()


def test_a_pending_graph_still_finds_a_kernel_for_the_cpu(torch, ops, make, space):
    times, x = make(backward=ops.back), torch.ones(1, requires_grad=True)
    library = torch.library.Library(space, "FRAGMENT")
    library.impl("times", lambda x, w: x * w, "CPU")
    library.impl("times_backward", lambda a, b, *_: (a.fill_(2), b.fill_(3), None)[2], "CPU")
    loss = times(x, x).sum()
    make(backward=ops.back)
    assert torch.autograd.grad(loss, x) == (5,)


def test_a_backward_op_may_be_removed_and_added(ops, make, x):
    loss = make(backward=ops.back)(x, x).sum()
    times = make()
    loss.backward()
    with pytest.raises(RuntimeError, match="no `backward`"):
        times(x, x).sum().backward()
    make(backward=ops.swap)
    times(x, x).sum().backward()
    assert x.grad.shape == (3,)


@pytest.mark.parametrize("is_users_first", [True, False])
def test_the_users_own_operator_gets_the_name_of_a_backward(torch, ops, make, x, is_users_first):
    times = None if is_users_first else make(backward=ops.back)
    own = make(ops.swap, "times_backward", None)
    times = times or make(backward=ops.back)
    assert own.name().endswith("::times_backward") and first_argument(own) == "grad_w"
    assert list(map(first_argument, called(torch, times(x, x).sum().backward))) == ["grad_x"]


def test_a_failure_changes_nothing(torch, ops, make, space, x):
    times = make(backward=ops.back)
    with pytest.raises(TypeError, match="matches nothing"):
        make(backward=ops.twice)
    library = torch.library.Library(space, "FRAGMENT")
    library.define("theirs(Tensor x) -> Tensor")
    with pytest.raises(ValueError, match="theirs is already another library's operator"):
        make(name="theirs", backward=ops.back)
    assert not hasattr(getattr(torch.ops, space), "theirs_backward")
    assert torch.autograd.grad(times(x, x).sum(), x)[0].shape == (3,)


def test_copies_of_the_call_side_share_names_and_the_key(torch, ops, make, space, x, monkeypatch):
    shutil.copytree(TOP / "rune_py/calling", "wheel/_rune/calling")
    shutil.copytree(TOP / "rune_py/_cuda", "wheel/_rune/_cuda")
    shutil.copy(TOP / "rune_py/_errors.py", "wheel/_rune")
    Path("wheel").rename(space)
    monkeypatch.syspath_prepend(Path.cwd())
    copy = importlib.import_module(f"{space}._rune.calling")
    op = object.__new__(copy.OpTemplate)
    vars(op).update(vars(ops.times), _run_dry=ops.times._run_dry)
    monkeypatch.setattr(copy.arrays, "Array", rune_py.calling.arrays.Array)

    first, tags = make(), [torch.compiler.config.cache_key_tag]
    assert make(op, outputs=lambda x: ((7,), x.dtype)) is first and first(x, x).shape == (7,)
    tags.append(torch.compiler.config.cache_key_tag)
    for module in ("torch_registry", "torch"):
        importlib.reload(sys.modules[f"{copy.__name__}.{module}"])
    assert make(op) is first and first(x, x).shape == (3,)
    assert tags[1] != tags[0] == torch.compiler.config.cache_key_tag
    monkeypatch.setattr("rune_py.calling.torch_registry.registry.needs_pdl_fence", True)
    assert make(op) is first and torch.compiler.config.cache_key_tag not in tags
