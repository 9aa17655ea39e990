"""Which architecture to build for."""

from collections.abc import Sequence

from rune_py._architecture import Architecture
from rune_py.device import first_capability

DEFAULT_ARCH = "sm_80"


def default_arch(*, in_child_process: bool = False) -> str:
    """The architecture of the GPU that a program would use here, or else sm_80."""
    capability = first_capability(in_child_process=in_child_process)
    return f"sm_{capability}" if capability else DEFAULT_ARCH


def best_arch(offered: Sequence[str], *, in_child_process: bool = False) -> str:
    """Of a project's architectures, the one for the GPU here, or else the first."""
    if len(offered) < 2:
        return offered[0] if offered else default_arch(in_child_process=in_child_process)
    capability = first_capability(in_child_process=in_child_process) or 0
    targets = {name: Architecture.parse(name) for name in offered}
    fitting = [
        name
        for name, target in targets.items()
        if target.capability == capability
        or (target.capability < capability and target.serves_later_cards)
    ]
    return max(fitting, key=targets.__getitem__, default=offered[0])
