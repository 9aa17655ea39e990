"""What the compilers make of tile kernels. The Mojo tests check their results on a GPU."""

import re
from pathlib import Path

import pytest
from support.helpers import TOP, call, made_once, write
from support.ptx import reads_before_it_waits

from rune_py.build import BuildError, BuildOptions, build
from rune_py.resources import inspect_kernels

pytestmark = pytest.mark.slow
EXAMPLES = TOP / "examples"
OPS = """\
from attention import attention, soft_cap
from rune.gpu import DeviceContext, Tensor
from tiled_matmul import tiled_matmul

def main() raises:
    var ctx = DeviceContext()
    var sums = Tensor(ctx.enqueue_create_buffer[.float32](1)).reshape(1, 1, 1)
    var x = Tensor(ctx.enqueue_create_buffer[.bfloat16](1)).reshape(1, 1)
    tiled_matmul(ctx, x, x, x)
    x = x.reshape(1, 1, 1, 1)
    attention(ctx, x, sums, x, x, x)
"""
MORE_OPS = """\
from attention_backward import attention_backward
from linear_attention import linear_attention
from paged_attention import paged_attention
from rune.gpu import DeviceContext, Tensor

def main() raises:
    var ctx = DeviceContext()
    var x = Tensor(ctx.enqueue_create_buffer[.bfloat16](1))
    var sums = Tensor(ctx.enqueue_create_buffer[.float32](1))
    var table = Tensor(ctx.enqueue_create_buffer[.int32](1))
    attention_backward(ctx, x, x, x, x, sums, x, sums, x, x, x)
    paged_attention(ctx, x, x, x, x, table, table)
    linear_attention(ctx, x, sums, x, x, x)
"""
WITH_A_SCORE = """\
    var y = Tensor(ctx.enqueue_create_buffer[.float16](1)).reshape(x.shape)
    soft_cap(ctx, y, sums, y, y, y, 30)
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    def of(arch):
        def fill(folder):
            source = write(folder / "ops.mojo", OPS + WITH_A_SCORE * (arch == "sm_90"))
            build(source, folder / "ops", BuildOptions(arch=arch, include=[EXAMPLES]))

        found = inspect_kernels(made_once(tmp_path_factory, f"tiles_{arch}", fill) / "ops")
        return [kernel for kernel in found if not kernel.name.startswith("rune_")]

    return of


def machine_code(ptx):
    call("ptxas", "-arch=sm_90a", write("kernel.ptx", ptx), "-o", "kernel.cubin")
    return call("nvdisasm", "-c", "kernel.cubin").stdout


def overlapped_exponentials(sass):
    """Counts those between a wait that leaves one product running, and the wait for that one."""
    between = re.findall(r"(?s)DEPBAR\.LE gsb0, 0x1 ;(.*?)DEPBAR\.LE gsb0, 0x0 ;", sass)
    return sum(part.count("MUFU.EX2") for part in between)


def test_the_softmax_overlaps_the_next_product(kernels):
    attention = [kernel for kernel in kernels("sm_90") if "Attention" in kernel.name]
    assert len(attention) == 4
    wide = [kernel for kernel in attention if "m64n64k16" not in kernel.ptx]
    assert len(wide) == 2
    for kernel in attention:
        # A thread has 64 scores in two rows, and each row has a correction. Heads of 64 wait first.
        assert overlapped_exponentials(machine_code(kernel.ptx)) == (66 if kernel in wide else 0)
    unfenced = re.sub(r"\{[^{}]*AGAIN[^{}]*\}", "", wide[0].ptx)
    assert overlapped_exponentials(machine_code(unfenced)) < 33


def test_hopper_kernels_are_not_serialized_and_keep_their_tiles_in_registers(kernels):
    assert len(kernels("sm_90")) == 6
    for kernel in kernels("sm_90"):
        assert (kernel.remarks, kernel.local_bytes, kernel.spill_store_bytes) == ((), 0, 0)
        assert "cp.async.bulk.tensor" in kernel.ptx and "mma.sync" not in kernel.ptx
        products = re.findall(r"HGMMA.*", machine_code(kernel.ptx))
        assert 4 * sum("gsb0" in product for product in products) <= len(products)


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_other_builds_use_mma_and_fit_the_smallest_card(kernels, arch):
    assert len(kernels(arch)) == 3
    for kernel in kernels(arch):
        assert "mma.sync" in kernel.ptx and "cp.async.cg" in kernel.ptx
        assert int(re.search(r"dynamic shared bytes: (\d+)", kernel.ptx)[1]) <= 99 * 1024
        assert kernel.spill_store_bytes <= (64 if arch == "sm_80" else 320)


def test_the_examples_are_short_and_use_only_public_names():
    limits = {"tiled_matmul": 60, "flash_attention": 150, "attention": 150}
    for path in [EXAMPLES / "tiled_matmul.mojo", *EXAMPLES.glob("*attention*.mojo")]:
        source = path.read_text()
        assert len(source.splitlines()) <= limits.get(path.stem, 300)
        assert not re.search(r"\._\w|assembly|thread_idx", source)


@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_gradients_decoding_and_linear_attention_fit_and_are_not_serialized(arch):
    build(write("more.mojo", MORE_OPS), Path("more"), BuildOptions(arch=arch, include=[EXAMPLES]))
    found = [kernel for kernel in inspect_kernels(Path("more")) if "mma" in kernel.ptx]
    assert len(found) == 10
    for kernel in found:
        assert kernel.remarks == ()
        assert kernel.spill_store_bytes <= (32 if arch == "sm_90" else 320)


def test_linear_attention_in_float16_is_not_serialized():
    source = re.sub(r"    (attention_backward|paged_attention)\(.*\n", "", MORE_OPS)
    options = BuildOptions(arch="sm_90", include=[EXAMPLES])
    build(write("half.mojo", source.replace("bfloat16", "float16")), Path("half"), options)
    found = [kernel for kernel in inspect_kernels(Path("half")) if "mma" in kernel.ptx]
    assert len(found) == 4
    for kernel in found:
        assert kernel.remarks == ()
        assert kernel.spill_store_bytes <= 32


KERNEL = """\
from rune.gpu import DeviceContext, InField, Tensor
from rune.gpu.tile import Block, Pipeline, TileKernel, launch_tiles

@fieldwise_init
struct Mine(TileKernel):
    var a: Pipeline[.{dtype}, {rows}, 64, {stages}]
    var x: InField[.{dtype}]

    def compute(mut self, mut block: Block, task: Int):
        {statement}

    def {load}(mut self, task: Int) -> Int:
        return task

def main() raises:
    var ctx = DeviceContext()
    var x = Tensor(ctx.enqueue_create_buffer[.{dtype}](1)).reshape(1, 1)
    launch_tiles(ctx, Mine(x, x), tasks=1)
"""
MISTAKES = {
    "_ = block.dot(self.a.next(), self.a.next())": "128 by 64 with 128 by 64: the inner extents",
    "_ = block.dot(self.a.next(), block.zeros[64, 64, .float16]())": "must be a SharedTile",
    "_ = block.dot(block.zeros[64, 128](), self.a.next())": "are float32 and float16",
    "_ = block.zeros[96, 8]()": "96 by 8 tile does not divide among 4 warps",
    "_ = block.zeros[64, 8]() + block.zeros[64, 16]()": "64 by 8 tile .* not broadcast to 64 by 16",
    "_ = block.zeros[64, 8]() + block.row_indices[64]()": "int32 does not convert to float32",
    "block.store(self.x, block.zeros[64, 8](), 0, 0)": "an In is read-only",
    "var a = self.a.next(); _ = block.dot_async(a, a.transposed())": "dot_async to block.wait",
}


def build_kernel(arch="sm_80", rows=128, stages=2, statement="pass", load="load", dtype="float16"):
    source = KERNEL.format(rows=rows, stages=stages, statement=statement, load=load, dtype=dtype)
    return build(write("mine.mojo", source), Path("mine"), BuildOptions(arch=arch))


@pytest.mark.parametrize("statement", MISTAKES)
def test_a_mistake_is_named_at_the_users_line(statement):
    with pytest.raises(BuildError, match=rf"mine.mojo:10:\d+: .*{MISTAKES[statement]}"):
        build_kernel(statement=statement)


def test_fp8_needs_a_card_that_has_it_and_operands_along_the_inner_axis():
    fp8 = {"dtype": "float8_e4m3fn", "rows": 64}
    statement = "var a = self.a.next(); _ = block.dot(a, a.transposed())"
    for arch, instruction in [
        ("sm_89", "f16x2.e4m3x2"),
        ("sm_90", "k32.f32.e4m3"),
        ("sm_120", "col.f32.e4m3"),
    ]:
        options = BuildOptions(arch=arch)
        program = build(TOP / "tests/mojo/tile/tile_fp8.mojo", Path(arch), options).path
        found = inspect_kernels(program)
        assert any(instruction in kernel.ptx for kernel in found)
        assert not any(kernel.remarks for kernel in found)
    with pytest.raises(BuildError, match=r"mine.mojo:10:\d+: .*FP8 needs sm_89 or later"):
        build_kernel("sm_80", statement=statement, **fp8)
    with pytest.raises(BuildError, match="stored along the inner axis"):
        build_kernel("sm_90", statement=statement.replace(".transposed()", ""), **fp8)


STATIC = """\
from rune.gpu import DeviceContext, InField, Tensor
from rune.gpu.tile import Block, Pipeline, TileKernel, TileWriter, launch_tiles

@fieldwise_init
struct Gather[trusts: Bool](TileKernel):
    comptime has_static_schedule = True
    comptime unsafe_trust_load = Self.trusts
    comptime _NAME = "trusting" if Self.trusts else "checking"
    var y: TileWriter[.float16]
    var x: Pipeline[.float16, 64, 64, is_dynamic=True]
    var rows: InField[.int32]

    def load(mut self, task: Int) -> Int:
        self.x.load(Int(self.rows[task]), 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        self.y.store(block.load(self.x.next()), 64 * task, 0)

def main() raises:
    var ctx = DeviceContext()
    var x = Tensor(ctx.enqueue_create_buffer[.float16](1))
    var rows = Tensor(ctx.enqueue_create_buffer[.int32](1))
    launch_tiles(ctx, Gather[False](x, x, rows), tasks=1)
    launch_tiles(ctx, Gather[True](x, x, rows), tasks=1)
"""


def test_load_waits_for_the_kernel_before_unless_it_is_trusted():
    build(write("static.mojo", STATIC), Path("static"), BuildOptions(arch="sm_90"))
    ptx = {kernel.name: kernel.ptx for kernel in inspect_kernels(Path("static"))}
    assert reads_before_it_waits(ptx["trusting"])
    assert not reads_before_it_waits(ptx["checking"])


def test_shared_memory_is_limited_by_the_smallest_card_that_runs_the_build():
    build_kernel("sm_90", stages=7)
    with pytest.raises(BuildError, match=r"Mine needs 114\d+ bytes .* 101376.* 'a' takes 114688"):
        build_kernel(stages=7)
    with pytest.raises(BuildError, match="has 232448"):
        build_kernel("sm_90", rows=256, stages=8)


def test_what_no_card_can_run_is_refused():
    with pytest.raises(BuildError, match="a shared tile cannot be 100 by 64"):
        build_kernel(rows=100)
    with pytest.raises(BuildError, match="tiles need sm_80 or later"):
        build_kernel("sm_75")
    with pytest.raises(BuildError, match="that has a Pipeline needs `def load"):
        build_kernel(load="lode")
