"""One function for each PTX instruction that Rune's kernels write by hand.

A function is named after its instruction in NVIDIA's PTX ISA manual, which gives its exact
semantics and the architectures that have it. A shared-memory address is a `UInt32`, and a
global one is an `Int`.

Two groups of instructions are elsewhere. MAX provides `mma`, `ldmatrix`, `stmatrix`,
`shfl`, `setmaxnreg` and `griddepcontrol`, through `rune.gpu`. The approximate maths
instructions are in `math/_hardware.mojo`, beside their host fallbacks.
"""
