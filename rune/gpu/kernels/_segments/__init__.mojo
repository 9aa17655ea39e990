"""`reduce_segments`: a reduction of each group of items, which is the same on every run."""

from .dispatch import reduce_segments, sum_segments
from .segments import Segments
