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
    if any("`" in source.code for source in sources):
        # A declaration whose name is in backticks is no block.
        return not any(_BYPASSES_THE_QUEUE.search(source.code) for source in sources)
    imports = [each for source in sources for each in source.imports]
    names = {*ops, *(each.name for each in imports if each.alias != each.name)}
    blocks = {block for source in sources for block in source.blocks}
    while reached := {block for block in blocks if block.name in names}:
        if any(_BYPASSES_THE_QUEUE.search(block.code) for block in reached):
            return False
        blocks -= reached
        names.update(*(block.identifiers for block in reached))
    return True
