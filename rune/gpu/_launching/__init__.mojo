"""What the launches of `rune.gpu.tile` and `rune.gpu.kernels` share."""
