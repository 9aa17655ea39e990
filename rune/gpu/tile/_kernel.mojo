"""What runs on the GPU around a `TileKernel`'s two methods.

On Hopper, a kernel with pipelines is warp-specialised and persistent. A last warpgroup gives its
registers to the consumers, and each of its warps produces for a pipeline of its own, so no pipeline
waits behind another. Every other kernel has only consumers, and a block for each task.
"""

from std.math import align_down
from std.reflection import reflect

from rune.gpu import (
    block_idx,
    elect_one_sync,
    fence_mbarrier_init,
    size_of,
    thread_idx,
    warpgroup_reg_alloc,
    warpgroup_reg_dealloc,
)
from rune.gpu._arch.barrier import barrier_sync
from rune.gpu._arch.cluster import (
    barrier_cluster_arrive_relaxed,
    barrier_cluster_wait,
    cluster_nctarank,
)
from rune.gpu._arch.control import no_unroll, opaque
from rune.gpu._arch.shared_memory import dynamic_shared, note_dynamic_shared
from rune.gpu._arch.tma import prefetch_tensormap
from rune.gpu._failure import fail, forbid_calls
from rune.gpu._launching.pdl import wait_for_prior_grid

from ._block import Block
from ._field import (
    BOX_BYTES,
    AnyPipeline,
    Boxes,
    Place,
    Pool,
    SharedField,
    fields_of,
)
from ._layout import Thread
from ._scheduler import Scheduler
from ._target import IS_HOPPER, TILE_ALIGNMENT, WARPGROUP_WARPS
from ._tensor_map import TensorMap

# Each of an SM's four schedulers has so many registers for each lane.
comptime _LANE_REGISTERS = 512


trait TileKernel(Copyable, Deinitable):
    """A kernel on tiles: a struct whose fields are its arguments. `launch_tiles` runs it.

    Its fields are pipelines, writers and buffers, and any values that own no memory.
    """

    comptime Task: Deinitable & Movable = Int
    """What `load` tells `compute` about a task. By default it is the task's number."""

    comptime has_static_schedule: Bool = False
    """Whether the blocks take the tasks in turn. That needs no counter, and suits tasks of equal length.
    """

    comptime unsafe_trust_load: Bool = False
    """Promises that `load` reads no memory, and that tasks which multicast load the same tiles.

    On Hopper, a static schedule then finds its first tiles while the previous kernel ends, and
    checks no multicast. A broken promise gives a wrong result or a hang.
    """

    comptime _NAME: String = ""

    def load(mut self, task: Int) -> Self.Task:
        """Calls `load` on the pipelines that a task needs. By default it needs none.

        Several warps run it, some well ahead of `compute`, so it must change nothing else.
        """
        comptime assert not fields_of[Self](0).pipelines, (
            "a TileKernel that has a Pipeline needs `def load(mut self, task:"
            " Int) -> Self.Task`"
        )
        return rebind_var[Self.Task](task)

    def compute(mut self, mut block: Block, task: Self.Task):
        """Does one task. A block may go on to others, in any order."""
        ...


@always_inline
def run_block[
    K: TileKernel, //, warps: Int, blocks_per_sm: Int
](mut kernel: K, tensor_maps: Int, tasks: UInt32, counter: Int, var pool: Pool):
    comptime all = fields_of[K](warps)
    forbid_calls()
    note_dynamic_shared[all.shared_bytes(1)]()
    pool.memory = dynamic_shared[TILE_ALIGNMENT]()
    var thread = Thread(may_cluster=all.pooled_bytes > 0)
    var memory = pool.memory + (pool.bytes() if all.pooled_bytes else 0)
    var barriers = memory + UInt32(all.tile_bytes + all.box_bytes)
    var turn = UInt32(0)
    var boxes = Boxes(
        memory
        + UInt32(all.tile_bytes)
        + thread.warp * UInt32(all.boxes * BOX_BYTES),
        all.boxes,
        Pointer(to=turn).unsafe_origin_cast[MutUntrackedOrigin](),
    )
    var scheduler = Scheduler[K.has_static_schedule](
        barriers + UInt32(all.header_bytes), tasks, counter
    )
    var first = Place(
        memory, barriers, Int64(tensor_maps), warps, thread, pool, boxes
    )
    comptime if all.is_specialized():
        if thread.warp >= UInt32(warps):
            return _run_producers[warps, blocks_per_sm](
                kernel, scheduler, first
            )
    _bind[warps](kernel, first)
    comptime for i in range(reflect[K].field_count()):
        comptime if conforms_to(reflect[K].field_types()[i], AnyPipeline):
            reflect[K].field_ref[i](kernel)._set_up()
    comptime if all.is_specialized():
        if thread_idx.x == 0:
            scheduler.set_up(warps + min(all.pipelines, WARPGROUP_WARPS))
        fence_mbarrier_init()
    comptime if all.pipelines:
        _await_set_up[K]()
    comptime if all.is_specialized() and warps * blocks_per_sm > WARPGROUP_WARPS:
        warpgroup_reg_alloc[_consumer_registers(warps, blocks_per_sm)]()
    _consume[warps, all.is_specialized()](kernel, scheduler, thread)
    _ = turn


@always_inline
def _bind[K: TileKernel, //, warps: Int](mut kernel: K, first: Place):
    """Each kind of warp calls it in its own branch, since producers have no registers to spare.
    """
    comptime for i in range(reflect[K].field_count()):
        comptime if conforms_to(reflect[K].field_types()[i], SharedField):
            comptime earlier = fields_of[K](warps, before=i)
            var place = first
            place.memory += UInt32(earlier.tile_bytes)
            place.barriers += UInt32(earlier.header_bytes)
            place.tensor_map += Int64(
                earlier.tensor_maps * size_of[TensorMap]()
            )
            reflect[K].field_ref[i](kernel)._bind(place)


@always_inline
def _await_set_up[K: TileKernel]():
    """No thread may use an mbarrier before it is set up. Each calls this once, in any branch.
    """
    barrier_sync[0]()
    comptime if fields_of[K](0).pooled_bytes:
        if cluster_nctarank() > 1:
            barrier_cluster_arrive_relaxed()
            barrier_cluster_wait()


@always_inline
def _run_producers[
    K: TileKernel, //, warps: Int, blocks_per_sm: Int
](mut kernel: K, scheduler: Scheduler, first: Place):
    comptime all = fields_of[K](warps)
    var thread = first.thread
    comptime if warps * blocks_per_sm > WARPGROUP_WARPS:
        warpgroup_reg_dealloc[_producer_registers(warps)]()
    var is_last = thread.warp == UInt32(warps + WARPGROUP_WARPS - 1)
    if is_last and elect_one_sync():
        comptime for i in range(all.tensor_maps):
            prefetch_tensormap(
                first.tensor_map + Int64(i * size_of[TensorMap]())
            )
    comptime for producer in range(min(all.pipelines, WARPGROUP_WARPS)):
        if thread.warp == UInt32(warps + producer):
            _bind[warps](kernel, first)
            return _produce[producer](kernel, scheduler, thread)
    _await_set_up[K]()
    comptime if all.pooled_bytes and not K.unsafe_trust_load:
        if is_last:
            _bind[warps](kernel, first)
            _check_multicast(kernel, scheduler)


@always_inline
def _check_multicast[K: TileKernel](mut kernel: K, var scheduler: Scheduler):
    """A spare warp runs it. Blocks that disagree would get the wrong tiles, or wait for ever.
    """
    while scheduler.has_task():
        comptime for i in range(reflect[K].field_count()):
            comptime if conforms_to(reflect[K].field_types()[i], AnyPipeline):
                ref pipeline = reflect[K].field_ref[i](kernel)
                var first = pipeline._first_sharer(scheduler.task)
                if first != scheduler.task:
                    _ = _load(kernel, first)
                    var expected = pipeline._hash_tiles()
                    _ = _load(kernel, scheduler.task)
                    if pipeline._hash_tiles() != expected:
                        fail["tasks that multicast must load the same tiles"]()
        scheduler.advance()


def _producer_registers(warps: Int) -> Int:
    return 40 if warps <= 2 * WARPGROUP_WARPS else 32


def _consumer_registers(warps: Int, blocks_per_sm: Int) -> Int:
    var consumers = warps // WARPGROUP_WARPS
    var at_launch = align_down(
        _LANE_REGISTERS // blocks_per_sm // (consumers + 1), 8
    )
    var spare = at_launch * (consumers + 1) - _producer_registers(warps)
    return align_down(spare // consumers, 8)


comptime _LOADS_EARLY[K: TileKernel] = (
    IS_HOPPER and K.has_static_schedule and K.unsafe_trust_load
)


@always_inline
def _load[K: TileKernel](mut kernel: K, number: UInt32) -> K.Task:
    # This is as late as it can be, so that all the setting up overlaps the previous kernel.
    comptime if not _LOADS_EARLY[K]:
        wait_for_prior_grid()
    comptime for i in range(reflect[K].field_count()):
        comptime if conforms_to(reflect[K].field_types()[i], AnyPipeline):
            reflect[K].field_ref[i](kernel)._begin_task()
    var task = kernel.load(Int(number))
    comptime for i in range(reflect[K].field_count()):
        comptime if conforms_to(reflect[K].field_types()[i], AnyPipeline):
            reflect[K].field_ref[i](kernel)._end_loading()
    return task^


@always_inline
def _produce[
    K: TileKernel, //, producer: Int
](mut kernel: K, var scheduler: Scheduler, thread: Thread):
    """A warp takes every fourth pipeline, and polls them if it has several."""
    comptime if not _LOADS_EARLY[K]:
        _await_set_up[K]()
    while True:
        _ = _load(kernel, scheduler.task)
        comptime if _LOADS_EARLY[K]:
            comptime for i in range(reflect[K].field_count()):
                comptime if conforms_to(
                    reflect[K].field_types()[i], AnyPipeline
                ):
                    comptime if _producer_of[K](i) == producer:
                        reflect[K].field_ref[i](kernel)._find_first_tile()
            if opaque(scheduler.task) == UInt32(block_idx.x):
                # All of the above overlaps these waits.
                _await_set_up[K]()
                wait_for_prior_grid()
        var has_more = True
        while has_more:
            no_unroll()
            has_more = False
            comptime for i in range(reflect[K].field_count()):
                comptime if conforms_to(
                    reflect[K].field_types()[i], AnyPipeline
                ):
                    comptime if _producer_of[K](i) == producer:
                        has_more |= reflect[K].field_ref[i](kernel)._produce()
        scheduler.release()
        comptime if producer == 0:
            scheduler.draw(thread)
        scheduler.advance()
        if not scheduler.has_task():
            break
    comptime for i in range(reflect[K].field_count()):
        comptime if conforms_to(reflect[K].field_types()[i], AnyPipeline):
            comptime if _producer_of[K](i) == producer:
                reflect[K].field_ref[i](kernel)._end_producing()


def _producer_of[K: TileKernel](field: Int) -> Int:
    return fields_of[K](0, before=field).pipelines % WARPGROUP_WARPS


@always_inline
def _consume[
    K: TileKernel, //, warps: Int, is_persistent: Bool
](mut kernel: K, var scheduler: Scheduler, thread: Thread):
    var block = Block[warps](thread)
    while True:
        comptime if is_persistent:
            scheduler.release()
        var task = _load(kernel, scheduler.task)
        comptime if _LOADS_EARLY[K]:
            wait_for_prior_grid()
        kernel.compute(block, task)
        comptime if not is_persistent:
            break
        comptime for i in range(reflect[K].field_count()):
            comptime if conforms_to(reflect[K].field_types()[i], AnyPipeline):
                reflect[K].field_ref[i](kernel)._end_task()
        scheduler.advance()
        if not scheduler.has_task():
            break
    comptime for i in range(reflect[K].field_count()):
        comptime if conforms_to(reflect[K].field_types()[i], SharedField):
            reflect[K].field_ref[i](kernel)._finish()
