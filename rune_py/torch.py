"""Mojo ops as PyTorch operators. Importing this imports PyTorch."""

from rune_py.calling.torch import check, operator

__all__ = ["check", "operator"]
