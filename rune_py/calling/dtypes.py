"""The dtypes that Python can pass to a kernel."""

import math
import sys
from dataclasses import dataclass

# DLPack's type codes.
_INT, _UINT, _FLOAT, _BFLOAT, _BOOL, _FLOAT8_E4M3FN, _FLOAT8_E5M2 = 0, 1, 2, 4, 6, 10, 12


@dataclass(frozen=True)
class DType:
    """`name` is the same in Mojo, NumPy and PyTorch. The bounds are those of finite values.

    A real number below `rounding_limit` rounds to a finite value, as 3.4028235e38 does in float32.
    """

    name: str
    code: int
    bits: int
    lowest: float
    highest: float
    rounding_limit: float = 0

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_integer(self) -> bool:
        return self.code in (_INT, _UINT, _BOOL)

    @property
    def dlpack(self) -> int:
        """The four bytes of a DLDataType with one lane."""
        return self.code | self.bits << 8 | 1 << 16


def _float(name: str, code: int, bits: int, highest: float, fraction_bits: int) -> DType:
    half_ulp = 2.0 ** (math.frexp(highest)[1] - fraction_bits - 2)
    return DType(name, code, bits, -highest, highest, min(highest + half_ulp, sys.float_info.max))


_WIDTHS = (8, 16, 32, 64)
DTYPES = {
    dtype.name: dtype
    for dtype in (
        *(DType(f"int{n}", _INT, n, -(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in _WIDTHS),
        *(DType(f"uint{n}", _UINT, n, 0, 2**n - 1) for n in _WIDTHS),
        DType("bool", _BOOL, 8, 0, 1),
        _float("float8_e4m3fn", _FLOAT8_E4M3FN, 8, 448, 3),
        _float("float8_e5m2", _FLOAT8_E5M2, 8, 57344, 2),
        _float("float16", _FLOAT, 16, 65504, 10),
        _float("bfloat16", _BFLOAT, 16, (2 - 2**-7) * 2.0**127, 7),
        _float("float32", _FLOAT, 32, (2 - 2**-23) * 2.0**127, 23),
        _float("float64", _FLOAT, 64, sys.float_info.max, 52),
    )
}
# Relative errors: a few ulps in narrow dtypes, and room for another summation order in wide ones.
TOLERANCES = {
    "float64": 1e-10,
    "float32": 1e-4,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
    "float8_e4m3fn": 0.125,
    "float8_e5m2": 0.25,
}
BY_DLPACK = {dtype.dlpack: dtype.name for dtype in DTYPES.values()}
BY_TYPESTR = {
    f"{'|' if dtype.size == 1 else '<'}{letter}{dtype.size}": dtype.name
    for code, letter in ((_INT, "i"), (_UINT, "u"), (_FLOAT, "f"), (_BOOL, "b"))
    for dtype in DTYPES.values()
    if dtype.code == code
}
