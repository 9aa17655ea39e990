"""The float32 GEMM, on the CUDA cores' FMA units."""

from .kernel import fma_matmul
from .configs import FMA_CONFIGS, FmaConfig
