"""Choosing a plan: `search` lists the candidates, and `cost` predicts each one's time.

`tools/matmul_model` times such candidates, and fits `constants.mojo` to them.
"""

from .recent import recall_or_choose
from .search import choose_plan
