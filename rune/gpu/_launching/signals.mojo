"""Signals: tagged words in global memory, for messages between the blocks of one launch.

A signal packs 32 bits of data with a 32-bit tag, which is 0 until the first store. One atomic
store writes both, so no fence is needed.
"""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    DeviceBuffer,
    Queue,
    StaticTuple,
    ceildiv,
    global_idx,
)
from rune.gpu._arch.global_memory import ld_relaxed_gpu, st_relaxed_gpu

from .pdl import pdl_attributes, wait_for_prior_grid

comptime SIGNAL_BYTES = 8
comptime _CLEAR_THREADS = 256


def new_signals(queue: Queue, count: Int) raises -> DeviceBuffer[.uint64]:
    """Returns `count` zeroed signals. Keep the buffer until the kernel that uses it is enqueued.
    """
    var memory = queue.scratch[.uint64](count)
    queue.enqueue_function[_clear](
        memory,
        Int64(count),
        grid_dim=ceildiv(count, _CLEAR_THREADS),
        block_dim=_CLEAR_THREADS,
        attributes=pdl_attributes(),
    )
    return memory


@__name("rune_clear_signals")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_CLEAR_THREADS)
)
def _clear(words: Pointer[UInt64, MutAnyOrigin], count: Int64):
    wait_for_prior_grid()
    if global_idx.x < Int(count):
        words[unsafe_offset=global_idx.x] = 0


@always_inline
def store_signal(address: Int, tag: UInt32, bits: UInt32):
    st_relaxed_gpu(address, UInt64(tag) << 32 | UInt64(bits))


@always_inline
def load_signal(address: Int) -> Tuple[UInt32, UInt32]:
    """Returns the tag and the bits."""
    var word = ld_relaxed_gpu(address)
    return UInt32(word >> 32), UInt32(word)
