"""A GEMM's problem description, and the plan for computing it. Neither holds an address."""

from rune.gpu import ceildiv


@fieldwise_init
struct Problem(TrivialRegisterPassable, Writable):
    """A batch of products of an `m` by `k` matrix and a `k` by `n` matrix."""

    var batch: Int
    var m: Int
    var n: Int
    var k: Int
    var element_bytes: Int
    var result_bytes: Int
    var transpose_a: Bool
    var transpose_b: Bool
    var a_alignment: Int
    """Each alignment is in bytes, from `Matrix.alignment`."""
    var b_alignment: Int
    var c_alignment: Int
    var has_dense_vector: Bool
    """The GEMV's vector, which is B if `n` is 1 and otherwise A, is contiguous and aligned."""
    var gated_results: Int
    """Unless it is 0, there are two Bs and so many Cs. A tile's width is then that of each."""

    def is_gated(self) -> Bool:
        return self.gated_results > 0

    def b_operands(self) -> Int:
        return 2 if self.is_gated() else 1

    def needs_copies(self) -> Tuple[Bool, Bool]:
        """Tells, for A and for B, whether a tiled kernel needs a copy with aligned rows.

        The float32 kernel reads a K-major operand at any alignment.
        """
        var is_float = self.element_bytes == 4
        return (
            self.a_alignment < (4 if is_float and not self.transpose_a else 16),
            self.b_alignment < (4 if is_float and self.transpose_b else 16),
        )

    def swapped(self) -> Self:
        var result = self
        swap(result.m, result.n)
        swap(result.a_alignment, result.b_alignment)
        result.transpose_a = not self.transpose_b
        result.transpose_b = not self.transpose_a
        return result

    def bytes(self) -> Int:
        """Returns the minimum memory traffic: each matrix once."""
        var columns = self.n * self.b_operands()
        var operands = (self.m + columns) * self.k * self.element_bytes
        var results = max(1, self.gated_results) * self.m * self.n
        return self.batch * (operands + results * self.result_bytes)


@fieldwise_init
struct GemmKernel(Equatable, TrivialRegisterPassable, Writable):
    """Names a kernel by its main instruction. With `NONE`, only the split-K reduction runs.
    """

    var number: Int

    comptime GEMV = Self(0)
    comptime FMA = Self(1)
    comptime MMA = Self(2)
    comptime WGMMA = Self(3)
    comptime NONE = Self(4)


struct GemmPlan(TrivialRegisterPassable, Writable):
    """A kernel and its launch configuration.

    A block computes `tile_m` by `tile_n` results, and a cluster has `cluster_m` by `cluster_n` blocks. The
    first `unsplit_tiles` tiles each cover all of K. Each remaining tile is split along K into at
    most `splits` partials, which a second kernel reduces.
    """

    var kernel: GemmKernel
    var config: Int
    """An index into the kernel's configurations."""
    var tile_m: Int
    var tile_n: Int
    var cluster_m: Int
    var cluster_n: Int
    var unsplit_tiles: Int
    var splits: Int
    var shares_sm: Bool
    """Whether blocks may start beside others, such as the previous kernel's. They may then crowd."""
    var is_swapped: Bool
    """Whether the kernel computes `B.T @ A.T`, which the tiles describe, and stores its transpose."""

    def __init__(
        out self,
        kernel: GemmKernel,
        tile_m: Int,
        tile_n: Int,
        *,
        config: Int = 0,
        splits: Int = 1,
    ):
        self.kernel, self.config = kernel, config
        self.tile_m, self.tile_n = tile_m, tile_n
        self.cluster_m, self.cluster_n = 1, 1
        self.unsplit_tiles, self.splits = 0, splits
        self.shares_sm, self.is_swapped = True, False

    def cluster_size(self) -> Int:
        return self.cluster_m * self.cluster_n

    def tiles(self, problem: Problem) -> Int:
        """Returns the number of tiles in the whole batch, in whole clusters."""
        return (
            problem.batch
            * ceildiv(problem.m, self.tile_m * self.cluster_m)
            * ceildiv(problem.n, self.tile_n * self.cluster_n)
            * self.cluster_size()
        )
