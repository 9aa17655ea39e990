"""What attention's forward and backward passes both take: shapes, a mask and a score function."""

from rune.gpu import In, Shape, rsqrt
from rune.gpu.tile import Interval, Mask, MaskedSteps, Sequences, TileGrid

comptime Offsets = Optional[In[.int32]]
comptime L2_BYTES = 2**24


trait Score(Deinitable, ImplicitlyCopyable):
    comptime IS_PLAIN: Bool = False

    def score(self, x: Float32, b: Int, h: Int, q: Int, k: Int, /) -> Float32:
        return x

    def derivative(
        self, x: Float32, b: Int, h: Int, q: Int, k: Int, /
    ) -> Float32:
        comptime assert (
            Self.IS_PLAIN
        ), "a gradient needs the Score's `derivative`"
        return 1


@fieldwise_init
struct PlainScore(Score):
    comptime IS_PLAIN = True


struct Problem[M: Mask, S: Score](ImplicitlyCopyable):
    """The axes are batch, head, position and channel. Offsets pack the third.
    """

    var mask: Self.M
    var score: Self.S
    var scale: Float32
    var queries: Sequences
    var keys: Sequences
    var group: Int

    def __init__(
        out self,
        q: Shape,
        k: Shape,
        mask: Self.M,
        score: Self.S,
        scale: Optional[Float32] = None,
        query_offsets: Offsets = None,
        key_offsets: Offsets = None,
    ) raises:
        self.mask, self.score = mask, score
        self.scale = scale.or_else(rsqrt(Float32(q[3])))
        self.queries = Sequences(q[2], query_offsets)
        self.keys = Sequences(k[2], key_offsets)
        self.group = q[1] // max(1, k[1])
        if k.rank != 4 or q != Shape(k[0], k[1] * self.group, q[2], k[3]):
            raise Error(t"q {q} and k {k} do not match")
        if q[3] > 128 or not self.scale > 0:
            raise Error(
                "a head has at most 128 channels, and the scale is positive"
            )
        if len(self.queries) != len(self.keys):
            raise Error(
                "queries and keys must have the same number of sequences"
            )

    def keys_of[
        n: Int
    ](
        self, batch: Int, head: Int, sequence: Int, row: Int, end: Int
    ) -> MaskedSteps[Self.M, n]:
        """A sequence's last query has the position of its last key."""
        var key, key_end = self.keys[sequence]
        var shift = key_end - key - self.queries[sequence][1]
        var positions = Interval(start=row, end=end) + shift
        var number = batch * len(self.queries) + sequence
        return {self.mask, number, head, positions, key, key_end}

    def grid_of_queries(self, q: Shape, k: Shape, m: Int) raises -> TileGrid:
        """The heads that run together keep their keys and values in the L2 cache.
        """
        var cached = self.group * max(1, L2_BYTES // max(1, 4 * k[2] * k[3]))
        return TileGrid(q[1], self.queries.tiles(m), batch=q[0], group=cached)


def require_shapes[
    dtype: DType
](
    q: In[dtype],
    k: In[dtype],
    v: In[dtype],
    output: In[dtype],
    log_sums: In[.float32],
) raises:
    if k.shape != v.shape:
        raise Error(t"k {k.shape} and v {v.shape} do not match")
    if output.shape != q.shape or log_sums.shape != Shape(
        q.shape[0], q.shape[1], q.shape[2]
    ):
        raise Error(
            t"the results must have the shape of q {q.shape} and its rows"
        )
