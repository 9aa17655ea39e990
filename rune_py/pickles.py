"""The one function that Rune's pickles name. Each wheel has a copy, as `_rune.pickles`.

A pickle calls it with a version, a kind and a dict. The dict holds Python's own types, and the
results of other such calls. So Rune's classes are free to move, and a kind's keys never change.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from . import calling
from ._errors import RuneError

__all__ = ["load"]


def load(version: int, kind: str, state: dict[str, Any]) -> Any:
    """Make the object that a pickle describes. Only `pickle` needs to call this."""
    if version > calling.PICKLE_VERSION:
        raise RuneError(
            f"this pickle has version {version}, and this Rune reads up to "
            f"{calling.PICKLE_VERSION}",
            "Upgrade rune-gpu, or the library that the pickle came from.",
        )
    return _KINDS[kind](**state)


def _source(**state: Any) -> Any:
    """Only `rune_py` pickles a source, so a wheel's copy never imports `interop`."""
    return import_module(".interop", __package__).StoredSource(**state)


def _in_torch(function: str, /, **state: Any) -> Any:
    """Only these kinds import PyTorch."""
    return getattr(import_module(".calling.torch_pickling", __package__), function)(**state)


_KINDS: dict[str, Callable[..., Any]] = {
    "build": calling.Build,
    "catalog": calling.Catalog,
    "declaration": calling.Declaration,
    "function": calling.function_of,
    "installed": calling.find_installed,
    "late operator": partial(_in_torch, "LateOperator"),
    "measurement": calling.Measurement,
    "module": calling.KernelModule,
    "operator": partial(_in_torch, "find_operator"),
    "runtime": calling.unpack_runtime,
    "slot": calling.Slot,
    "source": _source,
    "template": calling.template_of,
}
