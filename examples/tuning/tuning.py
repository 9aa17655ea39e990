"""What `rune-py tune` tries for norm.mojo, and what `rune-py bench` times. Run them here."""

from typing import Any

import numpy as np

from rune_py.tune import declare


def sample(dtype: str, size: tuple[int, int]) -> dict[str, Any]:
    random = np.random.default_rng(0)
    x = random.standard_normal(size, np.float32).astype(dtype)
    weight = random.standard_normal(size[1], np.float32).astype(dtype)
    return {"y": np.empty_like(x), "x": x, "weight": weight}


def reference(x: Any, weight: Any, eps: float) -> Any:
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


declare(
    "rms_norm",
    candidates={"threads": [128, 256, 1024]},
    dtypes=["float32"],
    sizes=[(16384, 256), (2048, 4096), (128, 32768)],
    sample=sample,
    reference=reference,
)
