"""SwiGLU as an op: `transform` runs one function on every element, at the speed of memory."""

from std.math import exp, recip

from rune.gpu import Queue
from rune.gpu.kernels import transform

comptime In[dtype: DType] = Span[Scalar[dtype], ImmutAnyOrigin]
comptime Out[dtype: DType] = Span[Scalar[dtype], MutAnyOrigin]


def swiglu[
    dtype: DType
](queue: Queue, result: Out[dtype], gate: In[dtype], up: In[dtype]) raises:
    """Computes silu(gate) * up, in Float32 whatever the arrays hold."""

    def gated(gate: Float32, up: Float32) -> Float32:
        return gate * recip(1 + exp(-gate)) * up

    transform(queue, gated, result, gate, up)
