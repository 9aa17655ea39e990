"""Ops with a parameter that plants a fault, for the tests of `tune` and `bench`."""

from std.sys.defines import get_defined_int
from std.time import global_perf_counter_ns

from rune.gpu import Queue, TensorLayout, TileTensor, global_idx, launch

comptime In = Span[Float32, ImmutAnyOrigin]
comptime Out = Span[Float32, MutAnyOrigin]

comptime WRONG = 1
comptime UNWRITTEN = 2
comptime FAULTS = 3
comptime HANGS = 4
comptime RAISES = 5
comptime NO_LAUNCH = 6


def _double(
    y: Pointer[Float32, MutAnyOrigin],
    x: Pointer[Float32, ImmutAnyOrigin],
    count: Int32,
    planted: Int32,
):
    var plant = Int(planted)
    var i = global_idx.x
    if i >= Int(count) - Int(plant == UNWRITTEN):
        return
    y[unsafe_offset=i] = 2 * x[unsafe_offset=i]
    if i == 7 and plant == WRONG:
        y[unsafe_offset=i] += 1
    if i == 7 and plant == FAULTS:
        y[unsafe_offset=1 << 45] = 0
    if i == 7 and plant == HANGS:
        # It ends in the end, so that a failed test leaves the card free.
        var start = global_perf_counter_ns()
        while global_perf_counter_ns() - start < 20_000_000_000:
            pass


def double[
    plant: Int = 0, threads: Int = 32
](queue: Queue, y: Out, x: In) raises:
    comptime assert plant >= 0, "a negative plant does not compile"
    if plant == RAISES:
        raise Error("this candidate refuses")
    launch[_double](
        queue,
        y.unsafe_ptr(),
        x.unsafe_ptr(),
        Int32(len(x)),
        Int32(plant),
        grid=(len(x) + threads - 1) // threads,
        block=threads,
        shared_mem_bytes=1 << 20 if plant == NO_LAUNCH else 0,
    )


def _iterate(x: Pointer[Float32, MutAnyOrigin], count: Int32, steps: Int32):
    if global_idx.x < Int(count):
        var value = x[unsafe_offset=global_idx.x]
        var settling = value
        for _ in range(Int(steps)):
            settling = settling * 0.5 + 1
        x[unsafe_offset=global_idx.x] = value + settling


def add_two(queue: Queue, x: Out) raises:
    """Updates `x` in place, in a time that follows the define STEPS."""
    var steps = Int32(get_defined_int["STEPS", 1000]())
    launch[_iterate](queue, x.unsafe_ptr(), Int32(len(x)), steps, count=len(x))


def tell[
    L: TensorLayout, answer: Int = 0
](queue: Queue, a: TileTensor[DType.float32, L, ImmutAnyOrigin], n: Int) -> Int:
    """Returns its tuned parameter, to show which winner ran."""
    return answer


def _spill[size: Int](y: Pointer[Float32, MutAnyOrigin], steps: Int32):
    var held = y.unsafe_load[width=size]()
    for _ in range(Int(steps)):
        held = held * held.rotate_left[1]() + 1
    y.unsafe_store(held)


def hold[size: Int = 4](queue: Queue, y: Out, steps: Int32) raises:
    """Keeps `size` numbers in each thread, so that 512 spill."""
    launch[_spill[size]](queue, y.unsafe_ptr(), steps, grid=1, block=1)
