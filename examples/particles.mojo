"""Summing particles into cells: quickly by atomics, or reproducibly by segments."""

from std.testing import assert_almost_equal

from rune.gpu import In, Out, Queue, RandomKey
from rune.gpu import device_to_host, host_to_device, open_gpu
from rune.gpu.kernels import Segments, for_each, sum_segments


def deposit[
    dtype: DType
](
    queue: Queue, totals: Out[dtype], masses: In[dtype], cells: In[.int32]
) raises:
    """Sums the masses in each cell. The rounding depends on the order of the atomics.
    """

    def add(mass: Scalar[dtype], cell: Int) {var totals}:
        totals.atomic_add(cell, value=mass)

    queue.fill(totals, 0)
    for_each(queue, add, masses, cells)


def deposit_in_order[
    dtype: DType
](
    queue: Queue, totals: Out[dtype], masses: In[dtype], cells: In[.int32]
) raises:
    """Does the same with the same bits on every run, at the cost of a sort."""
    sum_segments(
        queue, Segments(queue, ids=cells, count=totals.size()), totals, masses
    )


def main() raises:
    comptime particles, count = 100_001, 1000
    var key = RandomKey(3)
    var masses = [key.uniform[.float64](i) for i in range(particles)]
    var cells = [Int32(key.bits(i) % UInt32(count)) for i in range(particles)]
    var want = List[Float64](length=count, fill=0)
    for i in range(particles):
        want[cells[i]] += masses[i]

    var ctx = open_gpu()
    var on_masses, on_cells = host_to_device(ctx, masses), host_to_device(
        ctx, cells
    )
    for in_order in [False, True]:
        var totals = ctx.enqueue_create_buffer[.float64](count)
        if in_order:
            deposit_in_order[.float64](ctx, totals, on_masses, on_cells)
        else:
            deposit[.float64](ctx, totals, on_masses, on_cells)
        for cell, total in enumerate(device_to_host(ctx, totals)):
            assert_almost_equal(total, want[cell], rtol=1e-12)
    print("PASS particles")
