"""What each op's library compiles to serve a call. server.mojo is the part that is built once."""

from std.ffi import external_call
from std.memory import bitcast

from rune.gpu import DeviceBuffer, Queue

from .convention import *
from .foreign import Handle, StackPointer, stack_alloc
from .reader import Reader

# Reads the arguments for one binding, and runs the op if they match.
comptime Binding = def(mut Call) raises thin -> None


@fieldwise_init
struct Call:
    var reader: Reader
    var _server: Int
    var _queue: def(Int, Int, Bool, Bool) raises thin -> Queue
    var _result: Handle[RuneAny]
    var _is_from_rune: Bool

    def queue(self, *, forks: Bool, can_run_dry: Bool) raises -> Queue:
        """Returns a queue on the caller's stream, or if it `forks`, on the context's behind that.
        """
        return self._queue(self._server, self.reader.device, forks, can_run_dry)

    def set_result(self, value: Bool):
        self._result[] = RuneAny(RUNE_BOOL, 0, Int(value))

    def set_result[dtype: DType](self, value: Scalar[dtype]):
        comptime if dtype == .bool:
            self.set_result(Bool(value))
        elif dtype.is_floating_point():
            var bits = bitcast[.int64](value.cast[.float64]())
            self._result[] = RuneAny(RUNE_FLOAT, 0, Int(bits))
        else:
            var bits = value.cast[.int]()
            var wrapped = (
                self._is_from_rune and bits < 0 and dtype.is_unsigned()
            )
            var type = RUNE_UNSIGNED if wrapped else RUNE_INT
            self._result[] = RuneAny(Int32(type), 0, bits)


@always_inline
def dispatch[
    *bindings: Binding
](
    name: StaticString, handle: Int, values: Int, count: Int32, result: Int
) -> Int32:
    """Runs the first binding that takes the arguments. `name` starts its errors.
    """
    var table = stack_alloc[Binding, len(bindings)]()
    comptime for i in range(len(bindings)):
        table[unsafe_offset=i] = bindings[i]
    return external_call["rune_serve_op", Int32](
        handle, values, count, result, name.unsafe_ptr(), table, len(bindings)
    )


# A DeviceBuffer is read as a span, since making one needs the context. It has no origin that
# could say that it is only read.

comptime _Memory[dtype: DType] = Span[Scalar[dtype], MutUntrackedOrigin]


@always_inline
def stack_alloc_span[
    dtype: DType
](storage: StackPointer[DeviceBuffer[dtype]]) -> StackPointer[_Memory[dtype]]:
    return stack_alloc[_Memory[dtype]]()


@always_inline
def stack_alloc_span[
    dtype: DType
](storage: StackPointer[Optional[DeviceBuffer[dtype]]]) -> StackPointer[
    Optional[_Memory[dtype]]
]:
    return stack_alloc[Optional[_Memory[dtype]]]()


def as_buffer[
    dtype: DType
](queue: Queue, memory: _Memory[dtype]) -> DeviceBuffer[dtype]:
    return {queue.context, memory.unsafe_ptr(), len(memory), owning = False}


def as_buffer[
    dtype: DType
](queue: Queue, memory: Optional[_Memory[dtype]]) -> Optional[
    DeviceBuffer[dtype]
]:
    if not memory:
        return None
    return as_buffer(queue, memory.value())
