"""The building blocks that are timed against CUB, as ops."""

from rune.gpu import In, Out, Queue, kernels


def sum(queue: Queue, dst: Out[.float32], src: In[.float32]) raises:
    kernels.sum(queue, dst, src)


def scan(queue: Queue, dst: Out[.uint32], src: In[.uint32]) raises:
    kernels.prefix_sum(queue, dst, src)


def select(
    queue: Queue, count: Out[.int64], dst: Out[.uint32], src: In[.uint32]
) raises:
    def is_even(value: UInt32) -> Bool:
        return value % 2 == 0

    kernels.select(queue, is_even, count, dst, src)


def sort(queue: Queue, dst: Out[.uint32], src: In[.uint32]) raises:
    kernels.sort(queue, dst, src)


def sort_pairs(
    queue: Queue,
    dst_keys: Out[.uint32],
    dst_values: Out[.uint32],
    keys: In[.uint32],
    values: In[.uint32],
) raises:
    kernels.sort_pairs(queue, dst_keys, dst_values, keys, values)
