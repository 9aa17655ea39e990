"""The gradients of the ops in attention.mojo. PyTorch and JAX match their arguments by name."""

from rune.gpu import In, Out, Queue

from attention import Causal, SoftCap, Window
from attention_problem import Offsets, PlainScore, Problem
from flash_attention_backward import attend_backward


# fmt: off
def attention_backward[dtype: DType](
    queue: Queue, grad_q: Out[dtype], grad_k: Out[dtype], grad_v: Out[dtype],
    grad_output: In[dtype], grad_log_sums: In[.float32],
    output: In[dtype], log_sums: In[.float32],
    q: In[dtype], k: In[dtype], v: In[dtype],
    causal: Bool = False, scale: Optional[Float32] = None,
    query_offsets: Offsets = None, key_offsets: Offsets = None,
) raises:
    var problem = Problem(
        q.shape, k.shape, Causal(causal), PlainScore(), scale, query_offsets, key_offsets
    )
    attend_backward(
        queue, grad_q, grad_k, grad_v, grad_output, grad_log_sums, output, log_sums, q, k, v, problem
    )


def sliding_window_backward[dtype: DType](
    queue: Queue, grad_q: Out[dtype], grad_k: Out[dtype], grad_v: Out[dtype],
    grad_output: In[dtype], grad_log_sums: In[.float32],
    output: In[dtype], log_sums: In[.float32],
    q: In[dtype], k: In[dtype], v: In[dtype],
    window: Int,
) raises:
    var problem = Problem(q.shape, k.shape, Window(window), PlainScore())
    attend_backward(
        queue, grad_q, grad_k, grad_v, grad_output, grad_log_sums, output, log_sums, q, k, v, problem
    )


def soft_cap_backward[dtype: DType](
    queue: Queue, grad_q: Out[dtype], grad_k: Out[dtype], grad_v: Out[dtype],
    grad_output: In[dtype], grad_log_sums: In[.float32],
    output: In[dtype], log_sums: In[.float32],
    q: In[dtype], k: In[dtype], v: In[dtype],
    cap: Float32, causal: Bool = False,
) raises:
    var problem = Problem(q.shape, k.shape, Causal(causal), SoftCap(cap))
    attend_backward(
        queue, grad_q, grad_k, grad_v, grad_output, grad_log_sums, output, log_sums, q, k, v, problem
    )
# fmt: on
