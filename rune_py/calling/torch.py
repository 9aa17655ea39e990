"""Making an op into an operator of PyTorch's dispatcher, and checking it."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import torch_cache, torch_check
from .operators import Rule, foreign_frontend, require_version
from .torch_kernels import Kernels, Options
from .torch_registry import register
from .torch_sharding import Sharding

# The first release whose compile caches have `cache_key_tag`.
OLDEST_PYTORCH = (2, 7)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*::([A-Za-z_][A-Za-z0-9_]*)")

require_version("PyTorch", torch.__version__, OLDEST_PYTORCH)


def operator(
    name: str,
    op: object,
    *,
    outputs: Rule | None = None,
    backward: object = None,
    reference: Rule | None = None,
    autocast: str = "first",
    sharding: Sharding = (),
) -> Any:
    """Register `op` as the operator `name`, such as "mylib::rms_norm", and return that.

    The arrays that the op may write are the operator's results. `outputs` takes any of the other
    arguments by name, and describes each result by a tensor like it, or by a shape and a
    dtype. With no `outputs`, the operator writes its arguments in place.

    A `RandomKey` that a call leaves out is drawn from PyTorch's generator.

    `backward` is an op that writes `grad_x` for an input `x`, reads `grad_y` for an output `y`, and
    may read any of the forward op's arguments under the same name. It is registered too, with
    "_backward" after the name. Or it is a Python function that takes such arguments, and returns
    the inputs' gradients.

    `reference` takes any of the inputs by name, returns what the op writes, and runs for CPU
    tensors. Under autocast, arrays that share a dtype take that of the "first" of them, or the
    "lower" precision, or "float32". `sharding` lists the ways to split a DTensor call, such as
    `[{"x": 0, "y": 0}]`, or is a function of the inputs that does.

    A second call with the same name replaces the operator, and makes `torch.compile` compile again.
    """
    options = Options(outputs, backward, reference, autocast, sharding)
    caller = sys._getframe(1)
    # Importing its module makes an operator that is defined at the top level.
    module = caller.f_globals.get("__name__") if caller.f_locals is caller.f_globals else None
    return make_operator(name, op, options._asdict(), module)


def make_operator(name: str, op: object, options: dict[str, Any], module: str | None) -> Any:
    """Another copy of this package may call it, for an op of this copy."""
    if other := foreign_frontend(op, "torch"):
        if hasattr(other, "make_operator"):
            return other.make_operator(name, op, options, module)
        given = {key: value for key, value in options.items() if value != getattr(Options(), key)}
        return other.operator(name, op, **given)
    if not (parts := _NAME.fullmatch(name)):
        raise ValueError(f"an operator's name is like 'mylib::rms_norm', and not {name!r}")
    kernels = Kernels(parts[1], op, Options(**options), module)
    register(name, kernels)
    torch_cache.update_tag()
    return kernels.overload


def check(
    operator: Any,
    sample: Callable[..., Any],
    *,
    dtypes: Sequence[Any] = (torch.float32, torch.bfloat16, torch.float16),
    sizes: Sequence[int] = (0, 1, 2, 7, 8, 33, 128, 1001),
    tolerance: float | None = None,
) -> None:
    """Compare an operator on the GPU with its `reference`, or raise for the smallest wrong case.

    `sample` takes one size for each of its parameters, and returns the operator's arguments as a
    tuple or a dict, or None to skip those sizes. Each sample runs in each of `dtypes`, and
    contiguous, misaligned, strided and transposed. The check covers results, gradients, writes out
    of bounds or to an input, and `torch.library.opcheck`.
    """
    if not (kernels := getattr(getattr(operator, "default", operator), "_rune_kernels", None)):
        raise TypeError(f"`check` takes what `operator` has returned, and not {operator!r}")
    torch_check.check(kernels, sample, dtypes, sizes, tolerance)
