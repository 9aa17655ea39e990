"""Arrays' elements on the host, as NumPy arrays, even for the dtypes that NumPy lacks."""

from typing import Any

import numpy as np

from rune_py.calling import DTYPES, Array

Values = np.ndarray[Any, Any]

# The bits of each one's fraction, and its exponent's bias.
_FLOAT8 = {"float8_e4m3fn": (3, 7), "float8_e5m2": (2, 15)}


def bits_in(memory: Values, array: Array) -> Values:
    """View an array's elements as unsigned integers. `memory` holds the bytes of its `reach`."""
    size = DTYPES[array.dtype].size
    strides = [stride * size for stride in array.strides]
    return np.ndarray(array.shape, f"u{size}", memory, -array.reach.start * size, strides)


def decode(bits: Values, dtype: str) -> Values:
    if dtype == "bfloat16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    if dtype in _FLOAT8:
        values: Values = _float8_table(dtype)[bits]
        return values
    return bits if dtype == "bool" else bits.view(dtype)


def to_host(value: Any) -> Values:
    """Copy a number, or an array of NumPy, CuPy, PyTorch or JAX."""
    if hasattr(value, "detach"):
        is_narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if is_narrow else value).detach().cpu().resolve_neg().numpy()
    elif type(value).__module__.partition(".")[0] == "cupy":
        value = value.get()
    values = np.array(value, order="C")
    if values.dtype.name in ("bfloat16", *_FLOAT8):
        return values.astype(np.float32)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"is a {type(value).__name__}, and not an array of real numbers")
    return values


def _float8_table(dtype: str) -> Values:
    fraction_bits, bias = _FLOAT8[dtype]
    exponent, fraction = np.divmod(np.arange(128), 2**fraction_bits)
    values = (fraction / 2**fraction_bits + (exponent > 0)) * 2.0 ** (exponent.clip(1) - bias)
    is_special = values > DTYPES[dtype].highest
    values[is_special] = np.where(fraction[is_special] == 0, np.inf, np.nan)
    return np.concatenate([values, -values])
