"""The tuned kernels as ops. Their origins say which arrays are only read."""

from rune.gpu import DeviceBuffer, Queue, kernels, size_of

comptime In[dtype: DType] = Span[Scalar[dtype], ImmutAnyOrigin]
comptime Out[dtype: DType] = Span[Scalar[dtype], MutAnyOrigin]


def add[
    dtype: DType
](queue: Queue, dst: Out[dtype], a: In[dtype], b: In[dtype]) raises:
    for operand in [a, b]:
        var apart = abs(Int(dst.unsafe_ptr()) - Int(operand.unsafe_ptr()))
        if 0 < apart < len(dst) * size_of[dtype]():
            raise Error("out partly overlaps an operand")
    kernels.add(queue, _view(queue, dst), _view(queue, a), _view(queue, b))


def sum[
    dtype: DType, result: DType
](queue: Queue, dst: Out[result], values: In[dtype]) raises:
    kernels.sum(queue, _view(queue, dst), _view(queue, values))


def matmul[
    result: DType, dtype: DType
](
    queue: Queue,
    c: Out[result],
    a: In[dtype],
    b: In[dtype],
    m: Int,
    n: Int,
    k: Int,
) raises:
    kernels.matmul(
        queue, _view(queue, c), _view(queue, a), _view(queue, b), m=m, n=n, k=k
    )


def _view[
    dtype: DType
](queue: Queue, values: Span[Scalar[dtype], _]) -> DeviceBuffer[dtype]:
    return {queue.context, values.unsafe_ptr(), len(values), owning = False}
