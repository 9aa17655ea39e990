"""The example layers as PyTorch operators."""

import rune_py
from support.helpers import TOP

FILES = ("rope", "cross_entropy", "layer_norm", "dropout", "embedding", "adamw", "softmax")


def _statistics(x):
    return ((x.shape[:-1], "float32"),) * 2


RULES = {
    "rope": lambda q, k: (q, k),
    "cross_entropy": lambda logits: _statistics(logits),
    "layer_norm": lambda x: (x, *_statistics(x)),
    "dropout_add": lambda x: x,
    "embedding": lambda table, ids: ((*ids.shape, table.shape[1]), table.dtype),
    **dict.fromkeys(("attention", "sliding_window", "soft_cap"), lambda q: (q, _statistics(q)[0])),
}


def load_examples(**options):
    """Each op is built at its first call, and once for all the workers."""
    return rune_py.load([TOP / f"examples/{name}.mojo" for name in FILES], **options)


def settings(ops, name):
    return {"outputs": RULES[name], "backward": getattr(ops, f"{name}_backward")}
