"""SwiGLU and its gradients. An op is a function whose first argument is a `Queue`."""

from rune.gpu import In, Out, Queue, exp
from rune.gpu.kernels import transform


def swiglu[
    dtype: DType
](queue: Queue, y: Out[dtype], gate: In[dtype], up: In[dtype]) raises:
    """Writes `silu(gate) * up` to `y`."""

    def of_element(gate: Float32, up: Float32) -> Float32:
        return gate / (1 + exp(-gate)) * up

    transform(queue, of_element, y, gate, up)


def swiglu_backward[
    dtype: DType
](
    queue: Queue,
    grad_gate: Out[dtype],
    grad_up: Out[dtype],
    grad_y: In[dtype],
    gate: In[dtype],
    up: In[dtype],
) raises:
    """Writes both gradients. The arguments' names tell Rune what each one is.
    """

    def of_element(
        grad_y: Float32, gate: Float32, up: Float32
    ) -> Tuple[Float32, Float32]:
        var sigmoid = 1 / (1 + exp(-gate))
        var slope = sigmoid * (1 + gate * (1 - sigmoid))
        return grad_y * up * slope, grad_y * gate * sigmoid

    transform(queue, of_element, grad_gate, grad_up, grad_y, gate, up)
