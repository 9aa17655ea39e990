"""Each way to move a tile, at random places in and around tensors of any layout."""

from rune.gpu import DeviceContext, InField, OutField, Shape, size_of
from rune.gpu.tile import Block, Pipeline, SharedBuffer, Tile, TileKernel
from rune.gpu.tile import TileWriter, launch_tiles
from tests.support import (
    SANITIZED,
    Random,
    Strided,
    assert_same,
    small_integers,
)

comptime LOAD, PIPELINE, GATHER, LOAD_ROWS = 0, 1, 2, 3
comptime STORE, WRITER, MASKED, ADD, SCATTER, STORE_ROWS = 0, 1, 2, 3, 4, 5
comptime OTHER = 9


@fieldwise_init
struct Place(ImplicitlyCopyable):
    var batch: Int
    var row: Int
    var column: Int
    var end: Int

    @staticmethod
    def random(mut random: Random, shape: Shape, unit: Int) -> Self:
        """The column is a multiple of `unit`. Half of the tiles start at the origin.
        """
        var batch = (
            random.below(shape[0] + 2) - 1 if random.below(8) == 0 else 0
        )
        var row = random.below(2) * (random.below(shape[1] + 40) - 20)
        var column = (
            random.below(2) * (random.below(shape[2] + 40) - 20) // unit * unit
        )
        var has_end = random.below(2) == 0
        return {
            batch,
            row,
            column,
            random.below(shape[1] + 9) - 4 if has_end else Int.MAX,
        }

    def index(
        self, shape: Shape, i: Int, j: Int, *, has_end: Bool = True
    ) -> Int:
        """Returns an element's row-major index, or -1 if it is outside."""
        var row, column = self.row + i, self.column + j
        var rows = min(self.end, shape[1]) if has_end else shape[1]
        if (
            0 <= self.batch < shape[0]
            and 0 <= row < rows
            and 0 <= column < shape[2]
        ):
            return (self.batch * shape[1] + row) * shape[2] + column
        return -1


def random_stack(mut random: Random, m: Int, n: Int) raises -> Shape:
    var columns = random.below(2 * n) + 1
    var rows = random.below(2 * m) + 1 if random.below(12) else 0
    return Shape(
        1 + random.below(2),
        rows,
        columns if random.below(3) == 0 else -(-columns // 16) * 16,
    )


@fieldwise_init
struct Loads[dtype: DType, m: Int, n: Int](TileKernel):
    var tiles: OutField[Self.dtype]
    var source: InField[Self.dtype]
    var pipeline: Pipeline[Self.dtype, Self.m, Self.n, 1]
    var at: Place

    def load(mut self, task: Int) -> Int:
        if task == PIPELINE:
            self.pipeline.load(
                self.at.batch, self.at.row, self.at.column, end=self.at.end
            )
        return task

    def compute(mut self, mut block: Block, task: Int):
        var at = self.at
        var rows = at.row + Self.m - 1 - block.row_indices[Self.m]()
        var columns = at.column + Self.n - 1 - block.column_indices[Self.n]()
        var tile: Tile[Self.dtype, Self.m, Self.n, block.warps]
        if task == LOAD:
            tile = block.load[Self.m, Self.n](
                self.source,
                at.batch,
                at.row,
                at.column,
                end=at.end,
                other=OTHER,
            )
        elif task == PIPELINE:
            tile = block.load(self.pipeline.next())
        elif task == GATHER:
            tile = block.gather[Self.m, Self.n](
                self.source, at.batch, rows, columns, other=OTHER
            )
        else:
            tile = block.load[Self.m, Self.n](
                self.source, at.batch, rows, at.column, end=at.end, other=OTHER
            )
        block.store(self.tiles, tile, task, 0, 0)


def check_loads[
    dtype: DType, m: Int, n: Int, warps: Int
](ctx: DeviceContext, mut random: Random) raises:
    for _ in range(12 if SANITIZED else 150):
        var shape = random_stack(random, m, n)
        var source = small_integers[dtype](ctx, random, shape)
        var tiles = Strided[dtype](ctx, random, Shape(4, m, n))
        var at = Place.random(random, shape, 16 // size_of[dtype]())
        var kernel = Loads[dtype, m, n](
            tiles.tensor(), source.tensor(), source.tensor(), at
        )
        launch_tiles[warps](ctx, kernel, tasks=4)
        var want = List[Scalar[dtype]]()
        for task in range(4):
            for i in range(m):
                for j in range(n):
                    var index = at.index(
                        shape,
                        m - 1 - i if task >= GATHER else i,
                        n - 1 - j if task == GATHER else j,
                        has_end=task != GATHER,
                    )
                    var outside = Scalar[dtype](
                        0 if task == PIPELINE else OTHER
                    )
                    want.append(source.values[index] if index >= 0 else outside)
        assert_same(
            String(t"loads of {dtype} from {shape}"), tiles.read(ctx), want
        )


@fieldwise_init
struct Stores[dtype: DType, m: Int, n: Int](TileKernel):
    var target: OutField[Self.dtype]
    var writer: TileWriter[Self.dtype]
    var at: Place
    var way: Int
    var writer_adds: Bool

    def compute(mut self, mut block: Block, task: Int):
        var at = self.at
        var i, j = block.row_indices[Self.m](), block.column_indices[Self.n]()
        var tile = ((i * 5 + j) % 101).cast[.float32]()
        var rows = at.row + Self.m - 1 - i
        if self.way == STORE:
            block.store(
                self.target, tile, at.batch, at.row, at.column, end=at.end
            )
        elif self.way == WRITER:
            self.writer.store(tile, at.batch, at.row, at.column, end=at.end)
        elif self.way == MASKED:
            block.store(
                self.target,
                tile,
                at.batch,
                at.row,
                at.column,
                mask=(i + j) % 3 == 0,
            )
        elif self.way == ADD:
            comptime if size_of[Self.dtype]() > 1:
                if self.writer_adds:
                    self.writer.atomic_add(
                        tile, at.batch, at.row, at.column, end=at.end
                    )
                else:
                    block.atomic_add(
                        self.target,
                        tile,
                        at.batch,
                        at.row,
                        at.column,
                        end=at.end,
                    )
        elif self.way == SCATTER:
            block.scatter(
                self.target,
                tile,
                at.batch,
                rows,
                Int32(at.column + Self.n - 1) - j,
            )
        else:
            block.store(
                self.target, tile, at.batch, rows, at.column, end=at.end
            )


def check_stores[
    dtype: DType, m: Int, n: Int, warps: Int
](ctx: DeviceContext, mut random: Random) raises:
    for case_number in range(48 if SANITIZED else 720):
        var way = WRITER if case_number % 2 else case_number // 2 % 6
        var writer_adds = case_number % 4 == 1
        way = ADD if writer_adds else way
        if way == ADD and size_of[dtype]() == 1:
            continue
        var shape = random_stack(random, m, n)
        var target = small_integers[dtype](ctx, random, shape)
        var at = Place.random(random, shape, 16 if random.below(3) else 1)
        var kernel = Stores[dtype, m, n](
            target.tensor(), target.tensor(), at, way, writer_adds
        )
        launch_tiles[warps](ctx, kernel, tasks=2 if way == ADD else 1)
        for i in range(m):
            for j in range(n):
                var index = at.index(
                    shape,
                    m - 1 - i if way >= SCATTER else i,
                    n - 1 - j if way == SCATTER else j,
                    has_end=way != MASKED and way != SCATTER,
                )
                var value = Scalar[dtype]((i * 5 + j) % 101)
                if index >= 0 and (way != MASKED or (i + j) % 3 == 0):
                    target.values[index] = (
                        target.values[index] + 2 * value if way
                        == ADD else value
                    )
        assert_same(
            String(t"store {way} of {dtype} to {shape}"),
            target.read(ctx),
            target.values,
        )


@fieldwise_init
struct AddVectors[m: Int, n: Int](TileKernel):
    """Several threads hold each element of a vector, and only one may add it.
    """

    var column: OutField[.int32]
    var row: OutField[.int32]

    def compute(mut self, mut block: Block, task: Int):
        block.atomic_add(self.column, block.row_indices[Self.m](), -3)
        block.atomic_add(self.row, block.column_indices[Self.n](), 2)


def check_vectors(ctx: DeviceContext, mut random: Random) raises:
    var column = small_integers[.int32](ctx, random, Shape(100))
    var row = small_integers[.int32](ctx, random, Shape(20))
    launch_tiles[8](
        ctx, AddVectors[128, 24](column.tensor(), row.tensor()), tasks=1
    )
    for i in range(100):
        column.values[i] += Int32(i + 3)
    for j in range(2, 20):
        row.values[j] += Int32(j - 2)
    assert_same("a column", column.read(ctx), column.values)
    assert_same("a row", row.read(ctx), row.values)


@fieldwise_init
struct Transposes[dtype: DType, m: Int, n: Int, stages: Int](TileKernel):
    """Passes each of three tiles through one buffer. A 16-bit tile comes back transposed.
    """

    var target: OutField[Self.dtype]
    var source: InField[Self.dtype]
    var buffer: SharedBuffer[Self.dtype, Self.m, Self.n, Self.stages]

    def compute(mut self, mut block: Block, task: Int):
        for i in range(3):
            var shared = self.buffer.share(
                block.load[Self.m, Self.n](self.source, i, 0, 0)
            )
            comptime if size_of[Self.dtype]() == 2:
                block.store(
                    self.target, block.load(shared.transposed()), i, 0, 0
                )
            else:
                block.store(self.target, block.load(shared), i, 0, 0)


def check_buffer[
    dtype: DType, m: Int, n: Int, stages: Int = 1
](ctx: DeviceContext, mut random: Random) raises:
    var source = Strided[dtype](ctx, random, Shape(3, m, n))
    var target = Strided[dtype](ctx, random, Shape(3, m, n))
    var view = (
        target.tensor().transpose() if size_of[dtype]()
        == 2 else target.tensor()
    )
    launch_tiles(
        ctx, Transposes[dtype, m, n, stages](view, source.tensor(), {}), tasks=1
    )
    assert_same(String(t"a buffer of {dtype}"), target.read(ctx), source.values)


@fieldwise_init
struct CopiesRows[dtype: DType, n: Int](TileKernel):
    var target: OutField[Self.dtype]
    var source: Pipeline[Self.dtype, 1, Self.n, 3]

    def load(mut self, task: Int) -> Int:
        self.source.load(task, range(0, self.target.shape[1], Self.n))
        return task

    def compute(mut self, mut block: Block, task: Int):
        while self.source:
            var row = self.source.next()
            block.store(self.target, block.load(row), task, row.step)


def check_rows[
    dtype: DType, n: Int
](ctx: DeviceContext, mut random: Random) raises:
    for columns in [1, n, 7 * n + 8, 5 * n + 3]:
        var source = Strided[dtype](ctx, random, Shape(3, columns))
        var target = Strided[dtype](ctx, random, Shape(3, columns))
        launch_tiles(
            ctx, CopiesRows[dtype, n](target.tensor(), source.tensor()), tasks=3
        )
        assert_same(
            String(t"rows of {columns}"), target.read(ctx), source.values
        )


@fieldwise_init
struct CopiesPages(TileKernel):
    """A task is a sequence, and it takes the second head."""

    var target: OutField[.float32]
    var source: Pipeline[.float32, 64, 64, is_paged=True]
    var end: Int

    def load(mut self, task: Int) -> Int:
        self.source.load(task, 1, range(-64, 256, 64), 0, end=self.end)
        return task

    def compute(mut self, mut block: Block, task: Int):
        while self.source:
            var tile = self.source.next()
            block.store(self.target, block.load(tile), task, tile.step + 64, 0)


def check_pages(ctx: DeviceContext, mut random: Random) raises:
    for rows in [1, 3, 4, 16, 24, 64, 200]:
        var width, columns = 220 // rows, [64, 40, 7][random.below(3)]
        var pages = Strided[.float32](ctx, random, Shape(5, 2, rows, columns))
        var end = random.below(width * rows) if random.below(3) else Int.MAX
        var numbers = [
            Int32(random.below(5) if i % width * rows < end else -1)
            for i in range(2 * width)
        ]
        var table = Strided[.int32](ctx, random, Shape(2, width), numbers^)
        var target = Strided[.float32](ctx, random, Shape(3, 320, 64))
        var kernel = CopiesPages(
            target.tensor(), {pages.tensor(), table.tensor()}, end
        )
        launch_tiles[blocks_per_sm=2](ctx, kernel, tasks=3)
        var want = List[Float32](length=3 * 320 * 64, fill=0)
        for sequence in range(2):
            for i in range(min(end, width * rows)):
                var page = Int(table.values[sequence * width + i // rows])
                for j in range(columns):
                    want[(sequence * 320 + 64 + i) * 64 + j] = pages.values[
                        ((2 * page + 1) * rows + i % rows) * columns + j
                    ]
        assert_same(String(t"pages of {rows} rows"), target.read(ctx), want)


def main() raises:
    var ctx = DeviceContext()
    var random = Random(2)
    # These have panels of 128, 64 and 32 bytes.
    check_loads[.bfloat16, 64, 128, 4](ctx, random)
    check_loads[.float16, 128, 32, 4](ctx, random)
    check_loads[.float32, 192, 24, 12](ctx, random)
    check_loads[.int8, 128, 32, 8](ctx, random)
    check_stores[.float16, 64, 192, 4](ctx, random)
    check_stores[.float32, 128, 32, 4](ctx, random)
    check_stores[.bfloat16, 128, 24, 8](ctx, random)
    check_stores[.int8, 64, 128, 4](ctx, random)
    check_vectors(ctx, random)
    check_buffer[.bfloat16, 128, 64](ctx, random)
    check_buffer[.float16, 64, 64, 2](ctx, random)
    check_rows[.float32, 256](ctx, random)
    check_rows[.float32, 24](ctx, random)
    check_rows[.float16, 48](ctx, random)
    check_pages(ctx, random)
    check_buffer[.float32, 64, 48](ctx, random)
    print("PASS rune-gpu-tile-memory")
