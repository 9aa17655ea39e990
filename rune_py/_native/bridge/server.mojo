"""Serving one call of an op: its queue, its launches, its scratch memory and its errors.

None of it depends on the op, so it is compiled once, and linked into each op's library.
"""

from rune.gpu import DeviceContext, DeviceStream, Queue
from rune.gpu._caller import Kernel, Launch
from rune.gpu._driver import call as call_driver, out_param, stream_handle
from rune.gpu._streams import own_stream, stream_wait
from rune.gpu.queue import _ALWAYS_LENT
from rune_interop import launching, tvm
from rune_interop.convention import *
from rune_interop.devices import Device, device
from rune_interop.foreign import (
    Handle,
    StackPointer,
    Text,
    as_function,
    at,
    stack_alloc,
)
from rune_interop.op import Binding, Call
from rune_interop.reader import Reader


struct Server:
    """`_caller` is the address of a RuneCaller, or 0 if the call came through TVM FFI.

    `_stream` is the caller's CUstream, and `_fork` the context's if the op runs there.
    `_target` wraps the one that it launches on.
    `_pooled` is scratch memory from the driver's pool, for a caller with no allocator.
    """

    var _caller: Int
    var _gpu: Int
    var _ordinal: Int
    var _stream: Int
    var _fork: Int
    var _target: Optional[DeviceStream]
    var _has_allocator: Bool
    var _allocations: tvm.Allocations
    var _pooled: List[Int]
    var _ended_dry_run: Bool

    def __init__(out self, handle: Int):
        var is_ours = handle and at[RuneCaller](handle)[].mark == RUNE_CALLER
        self._caller = handle if is_ours else 0
        self._gpu, self._ordinal, self._stream, self._fork = 0, 0, 0, 0
        self._target, self._has_allocator, self._ended_dry_run = (
            None,
            False,
            False,
        )
        self._allocations = tvm.Allocations()
        self._pooled = []

    def _is_dry(self) -> Bool:
        return (
            self._caller != 0
            and at[RuneCaller](self._caller)[].stream == RUNE_DRY_RUN
        )

    def _require_gpu(mut self) raises:
        if self._is_dry():
            self._ended_dry_run = True
            raise Error("a dry run has no GPU")

    def _open(mut self, ordinal: Int) raises -> Queue:
        """`ordinal` is the GPU of the arrays, or -1 if there are none."""
        if self._caller:
            ref caller = at[RuneCaller](self._caller)[]
            self._ordinal = Int(caller.device) if ordinal < 0 else ordinal
            self._stream = caller.stream
            self._has_allocator = caller.allocate != 0
        else:
            self._ordinal = max(0, ordinal)
            self._stream = tvm.current_stream(self._ordinal)
            self._has_allocator = self._allocations.find_allocator()
        var gpu = device(self._ordinal)
        self._gpu, self._stream = Int(gpu), gpu[].handle(self._stream)
        return self._queue_on(gpu[].context, gpu[].wrap(self._stream))

    def _fork_from(mut self, queue: Queue) raises -> Queue:
        """Returns a queue on the context's stream, behind the caller's. `_finish` joins them again.
        """
        var stream = own_stream(queue.context)
        stream_wait(queue.context, stream_handle(stream), after=self._stream)
        self._fork = stream_handle(stream)
        return self._queue_on(queue.context, stream)

    def _queue_on(
        mut self, context: DeviceContext, stream: DeviceStream
    ) -> Queue:
        self._target = stream
        var address = Int(Pointer(to=self))
        return Queue(
            context,
            stream,
            _caller={address, _allocate, _enqueue, _require_gpu},
        )

    def _context(self) -> DeviceContext:
        return at[Device](self._gpu)[].context

    def _allocate(mut self, bytes: Int) raises -> Int:
        if not self._has_allocator:
            var address = out_param[Int]()
            with self._context().push_context():
                call_driver["cuMemAllocAsync"](address, bytes, self._stream)
            self._pooled.append(address[])
            return address[]
        if not self._caller:
            return self._allocations.allocate(self._ordinal, bytes)
        var allocate = at[RuneCaller](self._caller)[].allocate
        var address = as_function[RuneAllocate](allocate)(self._caller, bytes)
        if not address:
            raise Error(t"the caller has no scratch memory of {bytes} bytes")
        return address

    def _finish(mut self) raises:
        """Joins the streams, and then frees in the order of the caller's."""
        if self._fork:
            stream_wait(self._context(), self._stream, after=self._fork)
        while self._pooled:
            with self._context().push_context():
                call_driver["cuMemFreeAsync"](self._pooled.pop(), self._stream)


@no_inline
def _dispatch(
    server: Handle[Server],
    mut call: Call,
    name: Handle[UInt8],
    bindings: Span[Binding, _],
) -> Int32:
    """The op changes the server through `call`, so no `mut` reference to it may span the op.
    """
    var buffer = stack_alloc[UInt8, RUNE_MESSAGE_BYTES]()
    var message = Text(
        at[RuneCaller](server[]._caller)[]
        .message if server[]
        ._caller else Int(buffer),
        RUNE_MESSAGE_BYTES,
    )
    var failure = 0
    try:
        if not _run(server, call, bindings):
            failure = RUNE_REFUSED
            message.add(String(unsafe_from_utf8_ptr=name))
            message.add(": ")
            call.reader.explain(message)
    except error:
        failure = RUNE_RAISED
        message.add(String(unsafe_from_utf8_ptr=name))
        message.add(": ")
        message.add(String(error))
    server[]._allocations.release()
    if not failure or server[]._ended_dry_run:
        return 0
    if server[]._caller:
        at[RuneCaller](server[]._caller)[].failure = Int32(failure)
    elif failure == RUNE_REFUSED:
        tvm.set_error("TypeError", buffer)
    else:
        tvm.set_error("RuntimeError", buffer)
    return -1


def _run(
    server: Handle[Server], mut call: Call, bindings: Span[Binding, _]
) raises -> Bool:
    """If every binding refuses, the reader keeps the refusal that got furthest.
    """
    var furthest, reason = -1, StaticString("")
    for i in range(len(bindings)):
        var binding: Binding = bindings[i]
        call.reader = Reader(call.reader.values, call.reader.count)
        try:
            binding(call)
        finally:
            # An op that raises may have launched something first.
            server[]._finish()
        if call.reader.refused_at < 0:
            return True
        if call.reader.refused_at > furthest:
            furthest, reason = call.reader.refused_at, call.reader.reason
    call.reader.refused_at, call.reader.reason = furthest, reason
    return False


def _queue(
    owner: Int, ordinal: Int, forks: Bool, can_run_dry: Bool
) raises -> Queue:
    ref server = at[Server](owner)[]
    if server._is_dry():
        if not can_run_dry:
            server._require_gpu()
        var host = DeviceContext(api="cpu")
        return server._queue_on(
            host, host.create_external_stream(at[NoneType](1))
        )
    var queue = server._open(ordinal)
    comptime if not _ALWAYS_LENT:
        if forks:
            return server._fork_from(queue)
    return queue


def _require_gpu(owner: Int) raises:
    at[Server](owner)[]._require_gpu()


def _enqueue(
    owner: Int, kernel: Kernel, mut launch: Launch, arguments: StackPointer[Int]
) raises:
    ref server = at[Server](owner)[]
    server._require_gpu()
    var function = at[Device](server._gpu)[].find(kernel, launch.func_attribute)
    launching.enqueue(
        server._target.value(),
        function[],
        launch,
        Int(arguments),
        kernel.argument_count,
    )


def _allocate(owner: Int, bytes: Int) raises -> Int:
    ref server = at[Server](owner)[]
    server._require_gpu()
    var address = server._allocate(bytes)
    # The allocation is ordered on the caller's stream, so the forked stream must wait for it.
    if server._fork:
        stream_wait(server._context(), server._fork, after=server._stream)
    return address


@export("rune_runs_dry")
def runs_dry() abi("C"):
    """Tells Python that this library knows RUNE_DRY_RUN."""
    pass


@export("rune_serve_op")
def serve(
    handle: Int,
    values: Int,
    count: Int32,
    result: Int,
    name: Handle[UInt8],
    bindings: Handle[Binding],
    binding_count: Int,
) abi("C") -> Int32:
    var server = Server(handle)
    var call = Call(
        Reader(values, Int(count)),
        Int(Pointer(to=server)),
        _queue,
        at[RuneAny](result),
        server._caller != 0,
    )
    var listed = Span(unsafe_ptr=bindings, length=binding_count)
    var status = _dispatch(at[Server](call._server), call, name, listed)
    _ = server^
    return status
