"""Programmatic dependent launch (sm_90): a kernel starts while the previous one drains.

It hides a few microseconds between dependent launches. A kernel launched with
`pdl_attributes()` must call `wait_for_prior_grid()` before it accesses global memory.
"""

from rune.gpu import (
    LaunchAttribute,
    PDLLevel,
    launch_dependent_grids,
    pdl_launch_attributes,
    wait_on_dependent_grids,
)


def pdl_attributes() -> List[LaunchAttribute]:
    return pdl_launch_attributes(PDLLevel.ON)


@always_inline
def wait_for_prior_grid():
    """Waits for the previous kernel to complete, and then lets the next one start.

    Since the trigger follows the wait, the next kernel may assume that all work before this one
    has completed. Before sm_90 it does nothing.
    """
    wait_on_dependent_grids()
    launch_dependent_grids()
