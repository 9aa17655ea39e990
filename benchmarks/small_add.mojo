"""The kernel of the launch-rate benchmarks."""

from rune.gpu import global_idx


def small_add(
    c: Pointer[Float32, MutAnyOrigin],
    a: Pointer[Float32, ImmutAnyOrigin],
    b: Pointer[Float32, ImmutAnyOrigin],
    length: Int32,
):
    var i = global_idx.x
    if i < Int(length):
        c[unsafe_offset=i] = a[unsafe_offset=i] + b[unsafe_offset=i]
