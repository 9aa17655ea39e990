"""Makes the mistake that its argument names. Each would otherwise hang, or read the wrong memory."""

from std.sys import argv

from rune.gpu import DeviceContext, Tensor
from rune.gpu.tile import (
    IS_HOPPER,
    Block,
    Interval,
    Mask,
    MaskedSteps,
    Pipeline,
    SharedBuffer,
    TileKernel,
    TriBool,
    launch_tiles,
)

# More than any card runs at once.
comptime TASKS = 1000


@fieldwise_init
struct Strided(Mask):
    var stride: Int

    def keeps(self, b: Int, h: Int, row: Interval, column: Interval) -> TriBool:
        return column * self.stride > row


@fieldwise_init
struct Misuse(TileKernel):
    var x: Pipeline[.float16, 64, 64, 1]
    var buffer: SharedBuffer[.float16, 64, 64]
    var mistake: Int

    def load(mut self, task: Int) -> Int:
        if self.mistake == 1:
            self.x.load(0, 0, 0)
        self.x.load(range(0, 128, 64), 3 if self.mistake == 2 else 0)
        return task

    def compute(mut self, mut block: Block, task: Int):
        var first = self.x.next()
        if self.mistake == 3:
            _ = block.dot(self.x.next(), first)
        var shared = self.buffer.share(block.load(first))
        if self.mistake == 4:
            _ = block.dot(self.buffer.share(block.zeros[64, 64]()), shared)
        _ = self.x.next()
        if self.mistake == 5:
            _ = self.x.next()
        if self.mistake == 6:
            self.x.load(0, 0)
        var mask = Strided(2**25 if self.mistake == 7 else 2**24)
        _ = MaskedSteps[Strided, 64](mask, 0, 0, 0, 0, 128)


@fieldwise_init
struct Multicast(TileKernel):
    comptime has_static_schedule = True

    var x: Pipeline[.float16, 64, 64, is_dynamic=True]
    var mistake: Int

    def load(mut self, task: Int) -> Int:
        var is_last = task == TASKS - 1
        var end = 64 if is_last and self.mistake == 8 else 128
        var column = 8 if is_last and self.mistake == 9 else 0
        self.x.load(range(0, end, 64), column)
        return task

    def compute(mut self, mut block: Block, task: Int):
        pass


def main() raises:
    var ctx = DeviceContext()
    var mistake = Int(argv()[1]) if len(argv()) > 1 else 0
    var x = Tensor(ctx.enqueue_create_buffer[.float16](128 * 64)).reshape(
        128, 64
    )
    launch_tiles(ctx, Misuse(x, {}, mistake), tasks=1)
    comptime if IS_HOPPER:
        var kernel = Multicast(
            {x, height = 64, width = 64, multicast = 2}, mistake
        )
        launch_tiles(ctx, kernel, tasks=TASKS)
    ctx.synchronize()
