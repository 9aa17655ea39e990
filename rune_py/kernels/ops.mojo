"""The tuned kernels as ops. Their origins say which arrays are only read."""

from rune.gpu import Queue, kernels

comptime In[dtype: DType] = Span[Scalar[dtype], ImmutAnyOrigin]
comptime Out[dtype: DType] = Span[Scalar[dtype], MutAnyOrigin]


def add[
    dtype: DType
](queue: Queue, dst: Out[dtype], a: In[dtype], b: In[dtype]) raises:
    kernels.add(queue, dst, a, b)


def sum[
    dtype: DType, result: DType
](queue: Queue, dst: Out[result], values: In[dtype]) raises:
    kernels.sum(queue, dst, values)


def dot[
    dtype: DType, result: DType
](queue: Queue, dst: Out[result], a: In[dtype], b: In[dtype]) raises:
    kernels.dot(queue, dst, a, b)


def min[dtype: DType](queue: Queue, dst: Out[dtype], values: In[dtype]) raises:
    kernels.reduce_min(queue, dst, values)


def max[dtype: DType](queue: Queue, dst: Out[dtype], values: In[dtype]) raises:
    kernels.reduce_max(queue, dst, values)


def argmin[
    dtype: DType
](queue: Queue, dst: Out[.int64], values: In[dtype]) raises:
    kernels.argmin(queue, dst, values)


def argmax[
    dtype: DType
](queue: Queue, dst: Out[.int64], values: In[dtype]) raises:
    kernels.argmax(queue, dst, values)


def cumsum[
    dtype: DType, result: DType
](queue: Queue, dst: Out[result], values: In[dtype], exclusive: Bool) raises:
    kernels.prefix_sum(queue, dst, values, exclusive=exclusive)


def select[
    dtype: DType
](queue: Queue, dst: Out[dtype], values: In[dtype], mask: In[.bool]) raises:
    def is_marked(value: Scalar[dtype], mark: Bool) -> Bool:
        return mark

    kernels.select(
        queue, is_marked, queue.scratch[.int64](1), dst, values, mask
    )


def sort[
    dtype: DType
](queue: Queue, dst: Out[dtype], keys: In[dtype], descending: Bool) raises:
    kernels.sort(queue, dst, keys, descending=descending)


def sort_pairs[
    key: DType, value: DType
](
    queue: Queue,
    dst_keys: Out[key],
    dst_values: Out[value],
    keys: In[key],
    values: In[value],
    descending: Bool,
) raises:
    kernels.sort_pairs(
        queue, dst_keys, dst_values, keys, values, descending=descending
    )
