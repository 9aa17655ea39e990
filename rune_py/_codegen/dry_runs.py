"""Telling whether ops can run dry: on arrays that have no memory, until they first use the GPU.

A queue's methods stop a dry run. Code that reaches the GPU in another way must not start one.
"""

import re
from collections.abc import Iterable, Sequence

from rune_py.project import MojoSource

_BYPASSES_THE_QUEUE = re.compile(
    r"\.\s*context\b|\b(DeviceContext|open_gpu|external_call|OwnedDLHandle)\s*[(\[]"
)


def stays_on_its_queue(sources: Sequence[MojoSource], ops: Iterable[str]) -> bool:
    """It reads only the declarations that the ops could name, and so skips a `main`."""
    renamed = [each for source in sources for each in source.imports if each.alias != each.name]
    blocks = [block for source in sources for block in source.blocks]
    names, reached = {*(op.strip("`") for op in ops), *(each.name for each in renamed)}, ""
    while found := [block for block in blocks if block.name.strip("`") in names]:
        blocks = [block for block in blocks if block not in found]
        reached += "\n".join(block.text for block in found)
        names.update(re.findall(r"\w+", reached), re.findall(r"`([^`]*)`", reached))
    return not _BYPASSES_THE_QUEUE.search(reached)
