"""Opening the GPU and launching kernels, with mistakes reported in plain words."""

from max.gpu.host import DeviceContext, Dim
from std.builtin.device_passable import DevicePassable
from std.ffi import OwnedDLHandle
from std.math import ceildiv
from std.os import setenv
from std.reflection import reflect

from ._arguments import signature_error
from ._vendor import IS_OTHER_VENDOR
from .queue import Queue

# Any kernel can run with this block size, however many registers it uses.
comptime _BLOCK_THREADS = 256
comptime _MAX_BLOCKS = 2**31 - 1


def open_gpu(device_id: Int = 0) raises -> DeviceContext:
    """Opens a GPU like `DeviceContext(device_id)`, or raises an error that says why it cannot.

    It also makes MAX pin host memory on demand, instead of a gigabyte at once.

    Args:
        device_id: Which of the visible GPUs to open.

    Returns:
        A context on that GPU.

    Raises:
        If there is no NVIDIA driver, or no such GPU.
    """
    comptime if IS_OTHER_VENDOR:
        return DeviceContext(device_id)
    try:
        _ = OwnedDLHandle("libcuda.so.1")
    except:
        raise Error(
            "this program needs an NVIDIA GPU, and no NVIDIA driver was found"
            " (libcuda.so.1). Install driver 580 or later."
        )
    # Otherwise the first host buffer makes MAX pin over a gigabyte, which can take a second.
    _ = setenv(
        "MODULAR_DEVICE_CONTEXT_HOST_MEMORY_MANAGER_CHUNK_PERCENT",
        "0",
        overwrite=False,
    )
    var count = DeviceContext.number_of_devices()
    if not 0 <= device_id < count:
        raise Error(
            t"this program needs NVIDIA GPU {device_id}, and the driver shows"
            t" {count}. See nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    return DeviceContext(device_id)


@always_inline
def launch[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
    *Given: DevicePassable,
](ctx: Queue, *args: *Given, count: Int, block: Int = _BLOCK_THREADS) raises:
    """Enqueues a kernel with at least `count` threads along x. A count of 0 does nothing.

    The grid is rounded up to whole blocks, so the kernel must check `global_idx.x` against its
    length.

    Parameters:
        Declared: The types of the kernel's arguments.
        kernel: The kernel, with its parameters bound.
        Given: The types of `args`, which are checked against `Declared`.

    Args:
        ctx: The queue or context to enqueue on.
        args: The kernel's arguments. Buffers live until the kernel has run.
        count: How many elements there are.
        block: The threads in a block.

    Raises:
        If `count` is negative or too large for a grid, or the launch fails.
    """
    if count < 0 or block < 1 or ceildiv(count, block) > _MAX_BLOCKS:
        raise Error(
            t"launch: cannot cover {count} elements with blocks of"
            t" {block} threads"
        )
    if count > 0:
        launch[kernel](ctx, *args, grid=ceildiv(count, block), block=block)


@always_inline
def launch[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
    *Given: DevicePassable,
](
    ctx: Queue,
    *args: *Given,
    grid: Dim,
    block: Dim = _BLOCK_THREADS,
    shared_mem_bytes: Int = 0,
) raises:
    """Enqueues a kernel on a grid of up to three dimensions.

    Parameters:
        Declared: The types of the kernel's arguments.
        kernel: The kernel, with its parameters bound.
        Given: The types of `args`, which are checked against `Declared`.

    Args:
        ctx: The queue or context to enqueue on.
        args: The kernel's arguments. Buffers live until the kernel has run.
        grid: The blocks in the grid.
        block: The threads in a block.
        shared_mem_bytes: Dynamic shared memory for each block, up to the device's limit.

    Raises:
        If a size exceeds CUDA's limits, or the launch fails.
    """
    comptime error = signature_error[Declared, *Given]()
    comptime if error:
        comptime assert False, "launch: " + error
    else:
        # MAX would keep the low 32 bits of each, and so launch something else.
        if not (
            _within(grid, _MAX_BLOCKS, 65535, 65535)
            and _within(block, 1024, 1024, 64)
            and 0 <= shared_mem_bytes <= Int(Int32.MAX)
        ):
            raise _impossible_launch(grid, block, shared_mem_bytes)
        ctx.enqueue_function[kernel](
            *args,
            grid_dim=grid,
            block_dim=block,
            shared_mem_bytes=shared_mem_bytes,
        )


@doc_hidden
def launch[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
    *Given: AnyType,
](
    ctx: Queue,
    *args: *Given,
    count: Int = 0,
    grid: Dim = 1,
    block: Dim = 1,
    shared_mem_bytes: Int = 0,
) raises where not Given.all_conforms_to[DevicePassable]():
    """Matches the calls that the other overloads reject, to give a clear compile error.
    """
    comptime for i in range(len(Given)):
        comptime assert conforms_to(Given[i], DevicePassable), String(
            t"launch: argument {i + 1} is a {reflect[Given[i]].base_name()},"
            t" which cannot go to a kernel. Pass a DeviceBuffer, a TileTensor"
            t" or a fixed-width number such as UInt8."
        )


@always_inline
def _within(sizes: Dim, x: Int, y: Int, z: Int) -> Bool:
    return 0 < sizes.x() <= x and 0 < sizes.y() <= y and 0 < sizes.z() <= z


@no_inline
def _impossible_launch(grid: Dim, block: Dim, shared_mem_bytes: Int) -> Error:
    return Error(
        t"launch: no GPU takes the grid {grid} with the block {block} and"
        t" {shared_mem_bytes} bytes of shared memory. A grid is 1 to"
        t" ({_MAX_BLOCKS}, 65535, 65535), and a block 1 to (1024, 1024, 64)."
    )
