"""AdamW on all of a model's tensors, in one launch."""

from rune.gpu import InList, OutList, Queue, power, sqrt
from rune.gpu.kernels import transform_lists


def adamw[
    dtype: DType
](
    queue: Queue,
    params: OutList[dtype],
    means: OutList[dtype],
    variances: OutList[dtype],
    grads: InList[dtype],
    step: Int,
    lr: Float64 = 1e-3,
    beta1: Float64 = 0.9,
    beta2: Float64 = 0.999,
    eps: Float32 = 1e-8,
    weight_decay: Float64 = 0.01,
) raises:
    """Updates the parameters and both moments in place. `step` counts from 1.
    """
    var decay, rate1, rate2 = (
        Float32(1 - lr * weight_decay),
        Float32(1 - beta1),
        Float32(1 - beta2),
    )
    var step_size = Float32(lr / (1 - power(beta1, Float64(step))))
    var correction = Float32(1 / sqrt(1 - power(beta2, Float64(step))))

    def update(
        param: Float32, old_mean: Float32, old_variance: Float32, grad: Float32
    ) {var} -> Tuple[Float32, Float32, Float32]:
        var mean = old_mean + rate1 * (grad - old_mean)
        var variance = old_variance + rate2 * (grad * grad - old_variance)
        var change = step_size * mean / (sqrt(variance) * correction + eps)
        return param * decay - change, mean, variance

    transform_lists(
        queue, update, params, means, variances, params, means, variances, grads
    )
