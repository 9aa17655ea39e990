"""Launching a `TileKernel`."""

from std.builtin.device_passable import DeviceTypeEncoder
from std.collections import OptionalReg
from std.memory import unsafe_memcpy
from std.reflection import reflect
from std.sys import llvm_intrinsic
from std.traits import IsTriviallyDeinitable

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    DevicePassable,
    Dim,
    FuncAttribute,
    Queue,
    StaticTuple,
    ceildiv,
    size_of,
)
from rune.gpu._launching.device import COMPUTE_CAPABILITY, multiprocessors
from rune.gpu._launching.names import IS_LIBRARY, symbol_of
from rune.gpu._launching.pdl import pdl_attributes
from rune.gpu._launching.signals import new_signals
from rune.gpu._vendor import require_nvidia

from ._checks import note_writable_arrays, require_no_barrier
from ._dynamic import MAX_DYNAMIC_STAGES, usable_multiprocessors
from ._field import BOX_BYTES, Fields, Pool, Preparation, SharedField, fields_of
from ._kernel import TileKernel, run_block
from ._scheduler import STATIC_WAVES
from ._target import IS_HOPPER, WARPGROUP_WARPS, shared_limit
from ._tensor_map import TensorMap

comptime MAX_TASKS = 2**31 - 1


def launch_tiles[
    K: TileKernel, //, warps: Int = 4, blocks_per_sm: Int = 1
](
    queue: Queue,
    ref[ImmutAnyOrigin] kernel: K,
    *,
    tasks: Int,
    shares_sm: Bool = True,
) raises:
    """Enqueues a tile kernel, for each task from 0 up to `tasks`.

    Tasks start in about that order, so number the longest first.

    Parameters:
        K: The kernel's type.
        warps: The warps that share each tile: 4, 8, 12 or 16.
        blocks_per_sm: 1, or 2 to let two blocks of 4 warps share an SM, with half of its memory each.

    Args:
        queue: The queue or context to enqueue on.
        kernel: The kernel, with its arguments.
        tasks: The number of tasks, which may be 0.
        shares_sm: If False, a block has an SM to itself after all, and dynamic pipelines get its memory.

    Raises:
        If `tasks` is negative or over 2^31 - 1, a writable field overlaps a `Pipeline`'s tensor,
        the tasks do not divide into clusters, `barrier()` would hang, or the launch fails.
    """
    require_nvidia["launch_tiles"]()
    comptime error = _error[K](warps, blocks_per_sm)
    comptime assert not error, "launch_tiles: " + error
    if not 0 <= tasks <= MAX_TASKS:
        raise Error(t"launch_tiles: cannot run {tasks} tasks")
    if tasks == 0:
        return
    comptime all = fields_of[K](warps)
    var maps = _Words[all.tensor_maps]()
    var first_map = (
        Pointer(to=maps)
        .unsafe_bitcast[TensorMap]()
        .unsafe_origin_cast[MutUntrackedOrigin]()
    )
    var bits = _Bits[K]()
    _copy_bytes(bits, kernel)
    ref prepared = Pointer(to=bits).unsafe_bitcast[K]()[]
    var host = Preparation(queue)
    comptime for i in range(reflect[K].field_count()):
        comptime if conforms_to(reflect[K].field_types()[i], SharedField):
            comptime slot = fields_of[K](warps, before=i).tensor_maps
            reflect[K].field_ref[i](prepared)._prepare(
                host, first_map.unsafe_offset(slot)
            )
    # Rune's own kernels have names, and check their own arguments.
    comptime if all.pipelines and not K._NAME:
        note_writable_arrays(host, kernel)
    host.require_no_overlap()
    var config = _configure[all.is_specialized() and not K.has_static_schedule](
        host, comptime (all), blocks_per_sm, tasks, shares_sm
    )
    comptime if not error:
        comptime entry = _entry[K, warps, blocks_per_sm, type_of(maps)]
        comptime if all.is_specialized() and not K._NAME:
            comptime name = String(reflect[K].name(), warps, blocks_per_sm)
            require_no_barrier[entry, name]()
        queue.enqueue_function[entry](
            maps,
            bits,
            UInt32(tasks),
            Int64(config.counter),
            UInt32(host.stage_bytes),
            UInt32(config.stages),
            grid_dim=config.grid,
            block_dim=all.threads(warps),
            cluster_dim=config.cluster,
            shared_mem_bytes=config.shared_bytes,
            func_attribute=FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(
                comptime (UInt32(all.shared_bytes(1)))
            ),
            attributes=pdl_attributes(),
        )
    _ = host^


@fieldwise_init
struct _Config(TrivialRegisterPassable):
    var grid: Int
    var cluster: OptionalReg[Dim]
    var shared_bytes: Int
    var stages: Int
    """Those of the dynamic pipelines."""
    var counter: Int
    """The address of the scheduler's counter, or 0."""


@no_inline
def _configure[
    may_count: Bool
](
    mut host: Preparation,
    all: Fields,
    blocks_per_sm: Int,
    tasks: Int,
    shares_sm: Bool,
) raises -> _Config:
    """A program compiles it once, for all of its kernels."""
    var config = _Config(tasks, None, all.shared_bytes(blocks_per_sm), 0, 0)
    if not all.is_specialized():
        return config
    var resident = blocks_per_sm if shares_sm else 1
    var sms = usable_multiprocessors(multiprocessors(host.queue), host.cluster)
    config.grid = min(tasks, resident * sms)
    comptime if may_count:
        if tasks > STATIC_WAVES * config.grid:
            var zeroed = new_signals(host.queue, 1)
            config.counter = Int(zeroed.unsafe_ptr())
            host.buffers.append(zeroed.create_sub_buffer[.uint8](0, 1))
    if all.pooled_bytes:
        config.shared_bytes = all.shared_bytes(resident)
        config.stages = min(
            all.pool_bytes(resident) // host.stage_bytes, MAX_DYNAMIC_STAGES
        )
    if host.cluster > 1:
        if tasks % host.cluster:
            raise Error(
                t"launch_tiles: {tasks} tasks do not divide into clusters of"
                t" {host.cluster}"
            )
        config.cluster = Dim(host.cluster)
    return config


def _error[K: TileKernel](warps: Int, blocks_per_sm: Int) -> String:
    if COMPUTE_CAPABILITY < 8:
        return "tiles need sm_80 or later"
    if warps not in (4, 8, 12, 16):
        return String(t"warps must be 4, 8, 12 or 16, not {warps}")
    if blocks_per_sm != 1 and (blocks_per_sm != 2 or warps != 4):
        return "blocks_per_sm must be 1, or 2 with 4 warps"
    var all = fields_of[K](warps)
    # The fourth producer warp checks the multicasts.
    if all.pooled_bytes and not (
        K.has_static_schedule and all.pipelines < WARPGROUP_WARPS
    ):
        return (
            "a kernel with a dynamic Pipeline needs has_static_schedule, and"
            " has at most 3 pipelines"
        )
    var sizes = String()
    comptime for i in range(reflect[K].field_count()):
        comptime T = reflect[K].field_types()[i]
        comptime name = reflect[K].field_names()[i]
        comptime if not IsTriviallyDeinitable[T]:
            return String(
                t"the field '{name}' owns memory, so it cannot go to the GPU."
                t" Use a Tensor that views it"
            )
        elif conforms_to(T, SharedField):
            sizes.write(
                " '",
                name,
                "' takes ",
                T._shared_bytes()
                + warps * T._BOXES * BOX_BYTES
                + T._MIN_POOLED_STAGES * T._POOLED_BYTES,
                ".",
            )
    var needed = all.shared_bytes(blocks_per_sm)
    var limit = shared_limit(blocks_per_sm)
    if needed > limit:
        return String(
            t"{reflect[K].base_name()} needs {needed} bytes of shared memory,"
            t" and the smallest GPU that runs this build has {limit} for each"
            t" block. Use smaller tiles or fewer stages.{sizes}"
        )
    return ""


@align(128)
struct _Words[count: Int](DevicePassable, ImplicitlyCopyable):
    """A kernel parameter that is aligned for TMA descriptors."""

    comptime device_type: AnyType = Self

    var words: StaticTuple[TensorMap, max(1, Self.count)]

    @always_inline
    def __init__(out self):
        self.words = {fill = 0}

    @no_inline
    def _to_device_type(
        self, mut encoder: Some[DeviceTypeEncoder], target: MutOpaquePointer[_]
    ):
        unsafe_memcpy(
            dest=target.unsafe_bitcast[UInt8](),
            src=Pointer(to=self).unsafe_bitcast[UInt8](),
            count=size_of[Self](),
        )

    @staticmethod
    def get_type_name() -> String:
        return "words"


comptime _Bits[K: AnyType] = _Words[ceildiv(size_of[K](), size_of[TensorMap]())]


def _name[K: TileKernel]() -> String:
    comptime if K._NAME:
        return symbol_of(K._NAME)
    elif IS_LIBRARY:
        return symbol_of("rune_tiles")
    return String(reflect[K].base_name().removeprefix("_"))


# `flatten` inlines the user's functions: a call would put tiles in local memory, and serialize
# every `wgmma`.
@__name(t"{_name[K]()}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](
        Int32(fields_of[K](warps).threads(warps))
    ),
    `nvvm.minctasm`=SIMDLength(blocks_per_sm),
    `llvm.flatten`="".value,
)
@__llvm_arg_metadata(maps, `nvvm.grid_constant`)
@__llvm_arg_metadata(bits, `nvvm.grid_constant`)
def _entry[
    K: TileKernel, warps: Int, blocks_per_sm: Int, Maps: AnyType
](
    maps: Maps,
    bits: _Bits[K],
    tasks: UInt32,
    counter: Int64,
    stage_bytes: UInt32,
    stages: UInt32,
):
    var storage = Array[K, 1](uninitialized=True)
    ref kernel = storage[0]
    _copy_fields(kernel, Pointer(to=bits).unsafe_bitcast[K]()[])
    run_block[warps, blocks_per_sm](
        kernel,
        Int(Pointer(to=maps)),
        tasks,
        Int(counter),
        Pool(0, stage_bytes, stages),
    )


@always_inline
def _copy_fields[T: AnyType](mut dst: T, src: T):
    """A Bool that was copied as a byte would stay in local memory."""
    comptime if T == Bool:
        rebind[Bool](dst) = rebind[Bool](src)
    elif _holds_bool[T]():
        comptime for i in range(reflect[T].field_count()):
            _copy_fields(
                reflect[T].field_ref[i](dst), reflect[T].field_ref[i](src)
            )
    else:
        _copy_bytes(dst, src)


def _holds_bool[T: AnyType]() -> Bool:
    var holds = T == Bool
    comptime if reflect[T].is_struct():
        comptime for i in range(reflect[T].field_count()):
            holds |= _holds_bool[reflect[T].field_types()[i]]()
    return holds


@always_inline
def _copy_bytes[Dst: AnyType, Src: AnyType](mut dst: Dst, src: Src):
    """On the GPU, `unsafe_memcpy` is a loop, which would keep `dst` in local memory.
    """
    llvm_intrinsic["llvm.memcpy", NoneType](
        Pointer(to=dst), Pointer(to=src), size_of[Src](), False
    )
