"""A stable radix sort, from the lowest byte of the keys to the highest.

Each pass orders the keys by one byte, their digit, in three launches:

1. The keys are cut into tiles, and the tiles into one segment for each block that can
   run at once. A block counts its segment's digits, and notes the counts before each tile.
2. The segments' counts become the place where their keys of each digit start.
3. Each block sorts one tile in shared memory, so that what it writes to global memory
   is runs of neighbours. Neighbouring tiles run together and write neighbouring runs,
   which the L2 cache joins into whole lines.

Counting reads the keys a second time, at the full speed of the memory. In return no
block ever waits for another, which is what slows a sort that makes one sweep a pass.
"""

from .dispatch import sort, sort_pairs
