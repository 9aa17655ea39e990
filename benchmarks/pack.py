"""Pack the benchmarks into a folder that runs on a GPU machine with no Mojo toolchain."""

import argparse
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from rune_py import RuneError
from rune_py.build import BuildOptions
from rune_py.bundle import create_bundle
from rune_py.interop import create_python_bundle
from rune_py.target import Architecture

HERE = Path(__file__).resolve().parent
CARRIED = (
    "run",
    "attention",
    "blocks",
    "case",
    "cases",
    "first_call",
    "fused_products",
    "layers",
    "native",
    "operators",
    "products",
    "shapes",
    "solvers",
    "spread",
    "tiles",
    "timing",
)
PEERS = ("peers", "cub")
EXAMPLES = HERE.parent / "examples"
# Each of these examples' ops is built for bfloat16.
LAYERS = {
    "swiglu": ["swiglu"],
    "softmax": ["softmax"],
    "dropout": ["dropout_add", "dropout_add_backward"],
    "cross_entropy": ["cross_entropy", "cross_entropy_backward", "cross_entropy_with_gradient"],
    **{name: [name, f"{name}_backward"] for name in ("rms_norm", "layer_norm", "rope")},
}


def pack(folder: Path, arch: str | None) -> None:
    options = BuildOptions(arch=arch, shared=True).resolved()
    bundle = create_bundle(
        [HERE / "ours.mojo"], folder / "ours", replace(options, include=(EXAMPLES,))
    )
    create_python_bundle(
        HERE / "small_add.mojo",
        folder / "for_python",
        kernels=["add[float32]"],
        archs=[str(options.arch)],
    )
    create_python_bundle(
        [
            HERE / "blocks.mojo",
            *(EXAMPLES / f"{name}.mojo" for name in (*LAYERS, "adamw", "embedding")),
        ],
        folder / "ops",
        kernels=[
            *(f"{op}[bfloat16]" for ops in LAYERS.values() for op in ops),
            "adamw[float32]",
            "embedding[bfloat16, int64]",
            "embedding_backward[bfloat16, int64]",
        ],
        archs=[str(options.arch)],
    )
    layouts = [f"{a}, {b}" for a in (False, True) for b in (False, True)]
    products = [f"matmul_batch[{t}, {t}, {x}]" for t in ("bfloat16", "float32") for x in layouts]
    products += [f"{op}[bfloat16, False, True]" for op in ("gated", "gated_with_products")]
    if Architecture.parse(str(options.arch)).capability >= 89:
        products.append("scaled[bfloat16, float8_e4m3fn, float8_e4m3fn]")
    create_python_bundle(
        [HERE.parent / "rune_py/kernels/products.mojo", EXAMPLES / "linear_gelu.mojo"],
        folder / "matmuls",
        kernels=[*products, "matmul[bfloat16, bfloat16, False, True]", "linear_gelu[bfloat16]"],
        archs=[str(options.arch)],
    )
    both = "attention", "attention_backward"
    files = *both, "tiled_matmul", "paged_attention", "linear_attention"
    for stem, target, names in (
        ("tiles", str(options.arch), (*files, "sliding_window", "soft_cap")),
        ("tiles_sm80", "sm_80", both),
    ):
        create_python_bundle(
            [EXAMPLES / f"{name}.mojo" for name in files],
            folder / stem,
            kernels=[f"{name}[bfloat16]" for name in names],
            archs=[target],
        )
    shutil.copytree(HERE.parent / "rune_py", folder / "rune_py", dirs_exist_ok=True)
    for name in CARRIED:
        shutil.copyfile(HERE / f"{name}.py", folder / f"{name}.py")
    for name in PEERS:
        shutil.copyfile(HERE / f"{name}.cu", folder / f"{name}.cu")
        (folder / f"lib{name}.so").unlink(missing_ok=True)
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    commit = subprocess.run(describe, cwd=HERE, capture_output=True, text=True).stdout.strip()
    source = {"commit": commit or "unknown", "arch": options.arch, **bundle.manifest.toolchain}
    (folder / "source.json").write_text(json.dumps(source))
    print(f"Packed for {options.arch}. On the GPU machine: python {folder / 'run.py'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--arch", help="default: the local GPU, else sm_80")
    args = parser.parse_args()
    try:
        pack(args.output, args.arch)
    except RuneError as error:
        parser.exit(1, f"error: {error}\n")
