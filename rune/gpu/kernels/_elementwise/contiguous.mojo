"""Contiguous stand-ins for strided arrays, for the blocks whose kernels depend on the order."""

from rune.gpu import DeviceBuffer, Queue, Tensor
from rune.gpu._view import View

from .._core.axes import leader_of, simplify
from .._core.operands import Operands
from .._core.operators import pass_through
from .._core.signature import Signature, signature_of
from .._core.traversal import STRIDED
from .._core.words import unsigned
from .kernel import launch_transform


struct Contiguous[signature: Signature](Movable):
    """Replaces each strided array by scratch memory. `finish` copies the outputs back.
    """

    var _originals: Operands
    var _copies: Array[Optional[DeviceBuffer[.uint8]], Self.signature.count]

    @always_inline
    def __init__(
        out self,
        queue: Queue,
        mut operands: Operands,
        *,
        fills_outputs: Bool = True,
    ) raises:
        """Unless the kernel `fills_outputs`, theirs start with the old contents.
        """
        self._originals = operands.copy()
        self._copies = {fill = None}
        comptime for i in range(
            Self.signature.count if Self.signature.has_shapes() else 0
        ):
            comptime bytes = Self.signature.kinds[i].bytes
            if not operands[i].is_contiguous():
                comptime if bytes == 0:
                    raise Error(
                        t"{operands.name}: {operands.describe(i)} must count"
                        t" every element, as Indices does"
                    )
                else:
                    var copy = queue.scratch[.uint8](operands.length(i) * bytes)
                    operands[i] = View(
                        Int(copy.unsafe_ptr()), bytes, operands[i].shape
                    )
                    self._copies[i] = copy^
                    if i >= operands.outputs or not fills_outputs:
                        _copy[bytes](queue, operands[i], self._originals[i])

    @always_inline
    def finish(self, queue: Queue, operands: Operands) raises:
        """Call it after the launches, which also keeps the copies until then.
        """
        comptime for i in range(
            Self.signature.outputs if Self.signature.has_shapes() else 0
        ):
            if self._copies[i]:
                _copy[Self.signature.kinds[i].bytes](
                    queue, self._originals[i], operands[i]
                )


@no_inline
def _copy[bytes: Int](queue: Queue, dst: View, src: View) raises:
    comptime Bits = Tensor[unsigned[bytes], MutAnyOrigin]
    var operands = Operands("copy", 1, Bits(_view=dst), Bits(_view=src))
    simplify(operands, leader_of(operands))
    launch_transform[
        signature_of["copy", 1, 1, Bits, Bits](), STRIDED, "rune_copy"
    ](queue, pass_through[Scalar[unsigned[bytes]]], operands)
