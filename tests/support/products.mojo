"""Checking a matrix product against Float64."""

from rune.gpu import DeviceContext

from .data import Guarded, Random, assert_close


def reference_row[
    dtype: DType
](a_row: Span[Scalar[dtype], _], b: List[Float64], n: Int) -> List[Float64]:
    comptime width = 8
    var row = List[Float64](length=n, fill=0)
    var sums, factors = row.unsafe_ptr(), b.unsafe_ptr()
    for step in range(len(a_row)):
        var factor = a_row[step].cast[.float64]()
        for column in range(0, n - width + 1, width):
            var terms = factor * factors.unsafe_load[width=width](
                step * n + column
            )
            sums.unsafe_store(
                column, sums.unsafe_load[width=width](column) + terms
            )
        for column in range(n - n % width, n):
            row[column] += factor * b[step * n + column]
    return row^


struct Product[result: DType, dtype: DType]:
    """Random operands on the device, and a guarded place for their product."""

    var m: Int
    var n: Int
    var k: Int
    var a: Guarded[Self.dtype]
    var b: Guarded[Self.dtype]
    var c: Guarded[Self.result]

    def __init__(
        out self, ctx: DeviceContext, m: Int, n: Int, k: Int, offset: Int
    ) raises:
        self.m, self.n, self.k = m, n, k
        var random = Random(UInt64(m + n + k))
        self.a = Guarded(ctx, random.values[Self.dtype](m * k), offset)
        self.b = Guarded(ctx, random.values[Self.dtype](k * n), offset)
        self.c = Guarded[Self.result](ctx, m * n, offset)

    def check(self, ctx: DeviceContext, label: String) raises:
        var m, n, k = self.m, self.n, self.k
        var a = self.a.read(ctx)
        var c = self.c.read(ctx)
        var b = [value.cast[.float64]() for value in self.b.read(ctx)]
        var what = String(
            t"{Self.dtype} to {Self.result}, {m} by {n} by {k}, {label}"
        )
        comptime rounding = 2.0**-8 if Self.result == .bfloat16 else 2.0**-11 if Self.result == .float16 else 0.0
        for row in range(m):
            var want = reference_row(Span(a)[row * k : (row + 1) * k], b, n)
            for column in range(n):
                var tolerance = rounding * abs(want[column]) + 2e-7 * Float64(k)
                var i = row * n + column
                assert_close(what, i, c[i], want[column], tolerance)
