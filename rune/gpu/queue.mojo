"""Where an op's work goes: a context, a stream, and a source of scratch memory."""

from max.gpu.host import (
    DeviceBuffer,
    DeviceContext,
    DeviceStream,
    Dim,
    FuncAttribute,
    LaunchAttribute,
)
from std.builtin.device_passable import DevicePassable
from std.collections import OptionalReg
from std.math import ceildiv
from std.memory import ArcPointer
from std.sys import size_of
from std.sys.defines import is_defined

from ._caller import Caller, Launch
from ._driver import call, out_param, stream_handle
from ._fill import FILL_THREADS, fill_span, fill_tensor, fixed_width
from ._graph_memory import allocate_in_graph
from ._recording import allocate_in_recording, is_recording
from ._side_stream import SideStream
from ._vendor import require_nvidia
from .tensor import Out

# A kernel must opt in to more dynamic shared memory than this.
comptime _DEFAULT_MAX_SHARED_BYTES = 48 * 1024
# Only a library of ops has callers in other languages, so no other build compiles that code.
comptime _SERVES_CALLERS = is_defined["RUNE_EXPORTS_OPS"]()
# Such a library is first built with this set, so that queues never use their context's stream.
# If the library still imports MAX's functions for that stream, an op uses it directly. The
# library is then rebuilt without this, and those ops run on the context's stream.
comptime _ALWAYS_LENT = is_defined["RUNE_CALLERS_STREAM_ONLY"]()


@fieldwise_init
struct _Lent(Movable):
    """A stream other than the context's own, from a caller or from a Mojo program.
    """

    var stream: DeviceStream
    var caller: Optional[Caller]
    var side: Optional[SideStream]


struct Queue(ImplicitlyCopyable):
    """A GPU, a stream and a source of scratch memory. It is an op's first argument.

    A `DeviceContext` converts implicitly to a queue on its own stream. When Python, PyTorch or
    JAX calls an op, the queue holds the caller's stream and the caller's allocator, and is
    valid until the op returns.
    """

    var context: DeviceContext
    """The GPU. Work enqueued on it, or through a buffer from `scratch`, is ordered with the
    queue's.
    """

    var _lent: Optional[ArcPointer[_Lent]]

    @implicit
    @always_inline
    def __init__(out self, context: DeviceContext):
        """Makes a queue on a context's own stream.

        Args:
            context: The context.
        """
        self.context = context
        self._lent = None
        comptime if _ALWAYS_LENT:
            # This call shows in the library's imports, which triggers the rebuild.
            try:
                _ = context.stream()
            except:
                pass

    def __init__(out self, context: DeviceContext, stream: DeviceStream):
        """Makes a queue on another stream of the same GPU.

        Later work on `context` waits for the queue's, so its buffers may be temporaries.

        Args:
            context: The context.
            stream: The stream, from `create_stream` or `create_external_stream`.
        """
        require_nvidia["Queue(context, stream)"]()
        var side = SideStream(context, stream)
        self.context = side.context
        self._lent = ArcPointer(_Lent(stream, None, side^))

    @doc_hidden
    def __init__(
        out self,
        context: DeviceContext,
        stream: DeviceStream,
        *,
        _caller: Caller,
    ):
        self.context = context
        self._lent = ArcPointer(_Lent(stream, _caller, None))

    def stream(self) raises -> DeviceStream:
        """Returns the stream that the queue launches on.

        Returns:
            MAX's handle for it.

        Raises:
            If the context has no stream, as while a `Graph` is recorded.
        """
        _ = self._gpu()
        comptime if not _ALWAYS_LENT:
            if not self._lent:
                if is_recording(self.context):
                    raise Error("a queue that records a Graph has no stream")
                return self.context.stream()
            if self._lent.value()[].side:
                self._lent.value()[].side.value().before_work()
        return self._lent.value()[].stream

    def cuda_stream(self) -> _StreamScope:
        """Hands the queue's stream to a CUDA library: `with queue.cuda_stream() as stream:`.

        `stream` is the `cudaStream_t`, as an Int. The queue's CUDA context is current in the
        block, and the work that the block enqueues on `stream` is ordered as the queue's own.

        Returns:
            A context manager.
        """
        require_nvidia["Queue.cuda_stream"]()
        return _StreamScope(self)

    def synchronize(self) raises:
        """Waits for all the work enqueued so far. It cannot be called during a CUDA graph capture.

        Raises:
            If any of that work failed.
        """
        comptime if not _ALWAYS_LENT:
            if not self._lent:
                return self.context.synchronize()
        self.stream().synchronize()

    def scratch[dtype: DType](self, count: Int) raises -> DeviceBuffer[dtype]:
        """Allocates uninitialised device memory for this queue's launches, without synchronizing.

        The memory comes from the op's caller, or else from MAX's pool. A `Graph`, or a CUDA graph that
        captures the queue's stream, keeps it alive. Do not keep it after the op returns.

        Parameters:
            dtype: The element type.

        Args:
            count: How many elements it holds.

        Returns:
            A buffer that starts on a 128-byte boundary.

        Raises:
            If `count` is negative, or the memory has run out.
        """
        if not 0 <= count <= Int.MAX // size_of[dtype]():
            raise Error(t"scratch: no buffer holds {count} elements")
        var address = self._borrow(max(1, count * size_of[dtype]()))
        comptime if not _ALWAYS_LENT:
            if not address:
                return self.context.enqueue_create_buffer[dtype](count)
        var start = Pointer[Scalar[dtype], MutUntrackedOrigin](
            unsafe_from_address=address
        )
        return DeviceBuffer[dtype](self.context, start, count, owning=False)

    @always_inline
    def _borrow(self, bytes: Int) raises -> Int:
        """Returns the address of memory that a caller or a graph owns, or 0 to use MAX's pool.
        """
        if self._lent:
            ref lent = self._lent.value()[]
            if lent.caller:
                ref caller = lent.caller.value()
                return caller.allocate(caller.call, bytes)
            return lent.side.value().allocate(bytes)
        comptime if not _ALWAYS_LENT:
            if is_recording(self.context):
                return allocate_in_recording(self.context, bytes)
        comptime if _SERVES_CALLERS and not _ALWAYS_LENT:
            # The context's stream follows its caller's into a capture.
            var own = stream_handle(self.context.stream())
            return allocate_in_graph(self.context, own, bytes)
        return 0

    def fill[
        dtype: DType
    ](self, dst: DeviceBuffer[dtype], value: Scalar[dtype]) raises:
        """Enqueues a fill of a buffer.

        Parameters:
            dtype: The element type.

        Args:
            dst: The buffer.
            value: The value for every element.

        Raises:
            If the launch fails.
        """
        var start = Pointer[Scalar[dtype], MutAnyOrigin](
            unsafe_from_address=Int(dst.unsafe_ptr())
        )
        self.fill(Span(unsafe_ptr=start, length=len(dst)), value)

    def fill[
        dtype: DType
    ](self, dst: Span[mut=True, Scalar[dtype], _], value: Scalar[dtype]) raises:
        """Enqueues a fill of a span of device memory.

        Parameters:
            dtype: The element type.

        Args:
            dst: The span, such as an op's argument.
            value: The value for every element.

        Raises:
            If the launch fails.
        """
        if len(dst) > 0:
            self.enqueue_function[fill_span[dtype]](
                dst.unsafe_ptr().as_unsafe_any_origin(),
                value.cast[fixed_width[dtype]](),
                Int64(len(dst)),
                grid_dim=ceildiv(len(dst), FILL_THREADS),
                block_dim=FILL_THREADS,
            )

    def fill[dtype: DType](self, dst: Out[dtype], value: Scalar[dtype]) raises:
        """Enqueues a fill of a tensor's elements. The gaps between strided elements are untouched.

        Parameters:
            dtype: The element type.

        Args:
            dst: The tensor, with any strides.
            value: The value for every element.

        Raises:
            If the launch fails.
        """
        if dst.is_contiguous():
            self.fill(
                Span(unsafe_ptr=dst.unsafe_ptr(), length=dst.size()), value
            )
        else:
            self.enqueue_function[fill_tensor[dtype]](
                dst,
                value.cast[fixed_width[dtype]](),
                grid_dim=ceildiv(dst.size(), FILL_THREADS),
                block_dim=FILL_THREADS,
            )

    @always_inline
    def enqueue_function[
        Declared: TypeList[Trait=AnyType, ...],
        //,
        kernel: def(* args: * Declared) thin -> None,
        *Given: DevicePassable,
    ](
        self,
        *args: *Given,
        grid_dim: Dim,
        block_dim: Dim,
        cluster_dim: OptionalReg[Dim] = None,
        shared_mem_bytes: OptionalReg[Int] = None,
        var attributes: List[LaunchAttribute] = [],
        func_attribute: OptionalReg[FuncAttribute] = None,
    ) raises:
        """Launches a kernel on the queue's stream, like `DeviceContext.enqueue_function`.

        Prefer `launch`, which checks more, unless you need clusters or attributes.

        Parameters:
            Declared: The types of the kernel's arguments.
            kernel: The kernel, with its parameters bound. MAX loads it once.
            Given: The types of `args`.

        Args:
            args: The kernel's arguments.
            grid_dim: The blocks in the grid.
            block_dim: The threads in a block.
            cluster_dim: The blocks in a cluster.
            shared_mem_bytes: Dynamic shared memory for each block.
            attributes: The launch's attributes.
            func_attribute: The kernel's attribute. By default, a launch with over 48 kB of
                dynamic shared memory raises the kernel's limit to that size.

        Raises:
            If the launch fails.
        """
        var attribute = (
            func_attribute if func_attribute else _shared_memory_opt_in(
                shared_mem_bytes.or_else(0)
            )
        )
        comptime if _SERVES_CALLERS:
            if self._lent and self._lent.value()[].caller:
                var launch = Launch(
                    grid_dim,
                    block_dim,
                    cluster_dim,
                    shared_mem_bytes.or_else(0),
                    attributes^,
                    attribute,
                )
                return (
                    self._lent.value()[]
                    .caller.value()
                    .launch[kernel](launch^, *args)
                )
        comptime if not _ALWAYS_LENT:
            var function = self.context.compile_function[kernel](
                func_attribute=attribute
            )
            if not self._lent:
                return self.context.enqueue_function(
                    function,
                    *args,
                    grid_dim=grid_dim,
                    block_dim=block_dim,
                    cluster_dim=cluster_dim,
                    shared_mem_bytes=shared_mem_bytes,
                    attributes=attributes^,
                )
            if self._lent.value()[].side:
                self._lent.value()[].side.value().before_work()
            self._lent.value()[].stream.enqueue_function(
                function,
                *args,
                grid_dim=grid_dim,
                block_dim=block_dim,
                cluster_dim=cluster_dim,
                shared_mem_bytes=shared_mem_bytes,
                attributes=attributes^,
            )
            self._make_context_wait()

    @always_inline
    def _gpu(self) raises -> ref[self.context] DeviceContext:
        """Returns the context, for Rune's own use. A dry run has no GPU, and stops here.
        """
        comptime if _SERVES_CALLERS:
            if self._lent and self._lent.value()[].caller:
                var caller = self._lent.value()[].caller.value()
                caller.require_gpu(caller.call)
        return self.context

    @always_inline
    def _make_context_wait(self) raises:
        """Makes the context that the queue was made from wait for the queue's work so far.
        """
        comptime if not _ALWAYS_LENT:
            if self._lent and self._lent.value()[].side:
                self._lent.value()[].side.value().after_work()


@fieldwise_init
struct _StreamScope(Movable):
    """The context manager that `Queue.cuda_stream` returns."""

    var queue: Queue

    def __enter__(self) raises -> Int:
        var stream = stream_handle(self.queue.stream())
        # MAX makes its CUcontext current only for the length of a call.
        var context = out_param[Int]()
        with self.queue.context.push_context():
            call["cuCtxGetCurrent"](context)
        call["cuCtxPushCurrent_v2"](context[])
        return stream

    def __exit__(self) raises:
        call["cuCtxPopCurrent_v2"](out_param[Int]())
        self.queue._make_context_wait()


@always_inline
def _shared_memory_opt_in(shared_bytes: Int) -> OptionalReg[FuncAttribute]:
    if shared_bytes <= _DEFAULT_MAX_SHARED_BYTES:
        return None
    return FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(UInt32(shared_bytes))
