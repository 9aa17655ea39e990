"""Ops, as far as they go with no GPU."""

import ast
import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.fake_arrays import WithExchange
from support.helpers import DATA, TOP, call, rune, write

import rune_py
from rune_py import NoGpuError, kernels
from rune_py.interop import Op, OpTemplate, jit

pytestmark = pytest.mark.usefixtures("without_a_gpu")
SETTINGS = (True, (0.5, -3), 2)
BINDINGS = ["affine[float32]", "affine[int32]", "accumulate", "evaluate", "on_context", "largest"]


@pytest.fixture(scope="module")
def ops():
    return rune_py.load(DATA / "ops.mojo", arch="sm_80", bindings=BINDINGS)


def floats(length=4):
    return np.zeros(length, np.float32)


@pytest.mark.parametrize("kind", [np.asarray, WithExchange])
def test_a_valid_call_says_that_there_is_no_gpu(ops, kind):
    x = kind(floats())
    for valid in (
        lambda: ops.affine(x, x, 2),
        lambda: ops.affine["float32"](x, a=2, x=x, delay=5),
        lambda: pickle.loads(pickle.dumps(ops.affine["float32"]))(x, x, 2),
        lambda: ops.accumulate(x, x, SETTINGS),
        lambda: ops.accumulate(x, x, (True, 0.5, -3, 2), x, twice=True),
        lambda: ops.accumulate(x, x, {"negate": 0, "line": [1, 2], "times": 3}, None),
        lambda: ops.evaluate(x, None, SETTINGS, False, count=4),
        lambda: ops.on_context.bench(x, x, 0),
        lambda: ops.largest(2**64 - 1),
    ):
        with pytest.raises(NoGpuError):
            valid()
    assert isinstance(ops.affine, OpTemplate) and isinstance(ops.largest, Op)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": None}, TypeError, "'x' must be a NumPy array or a GPU array, not NoneType"),
        ({"bias": np.zeros(4)}, TypeError, "'bias' must hold float32, not float64"),
        ({"y": floats(8)[::2]}, ValueError, "'y' must have strides (1,)"),
        ({"y": np.broadcast_to(floats(1), 1)}, ValueError, "'y' is read-only"),
        ({"twice": 2}, OverflowError, "'twice' is 2"),
        ({"settings": (True, 1)}, TypeError, "with the fields (negate, line, times)"),
        ({"settings": {"negate": True}}, TypeError, "with the fields (negate, line, times)"),
        ({"settings": (1, (1, 2**15), 1)}, OverflowError, "field 'line' field 'shift' is 32768"),
        ({"settings": (1, (1, 1), 0.5)}, TypeError, "field 'times' must be an integer"),
        ({"grid": 1}, TypeError, "'grid' is not one"),
    ],
)
def test_a_wrong_call_is_refused_by_name(ops, changes, error, message):
    with pytest.raises(error, match=re.escape(message)):
        ops.accumulate(**{"y": floats(), "x": floats(), "settings": SETTINGS, **changes})


def test_what_cannot_be_an_op_says_why(ops):
    with pytest.raises(TypeError, match="argument 'text' is a String, which cannot be passed"):
        ops.takes_text  # noqa: B018
    with pytest.raises(TypeError, match=r"cannot be an op: .* 'x' is not complete"):
        ops.takes_any_span  # noqa: B018


def test_the_tuned_kernels_check_their_arrays_first():
    square = np.zeros((4, 4), np.float32)
    for function, args, out, error, message in [
        (kernels.matmul, (square, square[:3]), None, ValueError, "shapes (4, 4) and (3, 4)"),
        (kernels.matmul, (square, square), square[0], ValueError, "'out' must have shape (4, 4)"),
        (kernels.matmul, (square, square[0, :3]), None, ValueError, "shapes (4, 4) and (3,)"),
        (kernels.matmul, (square[:2, None], square[:3, :, None]), None, ValueError, "(2, 1, 4)"),
        (kernels.matmul, (square[None], square), None, NoGpuError, "matmul needs an NVIDIA GPU"),
        (kernels.matmul, [square.astype(int)] * 2, None, TypeError, "does not take int64"),
        (kernels.add, (square, square.astype("e")), None, TypeError, "float16 and float32"),
        (kernels.add, (square, square[0]), None, ValueError, "the shapes differ"),
        (kernels.add, (square, [1]), None, TypeError, "'b' must be a NumPy, CuPy or PyTorch"),
        (kernels.sum, (square,), np.zeros(()), TypeError, "'out' must hold float32, not float64"),
        (kernels.sum, (square,), None, NoGpuError, "sum needs an NVIDIA GPU"),
        (kernels.dot, (square, square[0]), None, ValueError, "dot: the shapes differ"),
        (kernels.argmax, (square[:0],), None, ValueError, "argmax: the array is empty"),
        (kernels.min, (square,), np.zeros((), int), TypeError, "'out' must hold float32"),
        (kernels.cumsum, (square,), None, ValueError, "one dimension, and the shape is (4, 4)"),
        (kernels.select, (square, square), None, TypeError, "'mask' must hold bool, not float32"),
        (kernels.sort, (square,), None, ValueError, "sort takes one dimension"),
        (kernels.sort_pairs, (square[0], square), None, ValueError, "the shapes differ"),
    ]:
        with pytest.raises(error, match=re.escape(message)):
            function(*args, **({} if out is None else {"out": out}))


def test_the_call_side_imports_only_the_standard_library():
    optional = {"torch.py": {"torch"}, "jax.py": {"jax", "numpy", "jax_tvm_ffi", "tvm_ffi"}}
    optional |= {path.name: {"torch"} for path in TOP.glob("rune_py/calling/torch_*.py")}
    optional |= {"compiled.py": {"tvm_ffi"}, "torch_pickling.py": {"cloudpickle"}}
    for path in [*TOP.glob("rune_py/calling/*.py"), *TOP.glob("rune_py/_cuda/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        named = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
        named += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
        foreign = {name.partition(".")[0] for name in named} - sys.stdlib_module_names
        assert foreign == optional.get(path.name, set()), path.name


def test_a_copy_of_the_call_side_works_under_another_name(ops, no_gpu):
    shutil.copytree(TOP / "rune_py/calling", "another/calling")
    shutil.copytree(TOP / "rune_py/_cuda", "another/_cuda")
    for name in ("_errors.py", "pickles.py"):
        shutil.copy(TOP / "rune_py" / name, "another")
    Path("op").write_bytes(pickle.dumps(ops.largest, 0).replace(b"crune_py.", b"canother."))
    script = "import pickle; pickle.load(open('op', 'rb'))(1)"
    printed = call(sys.executable, "-S", "-c", script, env=no_gpu, status=1).stderr
    assert "another._errors.NoGpuError: largest needs an NVIDIA GPU" in printed


@pytest.mark.slow
def test_a_bundle_serves_c_with_a_header_and_no_other_library():
    bound = ["--kernel", "affine[float32]", "--kernel", "affine[int32]"]
    bound += ["--exclude", "takes_text", "--exclude", "takes_any_span"]
    rune("bundle", DATA / "ops.mojo", "--python", "--arch", "sm_80", *bound, "-o", "out")
    library = Path("out/lib/libops_sm_80.so").absolute()
    assert "libtvm_ffi" not in call("patchelf", "--print-needed", library).stdout
    call("cc", DATA / "caller.c", "-o", "caller", "-Iout/include", library, "-Wl,-rpath,out/lib")
    assert call("./caller").stdout == "-1 1 affine: argument 4 is missing\n"
    with pytest.raises(NoGpuError):
        rune_py.load("out").total(floats())


TWO_KERNELS = """
def first[n: Int](values: Pointer[Int32, MutAnyOrigin]):
    values[] = VALUE + Int32(n)

def second(values: Pointer[Int32, MutAnyOrigin]):
    values[] = VALUE
"""


@pytest.mark.slow
def test_what_was_used_before_an_edit_is_built_together_after_it(monkeypatch, tmp_path):
    built, build = [], jit.build_libraries

    def recorded(snapshot, batch, archs):
        built.append([binding.expression for binding in batch])
        return build(snapshot, batch, archs)

    def load(value):
        built.clear()
        # The name keeps this test's history apart from that of its earlier runs.
        name = f"m{abs(hash(tmp_path))}.mojo"
        return rune_py.load(write(name, TWO_KERNELS.replace("VALUE", value)), arch="sm_80")

    monkeypatch.setattr(jit, "build_libraries", recorded)
    module = load("1000")
    module.first[1], module.first[2]
    assert built == [["first[n=1]"], ["first[n=2]"]]
    module = load("2000")
    assert b" 2002;" in module.first[2]._builds["sm_80"]
    assert built == [["first[n=1]", "first[n=2]"]]


@pytest.mark.slow
def test_debug_adds_line_tables_that_name_the_users_file():
    source = write("lines.mojo", TWO_KERNELS.replace("VALUE", "7"))
    code = rune_py.load(source, arch="sm_80", debug=True).second._builds["sm_80"]
    assert re.search(rb"\.loc\s+\d+ 6 ", code)
    assert re.search(rb'\.file\s+\d+ "' + re.escape(bytes(Path.cwd())) + rb'/+lines\.mojo"', code)
