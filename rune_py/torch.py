"""Mojo ops as PyTorch operators. Importing this imports PyTorch."""

from rune_py.calling.torch import operator

__all__ = ["operator"]
