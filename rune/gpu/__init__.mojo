"""One import for GPU kernel authors.

Every name here is MAX's or the standard library's own, re-exported at no cost, or one of Rune's few
helpers. Tuned kernels are in `rune.gpu.kernels`, which this module does not import.

`sum`, `min` and `max` are reached as `warp.sum`, `block.max` and so on, and `pow` is
`power`, so that `from rune.gpu import *` hides no builtin.
"""

# Context, buffers and launch configuration
from max.gpu.host import (
    Attribute,
    DeviceAttribute,
    DeviceBuffer,
    DeviceContext,
    DeviceFunction,
    DevicePointer,
    Dim,
    FuncAttribute,
    HostBuffer,
    LaunchAttribute,
    get_gpu_target,
)
from std.builtin.device_passable import DevicePassable

# Checked copies and launches
from .copy import device_to_host, host_to_device
from .launch import launch, open_gpu
from .queue import Queue

# The array type
from .shape import MAX_RANK, Shape
from .tensor import In, InField, Out, OutField, Tensor
from .tensor_list import InList, OutList, TensorList

# Random numbers
from .random import RandomKey

# Streams, events and graphs
from max.gpu.host import (
    DeviceEvent,
    DeviceGraph,
    DeviceGraphBuilder,
    DeviceStream,
)
from .graph import Graph

# Device information
from max.gpu.host.info import is_cpu, is_gpu

# Indexing
from max.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    WARP_SIZE,
    block_dim,
    block_idx,
    global_idx,
    grid_dim,
    lane_id,
    sm_id,
    thread_idx,
    warp_id,
)
from max.gpu.globals import WARPGROUP_SIZE

# Warp operations
from max.gpu.primitives.warp import (
    shuffle_down,
    shuffle_idx,
    shuffle_up,
    shuffle_xor,
    vote,
)
from . import warp

# Block operations
from . import block

# Synchronization
from max.gpu import (
    Semaphore,
    barrier,
    mbarrier_arrive,
    mbarrier_init,
    mbarrier_test_wait,
    named_barrier,
    syncwarp,
)
from max.gpu.intrinsics import Scope, threadfence
from max.gpu.sync import named_barrier_arrive

# Memory
from max.gpu import (
    AddressSpace,
    CacheEviction,
    CacheOperation,
    Consistency,
    Fill,
    external_memory,
    load,
)
from std.memory import bitcast, unsafe_stack_allocation

# Vectors, masked at the ends of an array
from .vectors import load_vector, store_vector

# Asynchronous copies
from layout.tile_io import copy_dram_to_sram, copy_dram_to_sram_async
from max.gpu import (
    async_copy,
    async_copy_commit_group,
    async_copy_wait_all,
    async_copy_wait_group,
)

# Atomics
from std.atomic import Atomic, Ordering, fence

# Tensors and layouts
from layout import (
    Coord,
    Idx,
    ImmTileTensor,
    Layout,
    LayoutTensor,
    MutTileTensor,
    TensorLayout,
    TileTensor,
    col_major,
    row_major,
    stack_allocation,
)
from layout.swizzle import Swizzle

# Tensor cores
from layout.tensor_core import TensorCore, get_mma_shape
from max.gpu.compute.mma import ld_matrix, mma, st_matrix

# Warpgroup tensor cores (Hopper)
from layout.tensor_core_async import (
    TensorCoreAsync,
    tile_layout_k_major,
    tile_layout_mn_major,
    tile_to_descriptor,
    warpgroup_fence,
)
from max.gpu.compute.mma import (
    WGMMADescriptor,
    wgmma_async,
    wgmma_commit_group_sync,
    wgmma_fence_aligned,
    wgmma_wait_group_sync,
)
from max.gpu.intrinsics import warpgroup_reg_alloc, warpgroup_reg_dealloc

# Tensor memory accelerator (Hopper and later)
from layout.tma_async import (
    PipelineState,
    SharedMemBarrier,
    TMATensorTile,
    create_split_tma,
    create_tensor_tile,
)
from max.gpu import (
    cp_async_bulk_commit_group,
    cp_async_bulk_wait_group,
    fence_async_view_proxy,
    fence_mbarrier_init,
)
from max.gpu.host.nvidia.tma import (
    TMADescriptor,
    TensorMapSwizzle,
    create_tma_descriptor,
)

# Clusters (Hopper and later)
from max.gpu import (
    PDLLevel,
    block_rank_in_cluster,
    cluster_arrive,
    cluster_dim,
    cluster_idx,
    cluster_sync,
    cluster_sync_relaxed,
    cluster_wait,
    elect_one_sync,
)

# Programmatic dependent launch (Hopper and later; elsewhere it does nothing)
from max.gpu.primitives.grid_controls import (
    launch_dependent_grids,
    pdl_launch_attributes,
    wait_on_dependent_grids,
)

# Benchmarks
from max.benchmark import bencher_iter_custom
from std.benchmark import (
    Bench,
    BenchConfig,
    BenchId,
    BenchMetric,
    Bencher,
    ThroughputMeasure,
    keep,
)
from std.time import perf_counter_ns
from .bench import Measurement, bench_kernel, measure_kernel

# Build target
from std.sys import (
    align_of,
    default_accelerator,
    has_accelerator,
    inlined_assembly,
    is_amd_gpu,
    is_nvidia_gpu,
    simd_width_of,
    size_of,
)

# Accurate mathematics
from .math import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    exp2,
    exp10,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    power,
    rsqrt,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)

# Approximate mathematics
from .math import (
    cos_approx,
    exp2_approx,
    exp_approx,
    log2_approx,
    log_approx,
    recip_approx,
    rsqrt_approx,
    sin_approx,
    sqrt_approx,
    tanh_approx,
)

# Utilities
from max.algorithm import elementwise
from std.math import ceildiv
from std.utils import Index, IndexList, StaticTuple
