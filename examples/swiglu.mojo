"""The kernel that from_pytorch.py calls. Nothing in it is there for Python's sake."""

from std.math import exp

from rune.gpu import global_idx


def swiglu[
    dtype: DType
](
    result: Pointer[Scalar[dtype], MutAnyOrigin],
    gate: Pointer[Scalar[dtype], ImmutAnyOrigin],
    up: Pointer[Scalar[dtype], ImmutAnyOrigin],
    length: Int64,
):
    """Computes silu(gate) * up in one pass over memory."""
    var i = global_idx.x
    if i < Int(length):
        var x = gate[unsafe_offset=i].cast[.float32]()
        result[unsafe_offset=i] = (
            x / (1 + exp(-x)) * up[unsafe_offset=i].cast[.float32]()
        ).cast[dtype]()
