"""The matrix products that are timed.

A layout has a letter for each operand: N as it is, T transposed. So `x @ W.T` is NT.
"""

import math
import random
from typing import NamedTuple


class Shape(NamedTuple):
    """`shared` says that every product of the batch has the same second operand."""

    m: int
    n: int
    k: int
    layout: str = "NN"
    batch: int = 1
    shared: bool = False

    def __str__(self) -> str:
        batch = f", {self.batch} times" * (self.batch > 1) + " on one B" * self.shared
        return f"{self.m}x{self.n}x{self.k} {self.layout}{batch}"


BF16 = {
    "square": [Shape(size, size, size) for size in (256, 512, 1024, 2048, 3072, 4096, 8192)],
    "decoding": [
        Shape(1, 4096, 4096),
        Shape(1, 4096, 4096, "NT"),
        Shape(1, 14336, 4096, "NT"),
        Shape(1, 128256, 4096, "NT"),
        Shape(4, 3072, 768, "NT"),
        Shape(8, 6144, 4096, "NT"),
        Shape(16, 4096, 14336, "NT"),
        Shape(32, 28672, 8192, "NT"),
        Shape(64, 4096, 14336),
        Shape(96, 5120, 5120, "NT"),
        Shape(128, 4096, 4096, "NT"),
        Shape(128, 14336, 4096, "NT"),
        Shape(256, 6144, 4096, "NT"),
        Shape(272, 14336, 4096),
        Shape(320, 6144, 4096, "NT"),
        Shape(512, 4096, 14336, "NT"),
        Shape(512, 11008, 4096, "NT"),
    ],
    "prefill": [
        Shape(2048, 6144, 4096, "NT"),
        Shape(4096, 14336, 4096, "NT"),
        Shape(8192, 768, 3072, "NT"),
        Shape(8192, 50304, 768, "NT"),
    ],
    "gradient": [
        Shape(4096, 4096, 14336),
        Shape(14336, 4096, 8192, "TN"),
        Shape(768, 768, 8192, "TN"),
        Shape(3072, 768, 16384, "TN"),
    ],
    "long K": [Shape(128, 128, 65536), Shape(768, 768, 8192), Shape(256, 512, 16384, "NT")],
    "short K": [Shape(8192, 8192, 64), Shape(4096, 4096, 128, "NT"), Shape(16384, 1024, 256)],
    "narrow N": [Shape(65536, 64, 1024), Shape(16384, 16, 4096, "NT"), Shape(8192, 1, 8192, "NT")],
    "odd": [
        Shape(1000, 1000, 1000),
        Shape(4104, 3000, 1528, "NT"),
        Shape(2001, 2043, 1027),
        Shape(4097, 4097, 4097),
        Shape(7, 50257, 768, "NT"),
    ],
    "layout": [Shape(4096, 4096, 4096, layout) for layout in ("NT", "TN", "TT")],
    "batch": [
        Shape(1024, 1024, 64, "NT", 64),
        Shape(1024, 64, 1024, "NN", 64),
        Shape(128, 128, 128, "NN", 256),
        Shape(64, 64, 64, "NT", 1024),
        Shape(512, 4096, 1024, "NT", 8, shared=True),
        Shape(1, 128, 4096, "NN", 32),
    ],
}
FP32 = {
    "square": [Shape(size, size, size) for size in (256, 512, 1024, 2048, 4096, 8192)],
    "decoding": [
        Shape(1, 4096, 4096),
        Shape(1, 4096, 4096, "NT"),
        Shape(8, 11008, 4096, "NT"),
        Shape(32, 4096, 4096, "NT"),
        Shape(128, 4096, 4096),
        Shape(512, 4096, 4096, "NT"),
    ],
    "gradient": [Shape(768, 768, 8192, "TN")],
    "long K": [Shape(128, 128, 65536)],
    "short K": [Shape(4096, 4096, 64)],
    "narrow N": [Shape(65536, 64, 1024), Shape(32768, 32, 2048), Shape(16384, 16, 4096, "NT")],
    "odd": [Shape(1000, 1000, 1000), Shape(4097, 4097, 4097)],
    "layout": [Shape(2048, 2048, 2048, layout) for layout in ("NT", "TN", "TT")],
    "batch": [Shape(256, 256, 256, "NN", 64)],
}
FUSED = [
    Shape(16, 14336, 4096, "NT"),
    Shape(512, 3072, 768, "NT"),
    Shape(8192, 3072, 768, "NT"),
    Shape(4096, 8192, 2048, "NT"),
    Shape(4096, 16384, 4096, "NT"),
]
# Llama 3 8B's and 70B's projections: attention's input and output, and the MLP's.
FP8 = [
    Shape(m, n, k, "NT")
    for m in (16, 128, 512, 2048, 8192)
    for n, k in ((6144, 4096), (28672, 4096), (4096, 14336), (8192, 8192))
]
# The MLPs of Qwen3 0.6B, Llama 3.2 1B and Llama 3 8B.
GATED = [
    Shape(m, n, k, "NT")
    for m in (16, 256, 2048, 8192)
    for n, k in ((3072, 1024), (8192, 2048), (14336, 4096))
]

KINDS = (
    "square",
    "decoding",
    "prefill",
    "gradient",
    "long K",
    "short K",
    "narrow N",
    "odd",
    "batch",
)
# The sides of language models' weights.
_WEIGHTS = (
    *(768, 1024, 1280, 1536, 2048, 2304, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192),
    *(11008, 12288, 13824, 14336, 16384, 18944, 28672, 32000, 50304),
)


def draw(draws: random.Random, kind: str) -> Shape:
    """Return a random product of that kind, whose rows are aligned."""
    layout, step = draws.choice(("NN", "NT", "TN", "TT")), draws.choice((8, 16, 32, 64, 128))
    weight = draws.choice(_WEIGHTS), draws.choice(_WEIGHTS)

    def length(least: int, most: int, unit: int = step) -> int:
        return unit * max(1, round(least * math.pow(most / least, draws.random()) / unit))

    match kind:
        case "square":
            side = length(256, 8192)
            return Shape(side, side, side, layout)
        case "decoding":
            rows = draws.choice((length(1, 512, 1), length(16, 512, 16), draws.randint(65, 512)))
            return Shape(rows, *weight, draws.choice(("NT", "NT", "NN")))
        case "prefill":
            rows = length(512, 16384, draws.choice((1, 16, 128, 512)))
            return Shape(rows, *weight, draws.choice(("NT", "NN")))
        case "gradient":
            return Shape(*weight, length(512, 32768), "TN")
        case "long K":
            return Shape(length(32, 1024), length(32, 1024), length(8192, 131072), layout)
        case "short K":
            depth = length(16, 256, min(step, 32))
            return Shape(length(1024, 16384), length(1024, 16384), depth, layout)
        case "narrow N":
            width = length(8, 128, min(step, 32))
            return Shape(length(4096, 131072), width, length(256, 8192), layout)
        case "odd":
            return Shape(length(200, 6000, 8), length(200, 6000, 8), length(200, 6000, 8), layout)
        case "batch":
            m, n, k = (length(32, 2048, max(step, 16)) for _ in range(3))
            return Shape(m, n, k, layout, length(2, 512, 1))
    raise ValueError(f"{kind!r} is not one of {KINDS}")
