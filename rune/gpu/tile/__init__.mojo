"""Tiles: kernels for the tensor cores, written once for sm_80 and sm_90.

The layer owns the descriptors, swizzles, barriers, fences and waits. `rune.gpu` does not import
it, so only the programs that ask for it pay to compile it.
"""

from ._kernel import TileKernel
from ._launch import launch_tiles
from ._block import Block
from ._any_tile import AnyTile
from ._register import Tile, maximum, minimum
from ._shared import SharedTile
from ._pipeline import Pipeline
from ._steps import OuterLoop, Steps
from ._writer import TileWriter
from ._buffer import SharedBuffer
from ._dot import PendingDot
from ._mainloop import mainloop
from ._softmax import OnlineSoftmax
from ._grid import TileGrid
from ._sequences import Sequences
from ._mask import Mask, MaskedSteps
from ._interval import Interval, TriBool
from .._launching.device import multiprocessors
from ._target import HAS_FP8, IS_HOPPER, MAX_SHARED_BYTES
