"""Ops called from Python on a real GPU: their arguments, streams, scratch memory and errors."""

import multiprocessing
import sys
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.gpu_arrays import SLOW_NS, get, whole_floats
from support.gpu_libraries import library as library
from support.helpers import DATA, TOP, call, write
from support.leaks import assert_no_leak

import rune_py
from rune_py.interop import create_python_bundle

pytestmark = pytest.mark.gpu
DENSE, STRIDED = "(None, None)", "(None, None, strided)"
BOUND = ["affine[float32]", "affine[int32]"] + [
    f"copy_matrix[{to}, {source}]" for to in (DENSE, STRIDED) for source in (DENSE, STRIDED)
]
Line = namedtuple("Line", "slope shift")


@pytest.fixture(scope="module", params=[[], ["sm_80"]], ids=["local", "sm_80"])
def bundle(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    private = ["takes_text", "takes_any_span"]
    return create_python_bundle(
        DATA / "ops.mojo", folder, kernels=BOUND, exclude=private, archs=request.param
    ).path


@pytest.fixture(scope="module")
def ops(bundle):
    return rune_py.load(bundle)


# Where a library has a fast path, a function's second call takes it. So these call twice.


def test_an_op_with_two_launches_and_an_inferred_dtype(ops, put):
    for dtype, length in [("float32", 1000), ("int32", 77), ("float32", 300_001), ("int32", 0)]:
        x, y = whole_floats(length).astype(dtype), put(np.zeros(length, dtype))
        assert ops.affine(y, put(x), a=3) is None
        np.testing.assert_array_equal(get(y), 3 * x + 1)


@pytest.mark.parametrize("put", ["torch", "cupy"], indirect=True)
def test_a_span_takes_any_shape_and_only_dense_memory(ops, put):
    for shape in 2 * [(6, 5), (30,), (), (2, 0, 3)]:
        x = np.asarray(whole_floats(*shape))
        ops.affine(y := put(np.zeros(x.size, np.float32)), put(x), 2)
        assert y.tolist() == (2 * x + 1).ravel().tolist()
    for sparse in (put(whole_floats(6, 5)).T, put(whole_floats(60))[::2]):
        with pytest.raises(ValueError, match="'x' must have strides"):
            ops.affine(put(whole_floats(30)), sparse, 2)


def test_an_op_returns_its_number(ops, put):
    for length in (5, 1_000_003, 0):
        x = whole_floats(length)
        assert (got := ops.total(put(x))) == x.sum() and type(got) is float
    assert ops.largest(2**64 - 1) == 2**64 - 1


def test_an_error_has_its_text_and_spoils_nothing(ops, put):
    y = put(np.zeros(3, np.float32))
    for a in (1, 2):
        with pytest.raises(rune_py.GpuError, match=r"^affine: x has 4 elements, and y has 3$"):
            ops.affine(y, put(whole_floats(4)), a)
        ops.affine(y, put(np.ones(3, np.float32)), a)
        assert get(y).tolist() == [a + 1] * 3


@pytest.mark.parametrize(
    "settings",
    [
        (True, (0.5, -3), 2),
        (True, 0.5, -3, 2),
        {"negate": True, "line": Line(0.5, -3), "times": 2},
        SimpleNamespace(negate=True, line={"slope": 0.5, "shift": -3}, times=2),
    ],
)
def test_structs_bools_and_optional_arrays(ops, put, settings):
    x, bias = whole_floats(300), whole_floats(300)
    for _ in range(2):
        y = put(np.zeros(300, np.float32))
        ops.accumulate(y, put(x), settings)
        ops.accumulate(y, put(x), settings, None, True)
        ops.accumulate(y, put(x), settings, bias=put(bias))
        np.testing.assert_array_equal(get(y), 20 * x + bias)

        ops.evaluate(y, put(x), settings, False, count=300)
        ops.evaluate(y, None, settings, True, count=7, block=2)
        ops.evaluate(y, None, settings, True, count=0)
        np.testing.assert_array_equal(get(y), 6 - np.concatenate([np.arange(7), x[7:]]))


@pytest.mark.parametrize("put", ["numpy", "torch", "cupy"], indirect=True)
def test_any_strides_that_the_layout_leaves_to_run_time(ops, put):
    source = put(whole_floats(12, 20))
    views = [source, source.T, source[1::2, 2::3], source[:, :1]]
    if not hasattr(source, "is_cuda"):
        views += [source[::-1, ::-2], source[::-1]]
    for view in 2 * views:
        rows, columns = view.shape
        for dst in put(whole_floats(rows, columns)), put(whole_floats(columns, rows)).T:
            ops.copy_matrix(dst, view, count=rows * columns)
            assert dst.tolist() == view.tolist()


@pytest.mark.parametrize("named", [False, True], ids=["current", "named"])
@pytest.mark.parametrize("forks", [False, True], ids=["Queue", "DeviceContext"])
def test_an_op_is_in_order_on_a_busy_stream_and_the_host_does_not_wait(ops, library, named, forks):
    def op(y, x, delay, **options):
        if forks:
            ops.on_context(y, x, delay, **options)
        else:
            ops.affine(y, x, 2, delay=delay, **options)

    for delay in (0, SLOW_NS):
        with library.inside():
            x, y, z = (library.ones(32) for _ in range(3))
            ops.affine(x, x, 2, delay=delay)
            x *= 5
            if not named:
                op(y, x, delay)
        if named:
            op(y, x, delay, stream=library.side)
        with library.inside():
            z += y
        assert not (delay and library.is_idle())
        library.side.synchronize()
        assert z.tolist() == [32] * 32


def test_a_function_of_a_context_is_joined_even_if_it_raises(ops, library):
    with library.inside():
        x, y = library.ones(32), library.ones(32)
        with pytest.raises(rune_py.GpuError, match="an odd delay"):
            ops.on_context(y, x, SLOW_NS + 1)
        assert (y + 1).tolist() == [4] * 32


def test_scratch_memory_is_the_callers(ops, library):
    size = 2**28
    with library.inside():
        x = library.ones(1)
        # Each library gives a freed block to the next request of its size on the same stream.
        block = library.ones(size // 4)
        address = block.data_ptr() if hasattr(block, "data_ptr") else block.data.ptr
        del block
        assert [ops.scratch_address(x, size) for _ in range(2)] == [address] * 2
    assert ops.scratch_address(x, size, stream=library.side) == address
    # This comes last, since a library that runs out of memory gives up its freed blocks.
    with library.inside(), pytest.raises(library.out_of_memory):
        ops.scratch_address(x, 2**45)


@pytest.mark.parametrize("forks", [False, True], ids=["Queue", "DeviceContext"])
def test_capture_in_a_cuda_graph(ops, library, forks):
    op = partial(ops.on_context, delay=0) if forks else partial(ops.affine, a=2)
    replay = []
    with library.inside():
        x = library.ones(5000)
        op(x, x)
        with library.capture(replay):
            op(x, x)
        # These would take the graph's scratch memory, if it had been given back.
        others = [library.ones(5000) for _ in range(8)]
        replay[0]()
        replay[0]()
        assert x.tolist() == [15] * 5000
        assert all(other.tolist() == [1] * 5000 for other in others)


def test_a_graph_captures_the_first_call_of_a_process(bundle):
    script = """
import sys, torch, rune_py
op, x, graph = rune_py.load(sys.argv[1]).affine, torch.ones(5000).cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    op(x, x, 2)
graph.replay()
graph.replay()
assert x.tolist() == [7] * 5000
"""
    call(sys.executable, "-c", script, bundle)


def count_up(op, times, put=np.array):
    x = put(np.zeros(32, np.float32))
    for _ in range(times):
        op(x, x, 1)
    return get(x).tolist()


def test_threads_with_streams_of_their_own(ops, torch):
    def work(times):
        with torch.cuda.stream(torch.cuda.Stream()):
            return count_up(ops.affine, times, lambda a: torch.tensor(a, device="cuda"))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(900, 908))) == [[n] * 32 for n in range(900, 908)]


def test_workers_run_pickled_ops(ops):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for op in (ops.affine, ops.affine["float32"]):
            assert pool.submit(count_up, op, 2).result() == [2] * 32


def test_100_000_calls_leak_nothing(ops, library):
    def repeat(count):
        for i in range(count):
            ops.affine(x, x, 0)
            ops.on_context(x, x, 0)
            if i % 4 == 0:
                with pytest.raises(rune_py.GpuError):
                    ops.affine(x, short, 0)

    with library.inside():
        x, short = library.ones(32), library.ones(3)
        assert_no_leak(repeat, 50_000, host_limit=2_000_000)


def test_bench_times_the_whole_op(ops, put):
    x = put(whole_floats(32))
    assert ops.affine.bench(x, x, 0, delay=1_000_000).median_ns == pytest.approx(2e6, rel=0.05)


def test_after_an_edit_the_new_kernel_runs_beside_the_old(torch):
    text = (DATA / "ops.mojo").read_text()
    versions = []
    for sign in "+-":
        write("ops.mojo", text.replace("global_idx.x] + b", f"global_idx.x] {sign} b"))
        write("ops.mojo", Path("ops.mojo").read_text().replace("slope * x +", f"slope * x {sign}"))
        versions.append(rune_py.load("ops.mojo", bindings=["affine[float32]", "evaluate"]))
    x = torch.ones(1, device="cuda")
    for ops, sign in 2 * [*zip(versions, (1, -1), strict=True)]:
        ops.affine(y := torch.empty_like(x), x, 5)
        assert y.item() == 5 + sign
        ops.evaluate(y, x, (False, 5, 2, 1), False, count=1)
        assert y.item() == 5 + 2 * sign


@pytest.mark.parametrize(
    "function", ["affine(x, short, 1)", "evaluate(x, short, s, False, count=999)"]
)
def test_with_debug_the_sanitizer_names_the_line(function):
    text = (DATA / "ops.mojo").read_text().replace("if len(x) != len(y):", "if False:")
    write("ops.mojo", text.replace("Int64(len(x)), Int64(delay)", "Int64(999), Int64(delay)"))
    script = f"""
import cupy, rune_py
cupy.cuda.set_allocator(None)
x, short, s = cupy.ones(999, "f"), cupy.ones(9, "f"), (False, 1, 0, 1)
rune_py.load("ops.mojo", debug=True).{function}
cupy.cuda.Device().synchronize()
"""
    report = call("compute-sanitizer", sys.executable, "-c", script, status=None).stdout
    line = 1 + text[: text.index("= a * x[" if "affine" in function else "x.value()[")].count("\n")
    assert "Invalid __global__ read" in report and f"ops.mojo:{line}" in report


def test_a_c_program_calls_an_op_on_its_own_stream(bundle):
    library = next(bundle.glob("lib/libops_*.so"))
    flags = [f"-I{bundle}/include", library, f"-Wl,-rpath,{library.parent}", "-ldl"]
    call("cc", DATA / "caller.c", "-o", "caller", *flags)
    assert call("./caller", "on the GPU").stdout.splitlines()[-1] == "4 7 10 13"


@pytest.mark.parametrize("example", ["train_pytorch", "from_jax", "from_tvm_ffi"])
def test_the_examples(example):
    small = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert "PASS" in call(sys.executable, TOP / f"examples/{example}.py", env=small).stdout
