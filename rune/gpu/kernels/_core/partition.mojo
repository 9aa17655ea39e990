"""The SMs that a stream may use, for kernels whose blocks wait for each other.

Green contexts, MIG and MPS each leave fewer SMs, which may be spread too thinly over the GPCs
for a large cluster. Finding a stream's context takes the host about a microsecond, so a launch
queries it only when it must.
"""

from max.gpu.host._nvidia_cuda import CUDA, CUDA_MODULE
from std.collections.string.string_span import get_static_string
from std.ffi import _Global

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    Atomic,
    FuncAttribute,
    Queue,
    StaticTuple,
)
from rune.gpu._driver import call, out_param, stream_handle
from rune.gpu._launching.device import (
    HAS_CLUSTERS,
    MAX_CLUSTER_SIZE,
    multiprocessors,
)


# The smallest partition is a pair of SMs, which always holds a cluster of two.
comptime GUARANTEED_CLUSTER_SIZE = 2

# From cuda.h. A CUdevResource is given as 32-bit words, with room to spare.
comptime _CU_STREAM_PER_THREAD = 2
comptime _CU_DEV_RESOURCE_TYPE_SM = Int32(1)
comptime _Resource = SIMD[.uint32, 64]
comptime _SM_COUNT = 24
comptime _Dim3 = StaticTuple[UInt32, 3]

# With over half of an SM's shared memory, each block of the probe takes a whole SM.
comptime _PROBE_SHARED_BYTES = 128 * 1024
comptime _CACHE_ENTRIES = 16


@fieldwise_init
struct Partition(TrivialRegisterPassable):
    var multiprocessors: Int
    var max_cluster_size: Int
    """Valid for blocks of any size. It is 1 in a build without clusters."""


@no_inline
def partition_of(queue: Queue) raises -> Partition:
    """Returns the partition of the queue's stream. The result is cached for each CUDA context.
    """
    var stream = stream_handle(queue.stream()) if queue._lent else 0
    var context, id = out_param[Int](), out_param[Int]()
    if stream > _CU_STREAM_PER_THREAD:
        call["cuStreamGetCtx"](stream, context)
    else:
        # A default stream belongs to the current context, which for a launch is MAX's.
        context[] = Int(CUDA(queue._gpu()).value())
    call["cuCtxGetId"](context[], id)
    # A cache entry packs the context's id, 16 bits of SM count, and 8 bits of cluster size.
    comptime name = get_static_string[
        "rune.gpu.partitions.1", ".clusters" if HAS_CLUSTERS else ""
    ]()
    var entries = _Global[name, _no_entries].get_or_create_ptr()[].unsafe_ptr()
    var slot = entries.unsafe_offset(id[] % _CACHE_ENTRIES)
    var entry = Int(Atomic.load(slot))
    if entry >> 24 != id[] or not entry:
        var size = 1
        comptime if HAS_CLUSTERS:
            size = _query_cluster_size(queue, stream, context[])
        entry = id[] << 24 | _query_multiprocessors(queue, stream) << 8 | size
        Atomic.store(slot, Int64(entry))
    return {entry >> 8 & 0xFFFF, entry & 0xFF}


def _no_entries() -> Array[Int64, _CACHE_ENTRIES]:
    return {fill = 0}


def _query_multiprocessors(queue: Queue, stream: Int) raises -> Int:
    """The device attribute accounts for MIG and MPS, but not for a green context.
    """
    var green = out_param[Int]()
    green[] = 0
    if stream > _CU_STREAM_PER_THREAD:
        call["cuStreamGetGreenCtx"](stream, green)
    if not green[]:
        return multiprocessors(queue)
    var resource = out_param[_Resource]()
    resource[] = 0
    call["cuGreenCtxGetDevResource"](
        green[], resource, _CU_DEV_RESOURCE_TYPE_SM
    )
    return Int(resource[][_SM_COUNT])


@fieldwise_init
struct _LaunchConfig(TrivialRegisterPassable):
    var grid: _Dim3
    var block: _Dim3
    var shared_bytes: UInt32
    var stream: Int
    var attributes: Int
    var attribute_count: UInt32


def _query_cluster_size(queue: Queue, stream: Int, context: Int) raises -> Int:
    var probe = queue._gpu().compile_function[_probe](
        func_attribute=FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(
            _PROBE_SHARED_BYTES
        )
    )
    var function, size = out_param[Int](), out_param[Int32]()
    var config = out_param[_LaunchConfig]()
    config[] = {
        _Dim3(UInt32(MAX_CLUSTER_SIZE), 1, 1),
        _Dim3(fill=1),
        _PROBE_SHARED_BYTES,
        stream,
        0,
        0,
    }
    call["cuCtxPushCurrent_v2"](context)
    try:
        call["cuModuleEnumerateFunctions"](
            function, UInt32(1), Int(CUDA_MODULE(probe).value())
        )
        call["cuOccupancyMaxPotentialClusterSize"](size, function[], config)
    finally:
        call["cuCtxPopCurrent_v2"](out_param[Int]())
    _ = probe^
    return max(1, min(Int(size[]), MAX_CLUSTER_SIZE))


@__name("rune_cluster_probe")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](1))
def _probe():
    """An empty kernel for the occupancy query. It is never launched."""
    pass
