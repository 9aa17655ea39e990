"""Makes the mistake that its argument names. Each would otherwise hang, or read the wrong memory."""

from std.sys import argv

from rune.gpu import DeviceContext, Tensor
from rune.gpu.tile import (
    Block,
    Pipeline,
    SharedBuffer,
    TileKernel,
    launch_tiles,
)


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


def main() raises:
    var ctx = DeviceContext()
    var x = Tensor(ctx.enqueue_create_buffer[.float16](128 * 64)).reshape(
        128, 64
    )
    launch_tiles(ctx, Misuse(x, {}, Int(argv()[1])), tasks=1)
    ctx.synchronize()
