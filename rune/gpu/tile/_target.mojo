"""What the build's target offers to tiles."""

from rune.gpu._launching.device import COMPUTE_CAPABILITY

comptime IS_HOPPER = COMPUTE_CAPABILITY == 9.0
"""Whether the build uses TMA and `wgmma`. Every other target uses `cp.async` and `mma`."""

comptime HAS_FP8 = COMPUTE_CAPABILITY >= 8.9
"""Whether `dot` takes FP8 in this build."""

comptime MAX_SHARED_BYTES = 1024 * (
    227 if COMPUTE_CAPABILITY >= 9 and COMPUTE_CAPABILITY < 11 else 99
)
"""A block's shared memory on the smallest GPU that can run this build."""

# A swizzle's pattern repeats after at most so many bytes, and a tile starts where it does.
comptime TILE_ALIGNMENT = 1024
comptime VECTOR_BYTES = 16
comptime WARPGROUP_WARPS = 4
# The shared memory that CUDA keeps for each block.
comptime _RESERVED_BYTES = 1024


def shared_limit(blocks_per_sm: Int) -> Int:
    var all = MAX_SHARED_BYTES + _RESERVED_BYTES
    return all // blocks_per_sm - _RESERVED_BYTES
