"""Refitting `matmul`'s cost model to a card. docs/matmul.md has the commands."""
