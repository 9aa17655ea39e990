"""Rune, a thin GPU layer for Mojo. Import from `rune.gpu`."""
