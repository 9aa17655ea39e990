"""Products on the tensor cores, as tile kernels."""

from .configs import TileConfig, tile_config, tile_configs
from .gated_kernel import launch_gated
from .kernel import tensor_core_matmul
