from rune.gpu import global_idx


def saxpy(
    y: Pointer[Float32, MutAnyOrigin],
    x: Pointer[Float32, ImmutAnyOrigin],
    a: Float32,
    length: Int32,
):
    """Adds `a * x` to `y`, one element a thread."""
    var i = global_idx.x
    if i < Int(length):
        y[unsafe_offset=i] += a * x[unsafe_offset=i]
