"""The kernel that reduces whole arrays to one value, and may store elements on the way.

It is bound by memory bandwidth, since each element is read once. The first pass reduces fixed
tiles to one partial result for each block, and a second pass reduces the partials. There are no
atomics, and the tiling depends only on the arrays, so the result is bitwise reproducible.
"""

from rune.gpu import (
    WARP_SIZE,
    DeviceBuffer,
    Queue,
    barrier,
    block_idx,
    ceildiv,
    grid_dim,
    lane_id,
    size_of,
    thread_idx,
)
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._launching.names import kernel_name
from rune.gpu._launching.pdl import wait_for_prior_grid
from rune.gpu._warp import SharedValues, Value, butterfly_reduce

from .._core.arrays import Arrays
from .._core.closures import Captured, capture, restore
from .._core.kernel_launch import launch_body
from .._core.numbers import Number, last_output, simd_type_of
from .._core.operands import Operands
from .._core.operators import fusion_barrier
from .._core.signature import Signature
from .._core.traversal import (
    ALIGNED,
    SHIFTED,
    STRIDED,
    SUFFIXES,
    Traversal,
    choose_variant,
    has_variant,
    steps_of,
)
from .._core.words import element, pack, unsigned

# A function that also stores needs more registers, which smaller blocks pack better.
comptime _threads[signature: Signature] = 256 if signature.outputs else 512
comptime _MAX_BLOCKS = 4096
# Up to this many tiles, a single block is faster than a second launch.
comptime _SINGLE_BLOCK_TILES = 3
comptime _steps[signature: Signature, variant: Int] = steps_of(
    signature, variant, bytes=64
)


@fieldwise_init
struct _Partials(TrivialRegisterPassable):
    """The blocks' partial results. `count` is 0 in the first pass, which reads the inputs.
    """

    var address: Int
    var count: Int

    @always_inline
    def at[T: Value](self, i: Int) -> Pointer[T, MutAnyOrigin]:
        return {unsafe_from_address = self.address + i * size_of[T]()}


@always_inline
def split_totals[
    signature: Signature, stored: Int
](mut operands: Operands) raises -> Arrays[signature.only_outputs(stored), 1]:
    """Checks the arrays, and takes out the totals, which are the outputs from `stored` on.
    """
    operands.require_length(stored, signature.outputs, 1)
    var totals = Arrays[signature.only_outputs(stored), 1]({fill = 0})
    comptime for i in range(stored, signature.outputs):
        totals.addresses[i - stored] = operands[i].address
    comptime rest = signature.without_outputs(stored)
    comptime elements = (1 << signature.count) - (1 << signature.outputs) + (
        1 << stored
    ) - 1
    comptime if rest.has_shapes():
        operands.broadcast(elements, operands.common_shape(elements))
    else:
        var length = operands.length(signature.outputs)
        operands.require_length(signature.outputs, signature.count, length)
        operands.require_length(0, stored, length)
    for i in range(stored):
        operands.require_no_overlap(i, allow_in_place=True)
    operands.drop_outputs(stored)
    return totals


@always_inline
def enqueue_reduce[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    T: Value,
    Map: def(* args: * Args) -> Result,
    Combine: def(T, T) -> T,
    //,
    signature: Signature,
    name: StaticString,
    min_blocks_per_sm: Int = 0,
    stored: Int = 0,
](
    queue: Queue,
    map: Map,
    combine: Combine,
    identity: T,
    var operands: Operands,
) raises:
    """The first `stored` outputs take elements. With none, `map` may take whole vectors, which
    are padded with zeros.
    """
    var totals = split_totals[signature, stored](operands)
    comptime rest = signature.without_outputs(stored)
    var chosen = choose_variant[rest](operands)
    comptime for variant in [ALIGNED, SHIFTED, STRIDED]:
        comptime if has_variant(rest, variant):
            if chosen == variant:
                launch_reduce[
                    rest,
                    variant,
                    name,
                    0 if variant == STRIDED else min_blocks_per_sm,
                ](queue, map, combine, identity, totals, operands)


@always_inline
def launch_reduce[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    T: Value,
    Map: def(* args: * Args) -> Result,
    Combine: def(T, T) -> T,
    of_totals: Signature,
    //,
    signature: Signature,
    variant: Int,
    name: StaticString,
    min_blocks_per_sm: Int = 0,
    pads_with_copies: Bool = False,
](
    queue: Queue,
    map: Map,
    combine: Combine,
    identity: T,
    totals: Arrays[of_totals, 1],
    mut operands: Operands,
) raises:
    """With `pads_with_copies`, an element of the head or the tail is repeated to fill a vector.
    """
    var elements = Traversal[signature, variant](operands)
    var tiles = ceildiv(
        elements.split.vectors, _threads[signature] * _steps[signature, variant]
    )
    var blocks = 1 if tiles <= _SINGLE_BLOCK_TILES else min(tiles, _MAX_BLOCKS)
    var job = (
        elements^,
        totals,
        _Partials(0, 0),
        identity,
        capture(map),
        capture(combine),
    )
    var scratch = Optional[DeviceBuffer[.uint8]]()
    if blocks > 1:
        scratch = queue.scratch[.uint8](blocks * size_of[T]())
        job[2].address = Int(scratch.value().unsafe_ptr())
    while True:
        launch_body[
            _reduce[
                Map, Combine, signature, of_totals, variant, pads_with_copies
            ],
            kernel_name[Map](name + SUFFIXES[variant]),
            _threads[signature],
            min_blocks_per_sm,
        ](queue, job, grid=blocks)
        if blocks == 1:
            break
        job[2].count, blocks = blocks, 1
    _ = scratch^


@always_inline
def _reduce[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    T: Value,
    //,
    Map: def(* args: * Args) -> Result,
    Combine: def(T, T) -> T,
    signature: Signature,
    of_totals: Signature,
    variant: Int,
    pads_with_copies: Bool,
](
    job: Tuple[
        Traversal[signature, variant],
        Arrays[of_totals, 1],
        _Partials,
        T,
        Captured[Map],
        Captured[Combine],
    ]
):
    """The kernel. A grid of one block writes the totals, and a larger one writes partials.
    """
    var partials, total = job[2], job[3]
    ref combine = restore[Combine](job[5])
    wait_for_prior_grid()
    if partials.count:
        comptime for step in range(_MAX_BLOCKS // _threads[signature]):
            var i = step * _threads[signature] + thread_idx.x
            var is_partial = i < partials.count
            comptime if COMPUTE_CAPABILITY >= 8:
                total = combine(
                    total, partials.at[T](i)[] if is_partial else job[3]
                )
            else:
                # That choice of addresses would need local memory here.
                var value = partials.at[T](min(i, partials.count - 1))[]
                total = combine(total, value) if is_partial else total
    else:
        _reduce_tiles[pads_with_copies](
            restore[Map](job[4]), combine, job[0], total
        )
    total = _block_reduce[_threads[signature]](combine, total)
    if thread_idx.x == 0:
        if grid_dim.x == 1:
            job[1].store_result(0, total)
        else:
            partials.at[T](block_idx.x)[] = total


@always_inline
def _block_reduce[
    T: Value, //, threads: Int, Combine: def(T, T) -> T
](combine: Combine, value: T) -> T:
    """Returns the block's total in thread 0 only, which is faster than `block.reduce`.
    """
    comptime warps = threads // WARP_SIZE
    var totals = SharedValues[T, warps]()
    var total = butterfly_reduce[WARP_SIZE](combine, value)
    if lane_id() == 0:
        totals.write(thread_idx.x >> 5, total)
    # Warp 0 reads the totals that the other warps wrote.
    barrier()
    if thread_idx.x < WARP_SIZE:
        total = butterfly_reduce[warps](
            combine, totals.read(lane_id() & (warps - 1))
        )
    return total


@always_inline
def _reduce_tiles[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    T: Value,
    Map: def(* args: * Args) -> Result,
    Combine: def(T, T) -> T,
    signature: Signature,
    variant: Int,
    //,
    pads_with_copies: Bool,
](
    map: Map,
    combine: Combine,
    elements: Traversal[signature, variant],
    mut total: T,
):
    """Accumulates this thread's elements into `total`, in a grid-stride loop over tiles.
    """
    comptime steps = _steps[signature, variant]
    var first = block_idx.x * _threads[signature] * steps + thread_idx.x
    comptime if variant != STRIDED:
        if first < elements.split.ragged:
            total = combine(
                total,
                fusion_barrier(
                    _map_ragged[T, pads_with_copies](map, elements, first)
                ),
            )
    while first < elements.split.vectors:
        var vectors = elements.load(
            elements.locate[steps, _threads[signature]](first)
        )
        comptime for step in range(steps):
            ref vector = vectors[step]
            if vector.place.lanes:
                comptime if signature.outputs:
                    var results = elements.map(map, vector)
                    comptime for lane in range(elements.width):
                        if elements.has_lane(vector, lane):
                            total = combine(
                                total,
                                fusion_barrier(last_output[T](results[lane])),
                            )
                else:
                    comptime for lane in range(
                        elements.width // simd_type_of[Args[0]]().width
                    ):
                        if elements.has_lane(vector, lane):
                            var value = elements.arrays.apply(
                                map, vector.loaded, lane
                            )
                            total = combine(
                                total, fusion_barrier(rebind[T](value))
                            )
        first += grid_dim.x * _threads[signature] * steps


@always_inline
def _map_ragged[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    Map: def(* args: * Args) -> Result,
    signature: Signature,
    variant: Int,
    //,
    T: Value,
    pads_with_copies: Bool,
](map: Map, elements: Traversal[signature, variant], i: Int) -> T:
    comptime if signature.outputs:
        return last_output[T](elements.map_ragged(map, i))
    else:
        var arrays = elements.arrays
        var single = arrays.as_scalars().load_inputs(
            elements.split.ragged_index(i)
        )
        comptime if pads_with_copies:
            comptime Bits = unsigned[arrays.bytes[0]]
            single[0] = pack(
                SIMD[Bits, arrays.width](element[Bits, Bits](single[0], 0))
            )
        return rebind[T](arrays.apply(map, single, 0))
