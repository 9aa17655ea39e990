"""The kernel of the launch-rate benchmarks, and the op of the call-rate ones."""

from rune.gpu import Queue, global_idx, launch


def small_add(
    c: Pointer[Float32, MutAnyOrigin],
    a: Pointer[Float32, ImmutAnyOrigin],
    b: Pointer[Float32, ImmutAnyOrigin],
    length: Int32,
):
    var i = global_idx.x
    if i < Int(length):
        c[unsafe_offset=i] = a[unsafe_offset=i] + b[unsafe_offset=i]


def _add[
    dtype: DType
](
    c: Pointer[Scalar[dtype], MutAnyOrigin],
    a: Pointer[Scalar[dtype], ImmutAnyOrigin],
    b: Pointer[Scalar[dtype], ImmutAnyOrigin],
    length: Int32,
):
    var i = global_idx.x
    if i < Int(length):
        c[unsafe_offset=i] = a[unsafe_offset=i] + b[unsafe_offset=i]


def add[
    dtype: DType
](
    queue: Queue,
    c: Span[Scalar[dtype], MutAnyOrigin],
    a: Span[Scalar[dtype], ImmutAnyOrigin],
    b: Span[Scalar[dtype], ImmutAnyOrigin],
) raises:
    if not len(a) == len(b) == len(c):
        raise Error("the lengths differ")
    launch[_add[dtype]](
        queue,
        c.unsafe_ptr(),
        a.unsafe_ptr(),
        b.unsafe_ptr(),
        Int32(len(c)),
        count=len(c),
    )
