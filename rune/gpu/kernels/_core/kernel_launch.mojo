"""Launching a function that calls closures as a kernel."""

from std.collections import OptionalReg

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    Dim,
    Queue,
    StaticTuple,
    ceildiv,
    size_of,
)
from rune.gpu._launching.names import symbol_of
from rune.gpu._launching.pdl import pdl_attributes


# A job stays in the kernel's parameters, where it can be indexed at run time without a copy.
comptime _Bits[Job: AnyType] = Array[UInt64, ceildiv(size_of[Job](), 8)]


@always_inline
def launch_body[
    Job: AnyType,
    //,
    body: def(Job) thin capturing -> None,
    name: String,
    max_threads: Int,
    min_blocks_per_sm: Int = 0,
](
    queue: Queue,
    job: Job,
    *,
    grid: Dim,
    threads: Int = max_threads,
    cluster: Int = 1,
    shared_bytes: OptionalReg[Int] = None,
    use_pdl: Bool = True,
) raises:
    """Launches `body(job)` as a kernel called `name`.

    `max_threads` and `min_blocks_per_sm` are CUDA's `__launch_bounds__`. With no minimum, ptxas
    chooses the register count. `use_pdl` enables programmatic dependent launch, so `body` must
    call `wait_for_prior_grid` before it accesses global memory.
    """
    comptime assert size_of[Job]() % 8 == 0
    comptime kernel = _kernel_with_min_blocks[
        type_of(body), body, Job, name, max_threads, min_blocks_per_sm
    ] if min_blocks_per_sm else _kernel[
        type_of(body), body, Job, name, max_threads
    ]
    queue.enqueue_function[kernel](
        Pointer(to=job).unsafe_bitcast[_Bits[Job]]()[],
        grid_dim=grid,
        block_dim=threads,
        cluster_dim=OptionalReg(Dim(cluster)) if cluster > 1 else None,
        shared_mem_bytes=shared_bytes,
        attributes=pdl_attributes() if use_pdl else [],
    )


# Mojo treats any function with a closure among its parameters as capturing, and a queue cannot
# launch those. These entry points take the body as an opaque type, which avoids that.
@__name(t"{symbol_of(name)}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](Int32(threads))
)
@__llvm_arg_metadata(bits, `nvvm.grid_constant`)
def _kernel[
    Body: TrivialRegisterPassable,
    body: Body,
    Job: AnyType,
    name: String,
    threads: Int,
](bits: _Bits[Job]):
    comptime run = rebind[def(Job) thin capturing -> None](body)
    run(Pointer(to=bits).unsafe_bitcast[Job]()[])


@__name(t"{symbol_of(name)}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](Int32(threads)),
    `nvvm.minctasm`=SIMDLength(min_blocks_per_sm),
)
@__llvm_arg_metadata(bits, `nvvm.grid_constant`)
def _kernel_with_min_blocks[
    Body: TrivialRegisterPassable,
    body: Body,
    Job: AnyType,
    name: String,
    threads: Int,
    min_blocks_per_sm: Int,
](bits: _Bits[Job]):
    comptime run = rebind[def(Job) thin capturing -> None](body)
    run(Pointer(to=bits).unsafe_bitcast[Job]()[])
