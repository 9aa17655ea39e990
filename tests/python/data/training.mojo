"""Ops for the tests of operators: one that works in place, and one with planted bugs."""

from rune.gpu import In, Out, Queue, exp, global_idx, launch
from rune.gpu.kernels import transform


def exp_in_place(queue: Queue, x: Out[.float32]) raises:
    def of_element(x: Float32) -> Float32:
        return exp(x)

    transform(queue, of_element, x, x)


def exp_in_place_backward(
    queue: Queue, grad_x: Out[.float32], x: In[.float32]
) raises:
    def of_element(grad: Float32, updated: Float32) -> Float32:
        return grad * updated

    transform(queue, of_element, grad_x, grad_x, x)


def _spoil[
    dtype: DType
](
    y: Pointer[Scalar[dtype], MutAnyOrigin],
    offset: Int64,
    value: Scalar[dtype],
):
    if global_idx.x == 0:
        y[unsafe_offset=Int(offset)] = value


def double[
    dtype: DType
](queue: Queue, y: Out[dtype], x: In[dtype], bug: Int = 0) raises:
    """Computes `2 * x`. Each `bug` is described in test_check_on_gpu.py."""

    def of_element(x: Scalar[dtype]) -> Scalar[dtype]:
        return 2 * x

    transform(queue, of_element, y, x)
    var size, target, offset = x.size(), y.unsafe_ptr(), 0
    if bug == 2:
        offset = size
    if bug == 3:
        target = type_of(target)(unsafe_from_address=Int(x.unsafe_ptr()))
    var is_spoiled = size > 0 and (
        (bug == 1 and size > 20)
        or bug == 2
        or bug == 3
        or (bug == 4 and Int(x.unsafe_ptr()) % 16 != 0)
        or (bug == 5 and not x.is_contiguous())
        or (bug == 6 and dtype == .float16)
    )
    if is_spoiled:
        launch[_spoil[dtype]](
            queue, target, Int64(offset), Scalar[dtype](99), count=1
        )
    if bug == 7 and size == 0:
        raise Error("nothing to do")


def double_backward[
    dtype: DType
](queue: Queue, grad_x: Out[dtype], grad_y: In[dtype], bug: Int = 0) raises:
    double(queue, grad_x, grad_y, 1 if bug == 8 else 2 if bug == 9 else 0)
