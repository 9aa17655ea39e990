"""Operations across the 32 threads of a warp.

Call them through the module, as in `warp.sum(x)`: importing `max` or `min` by
name hides the builtin.
"""

from max.gpu.primitives.warp import (
    broadcast,
    lane_group_max,
    lane_group_sum,
    max,
    min,
    prefix_sum,
    reduce,
    shuffle_down,
    shuffle_idx,
    shuffle_up,
    shuffle_xor,
    sum,
    vote,
)
