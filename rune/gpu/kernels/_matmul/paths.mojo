"""The ways to multiply. Choosing one is a pure function, so a test can check it or overrule it."""

from rune.gpu import Queue

from .fma import LARGE, SMALL, fma_cost, fma_matmul
from .matrix import Matrix
from .mma import mma_matmul
from .wgmma import MEDIUM, NARROW, WIDE, wgmma_cost, wgmma_matmul


@fieldwise_init
struct Path(Equatable, TrivialRegisterPassable, Writable):
    """A kernel, with the shape of its tiles."""

    var number: Int

    comptime FMA_LARGE = Self(0)
    comptime FMA_SMALL = Self(1)
    comptime MMA = Self(2)
    comptime WGMMA_WIDE = Self(3)
    comptime WGMMA_MEDIUM = Self(4)
    comptime WGMMA_NARROW = Self(5)

    def cost(self, m: Int, n: Int, workers: Int) -> Int:
        """Returns a measure of time, which compares only with those of its `candidates`.
        """
        if self == Self.FMA_LARGE:
            return fma_cost[LARGE](m, n, workers)
        if self == Self.FMA_SMALL:
            return fma_cost[SMALL](m, n, workers)
        if self == Self.WGMMA_WIDE:
            return wgmma_cost[WIDE](m, n, workers)
        if self == Self.WGMMA_MEDIUM:
            return wgmma_cost[MEDIUM](m, n, workers)
        if self == Self.WGMMA_NARROW:
            return wgmma_cost[NARROW](m, n, workers)
        return 0


def candidates(dtype: DType, *, on_hopper: Bool) -> List[Path]:
    """Returns the paths that `matmul` compiles for operands of `dtype`."""
    if dtype == .float32:
        return [Path.FMA_LARGE, Path.FMA_SMALL]
    if on_hopper:
        return [Path.WGMMA_WIDE, Path.WGMMA_MEDIUM, Path.WGMMA_NARROW]
    return [Path.MMA]


def choose_path[
    dtype: DType, *, on_hopper: Bool
](m: Int, n: Int, workers: Int) -> Path:
    """Returns the candidate that costs least on `workers` multiprocessors."""
    var best, least = Path.MMA, Int.MAX
    comptime for path in candidates(dtype, on_hopper=on_hopper):
        var cost = path.cost(m, n, workers)
        if cost < least:
            best, least = path, cost
    return best


def multiply[
    path: Path, result: DType, dtype: DType
](
    queue: Queue,
    c: Matrix[result],
    a: Matrix[dtype],
    b: Matrix[dtype],
    workers: Int,
) raises:
    """Enqueues a product with no empty axis, whose shapes have been checked."""
    var right = b.with_aligned_rows(queue)
    comptime if path == Path.FMA_LARGE or path == Path.FMA_SMALL:
        fma_matmul[LARGE if path == Path.FMA_LARGE else SMALL](
            queue,
            rebind[Matrix[.float32]](c),
            rebind[Matrix[.float32]](a),
            rebind[Matrix[.float32]](right),
        )
    elif path == Path.MMA:
        mma_matmul(queue, c, a.with_aligned_rows(queue), right)
    else:
        comptime narrower = MEDIUM if path == Path.WGMMA_MEDIUM else NARROW
        wgmma_matmul[WIDE if path == Path.WGMMA_WIDE else narrower](
            queue, c, a.with_aligned_rows(queue), right, workers
        )
