"""Where an op's work goes: a context, a stream, and a source of scratch memory."""

from max.gpu import MAX_THREADS_PER_BLOCK_METADATA, global_idx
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
from std.ffi import external_call
from std.math import ceildiv
from std.memory import ArcPointer, Layout
from std.sys import size_of
from std.sys.defines import MOJO_VERSION, is_defined
from std.utils import StaticTuple

comptime _FILL_THREADS = 256
# A kernel must ask for more shared memory than this.
comptime _PLAIN_SHARED_BYTES = 48 * 1024
# Only a library of ops has callers from other languages, so no other build pays for `_keep`.
comptime _SERVES_CALLERS = is_defined["RUNE_EXPORTS_OPS"]()

# It loads one kernel for good, and returns the address of its DeviceFunction.
comptime _Load = def(DeviceContext) raises thin -> Int


@fieldwise_init
struct _Caller(TrivialRegisterPassable):
    """What a call from another language lends. Both functions take `call` first.

    `allocate` returns the address of so many bytes of device memory. `find` returns
    what a `_Load` gave when it was first asked, which is quicker than MAX's own lookup.
    """

    var call: Int
    var can_allocate: Bool
    var allocate: def(Int, Int) raises thin -> Int
    var find: def(Int, _Load) raises thin -> Int


@fieldwise_init
struct _Lent(Movable):
    """A stream other than the context's own."""

    var stream: DeviceStream
    var caller: Optional[_Caller]
    var uses_pool: Bool


struct Queue(ImplicitlyCopyable):
    """An op's first argument. A `DeviceContext` converts to one, and stands for its own stream.

    When Python, PyTorch or JAX calls an op, the queue holds the caller's stream
    and the caller's allocator. It is valid until the op returns.
    """

    var context: DeviceContext
    """The GPU. What is enqueued on it goes to its own stream, which may not be the queue's."""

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

    def __init__(out self, context: DeviceContext, stream: DeviceStream):
        """Makes a queue on another stream of the same GPU.

        Args:
            context: The context.
            stream: The stream, from `create_stream` or `create_external_stream`.
        """
        self.context = context
        self._lent = ArcPointer(_Lent(stream, None, False))

    @doc_hidden
    def __init__(
        out self,
        context: DeviceContext,
        stream: DeviceStream,
        *,
        _caller: _Caller,
    ):
        self.context = context
        self._lent = ArcPointer(_Lent(stream, _caller, False))

    def stream(self) raises -> DeviceStream:
        """Returns the stream that the queue launches on.

        Returns:
            MAX's handle for it.

        Raises:
            If the context has no stream.
        """
        return (
            self._lent.value()[].stream if self._lent else self.context.stream()
        )

    def synchronize(self) raises:
        """Waits for all that has been enqueued. A CUDA graph cannot capture that.

        Raises:
            If any of that work failed.
        """
        if self._lent:
            self._lent.value()[].stream.synchronize()
        else:
            self.context.synchronize()

    def scratch[dtype: DType](self, count: Int) raises -> DeviceBuffer[dtype]:
        """Returns uninitialised memory for this queue's launches. The host does not wait.

        It comes from the caller's allocator if there is one, and else from MAX's.
        Do not keep it after the op returns.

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
        if not self._lent:
            return self.context.enqueue_create_buffer[dtype](count)
        ref lent = self._lent.value()[]
        if lent.caller and lent.caller.value().can_allocate:
            var caller = lent.caller.value()
            var bytes = max(1, count * size_of[dtype]())
            var start = Pointer[Scalar[dtype], MutUntrackedOrigin](
                unsafe_from_address=caller.allocate(caller.call, bytes)
            )
            return DeviceBuffer[dtype](self.context, start, count, owning=False)
        var buffer = self.context.enqueue_create_buffer[dtype](count)
        lent.uses_pool = True
        self._wait_for_context()
        return buffer

    def fill[
        dtype: DType
    ](self, dst: DeviceBuffer[dtype], value: Scalar[dtype]) raises:
        """Enqueues setting every element of a buffer.

        Parameters:
            dtype: The element type.

        Args:
            dst: The buffer.
            value: What each element becomes.

        Raises:
            If the launch fails.
        """
        # A kernel cannot take an Int or a UInt.
        comptime fixed = DType.int64 if dtype == .int or dtype == .uint else dtype
        if len(dst) > 0:
            self.enqueue_function[_fill[dtype, fixed]](
                dst,
                value.cast[fixed](),
                Int64(len(dst)),
                grid_dim=ceildiv(len(dst), _FILL_THREADS),
                block_dim=_FILL_THREADS,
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
        """Does as `DeviceContext.enqueue_function`, on the queue's stream.

        `launch` checks more, and is enough unless you need clusters or attributes.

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
            func_attribute: The kernel's attribute. By default, a kernel that is given
                over 48 kB of shared memory is allowed that much.

        Raises:
            If the launch fails.
        """
        var attribute = func_attribute if func_attribute else _allowing(
            shared_mem_bytes.or_else(0)
        )
        var kept = 0
        comptime if _SERVES_CALLERS:
            if self._lent and self._lent.value()[].caller and not attribute:
                var caller = self._lent.value()[].caller.value()
                kept = caller.find(caller.call, _keep[kernel])
        var fresh = Optional[_Function[kernel]]()
        var function: Pointer[_Function[kernel], ImmutAnyOrigin]
        if kept:
            function = {unsafe_from_address = kept}
        else:
            fresh = self.context.compile_function[kernel](
                func_attribute=attribute
            )
            function = Pointer(to=fresh.value()).as_unsafe_any_origin()
        if not self._lent:
            self.context.enqueue_function(
                function[],
                *args,
                grid_dim=grid_dim,
                block_dim=block_dim,
                cluster_dim=cluster_dim,
                shared_mem_bytes=shared_mem_bytes,
                attributes=attributes^,
            )
            return
        ref lent = self._lent.value()[]
        lent.stream.enqueue_function(
            function[],
            *args,
            grid_dim=grid_dim,
            block_dim=block_dim,
            cluster_dim=cluster_dim,
            shared_mem_bytes=shared_mem_bytes,
            attributes=attributes^,
        )
        # MAX frees in the order of the context's stream, which must not run ahead of this one.
        if lent.uses_pool:
            self._hold_back_context()

    @no_inline
    def _wait_for_context(self) raises:
        """Makes the queue's stream wait for the work that the context's has so far.
        """
        if self._lent:
            _order(self.context, self.stream(), after=self.context.stream())

    @no_inline
    def _hold_back_context(self) raises:
        """Makes the context's stream wait for the work that the queue's has so far.
        """
        if self._lent:
            _order(self.context, self.context.stream(), after=self.stream())


comptime _Function[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
] = type_of(DeviceContext().compile_function[kernel]())


def _keep[
    Declared: TypeList[Trait=AnyType, ...],
    //,
    kernel: def(* args: * Declared) thin -> None,
](context: DeviceContext) raises -> Int:
    var function = context.compile_function[kernel]()
    var place = alloc(Layout[_Function[kernel]](count=1)).unsafe_leak()
    place.unsafe_write(function^)
    return Int(place)


def _order(
    context: DeviceContext, stream: DeviceStream, *, after: DeviceStream
) raises:
    var reached = context.create_event()
    # The MAX that comes with this Mojo retains a new event twice, and so would never free it.
    comptime if MOJO_VERSION.major == 1 and MOJO_VERSION.minor == 2:
        external_call["AsyncRT_DeviceEvent_release", NoneType](reached._handle)
    after.record_event(reached)
    stream.enqueue_wait_for(reached)


@always_inline
def _allowing(shared_bytes: Int) -> OptionalReg[FuncAttribute]:
    if shared_bytes <= _PLAIN_SHARED_BYTES:
        return None
    return FuncAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES(UInt32(shared_bytes))


@__name(t"rune_fill_{dtype}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_FILL_THREADS)
)
def _fill[
    dtype: DType, fixed: DType
](
    dst: Pointer[Scalar[dtype], MutAnyOrigin],
    value: Scalar[fixed],
    count: Int64,
):
    if global_idx.x < Int(count):
        dst[unsafe_offset=global_idx.x] = value.cast[dtype]()
