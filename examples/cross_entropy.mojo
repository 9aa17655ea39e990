"""Cross-entropy over the last axis. A label that is neither `ignored` nor a class fails the launch."""

from rune.gpu import In, Out, Queue, exp_approx
from rune.gpu.kernels import Row, RowPart, transform_rows

comptime Part = RowPart[.float32]


def cross_entropy[
    dtype: DType
](
    queue: Queue,
    losses: Out[.float32],
    log_sums: Out[.float32],
    logits: In[dtype],
    labels: In[.int64],
    ignored: Int = -100,
) raises:
    """Computes each row's loss, and the logarithm of its normalizer for the backward op.
    """

    def of_row(
        mut row: Row, x: Part, label: Int
    ) {var ignored} -> Tuple[Float32, Float32]:
        var log_sum = row.logsumexp(x)
        return 0 if label == ignored else log_sum - row.at(x, label), log_sum

    transform_rows(queue, of_row, losses, log_sums, logits, labels)


def cross_entropy_backward[
    dtype: DType
](
    queue: Queue,
    grad_logits: Out[dtype],
    grad_losses: In[.float32],
    log_sums: In[.float32],
    logits: In[dtype],
    labels: In[.int64],
    ignored: Int = -100,
) raises:
    """Computes `(softmax(logits) - one_hot(labels)) * grad_losses`."""

    def of_row(
        mut row: Row, x: Part, grad: Float32, log_sum: Float32, label: Int
    ) {var ignored} -> Part:
        if label == ignored:
            return 0
        return (exp_approx(x - log_sum) - row.one_hot[.float32](label)) * grad

    transform_rows(
        queue, of_row, grad_logits, logits, grad_losses, log_sums, labels
    )


def cross_entropy_with_gradient[
    dtype: DType
](
    queue: Queue,
    losses: Out[.float32],
    grad_logits: Out[dtype],
    logits: In[dtype],
    labels: In[.int64],
    ignored: Int = -100,
    scale: Float32 = 1,
) raises:
    """Computes the losses, and the gradient of `scale` times their sum, in one pass. It may be in place.
    """

    def of_row(
        mut row: Row, x: Part, label: Int
    ) {var ignored, var scale} -> Tuple[Float32, Part]:
        var counts = label != ignored
        var column = label if counts else 0
        var log_sum = row.logsumexp(x)
        var loss = log_sum - row.at(x, column)
        var grad = exp_approx(x - log_sum) - row.one_hot[.float32](column)
        # An ignored row may hold NaN, so it cannot just be multiplied by 0.
        var kept = SIMD[.bool, Part.length](fill=counts).select(grad * scale, 0)
        return loss if counts else 0, kept

    transform_rows(queue, of_row, losses, grad_logits, logits, labels)
