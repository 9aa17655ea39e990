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

    def needs_padding(self) -> Tuple[Bool, Bool]:
        """Tells, for A and for B, whether a tiled kernel needs a padded copy.

        The float32 kernel reads a K-major operand at any alignment.
        """
        var is_float = self.element_bytes == 4
        return (
            self.a_alignment < (4 if is_float and not self.transpose_a else 16),
            self.b_alignment < (4 if is_float and self.transpose_b else 16),
        )

    def may_swap(self) -> Bool:
        """Tells whether the sm_90 kernel can compute the transpose of C instead.

        The rows of C must consist of whole, aligned vectors.
        """
        return self.c_alignment >= 16 and self.n * self.result_bytes % 16 == 0

    def may_be_tall(self) -> Bool:
        """Tells whether the sm_90 kernel can use tiles of over 128 rows, which need TMA stores.
        """
        return self.result_bytes == 2 and self.may_swap()

    def swapped(self) -> Self:
        var result = self
        swap(result.m, result.n)
        swap(result.a_alignment, result.b_alignment)
        result.transpose_a = not self.transpose_b
        result.transpose_b = not self.transpose_a
        return result

    def bytes(self) -> Int:
        """Returns the minimum memory traffic: each matrix once."""
        var operands = (self.m + self.n) * self.k * self.element_bytes
        return self.batch * (operands + self.m * self.n * self.result_bytes)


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

    A block computes `tile_m` by `tile_n` results, and a cluster has `cluster_m` by `cluster_n`
    blocks. The first `unsplit_tiles` cluster tiles each cover all of K. Each remaining tile is
    split along K into at most `splits` partials, which a second kernel reduces.
    """

    var kernel: GemmKernel
    var tile_m: Int
    var tile_n: Int
    var cluster_m: Int
    var cluster_n: Int
    var unsplit_tiles: Int
    var splits: Int
    var max_clusters: Int
    """Hopper only: the maximum number of persistent clusters."""
    var is_half_sm: Bool
    """Hopper only: a block uses at most half of an SM, so that two can be resident."""
    var use_pdl: Bool
    """Whether blocks may start while the previous kernel drains."""
    var is_swapped: Bool
    """Hopper only: the kernel computes `B.T @ A.T`, which the tiles describe, and stores its
    transpose.
    """

    def __init__(
        out self,
        kernel: GemmKernel,
        tile_m: Int,
        tile_n: Int,
        *,
        cluster_m: Int = 1,
        cluster_n: Int = 1,
        unsplit_tiles: Int = 0,
        splits: Int = 1,
        max_clusters: Int = 1,
        is_half_sm: Bool = False,
        use_pdl: Bool = True,
        is_swapped: Bool = False,
    ):
        self.kernel, self.tile_m, self.tile_n = kernel, tile_m, tile_n
        self.cluster_m = cluster_m
        self.cluster_n = cluster_n
        self.max_clusters = max_clusters
        self.unsplit_tiles, self.splits = unsplit_tiles, splits
        self.is_half_sm, self.use_pdl = is_half_sm, use_pdl
        self.is_swapped = is_swapped

    def cluster_size(self) -> Int:
        return self.cluster_m * self.cluster_n

    def without_clusters(self) -> Self:
        """Returns a plan with the same block tile and number of blocks, but no clusters.
        """
        var plan = self
        plan.cluster_m, plan.cluster_n = 1, 1
        plan.unsplit_tiles *= self.cluster_size()
        plan.max_clusters *= self.cluster_size()
        return plan

    def swaps_whole_boxes(self, rows: Int) -> Bool:
        """Tells whether a swapped tile can use TMA stores, whose 64-row boxes must not overlap
        the next tile.
        """
        return self.tile_m % 64 == 0 or rows <= self.tile_m

    def tiles(self, problem: Problem) -> Int:
        """Returns the number of cluster tiles in the whole batch."""
        return (
            problem.batch
            * ceildiv(problem.m, self.tile_m * self.cluster_m)
            * ceildiv(problem.n, self.tile_n * self.cluster_n)
        )
