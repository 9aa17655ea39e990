"""Attention and RMSNorm as PyTorch operators. Rune adds `_rune` when it builds the wheel."""

from ._rune import ops
from ._rune.torch import operator

attention = operator(
    "rune_layers::attention",
    ops.attention,
    outputs=lambda q: (q, (q.shape[:-1], "float32")),
    backward=ops.attention_backward,
    autocast="lower",
)
rms_norm = operator(
    "rune_layers::rms_norm", ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward
)
