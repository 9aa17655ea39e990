"""What the compilers make of the matrix products. The Mojo tests check their results on a GPU."""

from pathlib import Path

import pytest
from support.helpers import TOP, write

from rune_py.build import BuildError, BuildOptions, build
from rune_py.resources import inspect_kernels

pytestmark = pytest.mark.slow
PROGRAM = """\
from rune.gpu import DeviceContext, Tensor
from rune.gpu.kernels import gated_matmul, matmul, scaled_matmul

def main() raises:
    var ctx = DeviceContext()
    var c = ctx.enqueue_create_buffer[.bfloat16](1)
    var x = ctx.enqueue_create_buffer[.{dtype}](1)
    var scale = ctx.enqueue_create_buffer[.float32](1)

    def pair(row: Int, column: Int, gate: Float32, up: Float32) -> Float32:
        return gate * up

    def whole(row: Int, column: Int, gate: Float32, up: Float32) -> Int32:
        return 1

    {call}
"""


def build_call(call, dtype="bfloat16", arch="sm_90"):
    source = write("product.mojo", PROGRAM.format(call=call, dtype=dtype))
    return build(source, Path("product"), BuildOptions(arch=arch)).path


def test_a_program_that_calls_matmul_takes_under_a_megabyte():
    assert build_call("matmul(ctx, c, x, x, m=1, n=1, k=1)").stat().st_size < 1_000_000


@pytest.mark.parametrize(
    ("call", "dtype", "arch", "message"),
    [
        ("scaled_matmul(ctx, c, x, x, scale, scale)", "float8_e5m2", "sm_86", "sm_89 or later"),
        ("scaled_matmul(ctx, c, x, x, scale, scale)", "float16", "sm_90", "takes float8_e4m3fn"),
        ("matmul(ctx, c, x, x, m=1, n=1, k=1)", "float8_e5m2", "sm_90", "call scaled_matmul"),
        ("gated_matmul(ctx, c, x, x, x, pair)", "float32", "sm_90", "takes bfloat16 or float16"),
        ("gated_matmul(ctx, c, x, x, x, whole)", "bfloat16", "sm_80", "returns a Float32, or a"),
    ],
)
def test_a_product_that_cannot_be_built_says_why(call, dtype, arch, message):
    with pytest.raises(BuildError, match=message):
        build_call(call, dtype, arch)


@pytest.mark.parametrize("example", ["linear_gelu", "linear_swiglu"])
def test_an_epilogue_neither_spills_nor_serializes_the_products(example):
    built = build(TOP / f"examples/{example}.mojo", Path("layer"), BuildOptions(arch="sm_90"))
    kernels = [kernel for kernel in inspect_kernels(built.path) if "wgmma" in kernel.ptx]
    assert len(kernels) >= 3
    assert {(kernel.remarks, kernel.spill_store_bytes) for kernel in kernels} == {((), 0)}
