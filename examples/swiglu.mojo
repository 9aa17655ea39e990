"""SwiGLU as an op: `transform` runs one function on every element, at the speed of memory."""

from rune.gpu import In, Out, Queue, exp_approx, recip_approx
from rune.gpu.kernels import transform


def swiglu[
    dtype: DType
](queue: Queue, result: Out[dtype], gate: In[dtype], up: In[dtype]) raises:
    """Computes silu(gate) * up, in Float32 whatever the arrays hold."""

    def gated(gate: Float32, up: Float32) -> Float32:
        # `exp` and `/` are as fast on arrays in DRAM, but slower on arrays in the L2 cache.
        return gate * recip_approx(1 + exp_approx(-gate)) * up

    transform(queue, gated, result, gate, up)
