"""Pipelines and the scheduler: uneven tasks, every kind of steps, and tiles held or left."""

from std.testing import assert_equal, assert_raises

from rune.gpu import DeviceContext, InField, OutField, Shape, Tensor
from rune.gpu import barrier, device_to_host, host_to_device
from rune.gpu.tile import (
    Block,
    Interval,
    Mask,
    MaskedSteps,
    OuterLoop,
    Pipeline,
)
from rune.gpu.tile import Sequences, Steps, TileKernel, TileWriter, TriBool
from rune.gpu.tile import IS_HOPPER, launch_tiles, multiprocessors
from tests.support import (
    SANITIZED,
    Random,
    Strided,
    assert_same,
    small_integers,
)

comptime M, N, PAGES = 64, 8, 11


@fieldwise_init
struct Listed(Steps):
    var table: InField[.int32]
    var index: Int
    var end: Int

    def __bool__(self) -> Bool:
        return self.index < self.end

    def next(mut self) -> Int:
        self.index += 1
        return Int(self.table[self.index - 1])


@fieldwise_init
struct Walks[stages: Int](TileKernel):
    """A task adds up a table's pages, and then some of a falling range of pages.
    """

    var totals: OutField[.int32]
    var listed: Pipeline[.int32, M, N, Self.stages, Listed]
    var falling: Pipeline[.int32, M, N, Self.stages + 1]
    var table: InField[.int32]

    def load(mut self, task: Int) -> Int:
        self.listed.load(Listed(self.table, task % 3, task % PAGES), 0, 0)
        if task % 5:
            self.falling.load(range(PAGES - 1, task % 7, -2), 0, 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        var total = block.zeros[M, N, .int32]()
        while self.listed:
            var page = self.listed.next()
            total += block.load(page) * Int32(page.step + 1)
        if self.falling:
            # It holds one tile while it takes the next, and may leave others.
            var first, second = self.falling.next(), self.falling.next()
            total += block.load(second) * 2 - block.load(first)
        block.atomic_add(self.totals, total, task, 0, 0)


def check_walks[
    stages: Int
](ctx: DeviceContext, mut random: Random, tasks: Int) raises:
    var pages = small_integers[.int32](ctx, random, Shape(PAGES, M, N))
    var totals = small_integers[.int32](ctx, random, Shape(tasks, M, N))
    var table = [Int32(random.below(PAGES + 2) - 1) for _ in range(PAGES)]
    var on_device = host_to_device(ctx, table)
    launch_tiles(
        ctx,
        Walks[stages](
            totals.tensor(), pages.tensor(), pages.tensor(), Tensor(on_device)
        ),
        tasks=tasks,
    )
    for task in range(tasks):
        for i in range(M * N):
            ref total = totals.values[task * M * N + i]
            for index in range(task % 3, task % PAGES):
                if 0 <= Int(table[index]) < PAGES:
                    total += pages.values[Int(table[index]) * M * N + i] * (
                        table[index] + 1
                    )
            if task % 5:
                total += 2 * pages.values[(PAGES - 3) * M * N + i]
                total -= pages.values[(PAGES - 1) * M * N + i]
    assert_same(
        String(t"{tasks} tasks, {stages} stages"),
        totals.read(ctx),
        totals.values,
    )


@fieldwise_init
struct Nests(TileKernel):
    """Weighs each tile by its place in the order. Task `n` has `n` outer steps.
    """

    var totals: OutField[.int32]
    var nested: Pipeline[.int32, M, N]
    var repeated: Pipeline[.int32, M, N, 3]

    def load(mut self, task: Int) -> Int:
        self.nested.load(range(0, 3, 1), 0, OuterLoop(range(0, task * N, N)))
        self.repeated.load(0, 0, range(0, 3 * N, N), repeat=task)
        return task

    def compute(mut self, mut block: Block, task: Int):
        var total, weight = block.zeros[M, N, .int32](), 1
        while self.nested:
            total += block.load(self.nested.next()) * weight
            weight += 1
        while self.repeated:
            total += block.load(self.repeated.next()) * weight
            weight += 1
        block.store(self.totals, total, task, 0, 0)


def check_nests(ctx: DeviceContext, mut random: Random) raises:
    var x = small_integers[.int32](ctx, random, Shape(3, M, 4 * N))
    var totals = Strided[.int32](ctx, random, Shape(5, M, N))
    launch_tiles(ctx, Nests(totals.tensor(), x.tensor(), x.tensor()), tasks=5)
    for index, got in enumerate(totals.read(ctx)):
        var task, i, j = index // (M * N), index // N % M, index % N
        var want = Int32(0)
        for step in range(3 * task):
            var outer, inner = divmod(step, 3)
            want += x.values[((inner * M + i) * 4 + outer) * N + j] * Int32(
                step + 1
            )
            want += x.values[(i * 4 + inner) * N + j] * Int32(
                3 * task + step + 1
            )
        assert_equal(got, want)


@fieldwise_init
struct SinksAndWindow(Mask):
    def keeps(
        self, batch: Int, head: Int, row: Interval, column: Interval
    ) -> TriBool:
        return (column < batch) | (abs(column - row * 3) <= head)


@fieldwise_init
struct Skips(TileKernel):
    """Sums what the mask keeps of each row, and counts the tiles that were loaded.
    """

    comptime Task = MaskedSteps[SinksAndWindow, N]

    var sums: OutField[.int32]
    var x: Pipeline[.int32, M, N, 3, Self.Task]
    var row: Int
    var end: Int

    def load(mut self, task: Int) -> Self.Task:
        var rows = Interval(start=self.row, end=self.row + M)
        var steps = Self.Task({}, 3, 20, rows, 2 * N, self.end)
        self.x.load(0, steps)
        return steps

    def compute(mut self, mut block: Block, task: Self.Task):
        var total, tiles = block.zeros[M, 1, .int32](), Int32(0)
        while self.x:
            var x = self.x.next()
            total += task.apply(block, block.load(x), x.step, other=0).row_sum()
            tiles += 1
        block.store(self.sums, total, 0, 0)
        block.store(self.sums, block.full[M, 1](tiles), 1, 0)


def check_skips(
    ctx: DeviceContext, mut random: Random, row: Int, length: Int
) raises:
    var width = length + 4 * N
    var x = small_integers[.int32](ctx, random, Shape(M, width))
    var sums = Strided[.int32](ctx, random, Shape(2, M))
    launch_tiles(
        ctx, Skips(sums.tensor(), x.tensor(), row, 2 * N + length), tasks=1
    )
    var got = sums.read(ctx)
    var needed = Dict[Int, Bool]()
    for i in range(M):
        var total = Int32(0)
        for j in range(length):
            if j < 3 or abs(j - 3 * (row + i)) <= 20:
                total += x.values[i * width + 2 * N + j]
                needed[j // N] = True
        assert_equal(got[i], total)
    assert_equal(Int(got[M]), len(needed))


@fieldwise_init
struct Covers[from_end: Bool](TileKernel):
    """Adds each tile's sequence, counted from 1, to its elements, if its number is right.
    """

    var marks: OutField[.int32]
    var sequences: Sequences

    def compute(mut self, mut block: Block, task: Int):
        var sequence, start, end = self.sequences.tile[
            M, from_end=Self.from_end
        ](task)
        var mark = block.full[M, 1](Int32(sequence + 1))
        var first, last = self.sequences[sequence]
        var before = last - end if Self.from_end else start - first
        if task == self.sequences.first_tile[M](sequence) + before // M:
            block.atomic_add(self.marks, mark, start, end=end)


def check_sequences[
    from_end: Bool
](ctx: DeviceContext, mut random: Random, count: Int) raises:
    var offsets: List[Int32] = [0]
    var want = List[Int32]()
    for sequence in range(max(1, count)):
        var length = [0, 1, M, random.below(4 * M)][random.below(4)]
        want += List[Int32](length=length, fill=Int32(sequence + 1))
        offsets.append(Int32(len(want)))
    var stored = Strided[.int32](ctx, random, Shape(len(offsets)), offsets^)
    var marks = Strided[.int32](
        ctx, random, Shape(len(want)), List[Int32](length=len(want), fill=0)
    )
    var sequences = Sequences(
        len(want), {stored.tensor()}
    ) if count else Sequences(len(want))
    launch_tiles(
        ctx,
        Covers[from_end](marks.tensor(), sequences),
        tasks=sequences.tiles(M),
    )
    assert_same(String(t"{count} sequences"), marks.read(ctx), want)


@fieldwise_init
struct Copies(TileKernel):
    var y: TileWriter[.float32]
    var x: Pipeline[.float32, M, 32]

    def load(mut self, task: Int) -> Int:
        self.x.load(0, 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        self.y.store(block.load(self.x.next()), 0, 0)


@fieldwise_init
struct Target(ImplicitlyCopyable):
    var y: OutField[.float32]


@fieldwise_init
struct Stores[has_barrier: Bool = False](TileKernel):
    var target: Target
    var x: Pipeline[.float32, M, 32]

    def load(mut self, task: Int) -> Int:
        self.x.load(0, 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        comptime if Self.has_barrier:
            barrier()
        block.store(self.target.y, block.load(self.x.next()), 0, 0)


def check_arguments(ctx: DeviceContext) raises:
    var buffer = ctx.enqueue_create_buffer[.float32](M * 32)
    var y = Tensor(buffer).reshape(M, 32)
    # Nothing but the kernel refers to this row, which it reads with a stride of 0.
    var row = Tensor(host_to_device(ctx, [Float32(i) for i in range(32)]))
    var kernel = Copies(y, row.broadcast_to(y.shape))
    launch_tiles(ctx, kernel, tasks=1)
    assert_same(
        "a broadcast",
        device_to_host(ctx, buffer),
        [Float32(i % 32) for i in range(M * 32)],
    )
    with assert_raises(contains="cannot run -1 tasks"):
        launch_tiles(ctx, kernel, tasks=-1)
    with assert_raises(contains="shares memory with an input"):
        launch_tiles(ctx, Copies(y, y), tasks=1)
    with assert_raises(contains="shares memory with an input"):
        launch_tiles(ctx, Stores({y}, y), tasks=1)
    launch_tiles(ctx, Stores({y}, row.broadcast_to(y.shape)), tasks=1)
    comptime if IS_HOPPER:
        var waits = Stores[has_barrier=True]({y}, row.broadcast_to(y.shape))
        for _ in range(2):
            with assert_raises(contains="Use block.sync()"):
                launch_tiles(ctx, waits, tasks=1)
    with assert_raises(contains="2 to 4 axes, not the shape (32,)"):
        _ = Copies(y, row)
    with assert_raises(contains="extents below 2^30"):
        _ = Copies(y, row.broadcast_to(Shape(2**30, 32)))


def main() raises:
    var ctx = DeviceContext()
    var random = Random(4)
    var blocks = multiprocessors(ctx)
    for tasks in [
        0,
        1,
        blocks + 9,
        2 * blocks,
        (3 if SANITIZED else 20) * blocks + 1,
    ]:
        check_walks[2](ctx, random, tasks)
    check_walks[1](ctx, random, 3 * blocks)
    check_walks[7](ctx, random, 3 * blocks)
    check_nests(ctx, random)
    for length in [0, 1, 100, 1021]:
        for row in [-90, 0, 250]:
            check_skips(ctx, random, row, length)
    for count in [0, 0, 0, 0, 1, 2, 7, 100]:
        check_sequences[False](ctx, random, count)
        check_sequences[True](ctx, random, count)
    check_arguments(ctx)
    print("PASS rune-gpu-tile-pipelines")
