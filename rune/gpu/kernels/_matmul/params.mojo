"""The compile-time and run-time arguments that all the GEMM kernels share."""

from std.collections.string.string_span import get_static_string

from .epilogues import Epilogue
from .matrix import Matrix
from .results import Results
from .schedule import Schedule


@fieldwise_init
struct OperandSpec(Equatable, TrivialRegisterPassable):
    """The operands' dtype and storage order. A transposed operand is column-major.
    """

    var dtype: DType
    var transpose_a: Bool
    var transpose_b: Bool
    var b_dtype: DType
    """Only FP8 operands may differ."""

    def __init__(out self, dtype: DType, transpose_a: Bool, transpose_b: Bool):
        self = {dtype, transpose_a, transpose_b, dtype}

    def swapped(self, condition: Bool) -> Self:
        """Returns the spec of `b.T @ a.T` if `condition` holds, which exchanges NN and TT.
        """
        if not condition:
            return self
        return {
            self.b_dtype,
            not self.transpose_b,
            not self.transpose_a,
            self.dtype,
        }

    def layout(self) -> StaticString:
        if self.transpose_a:
            return "tt" if self.transpose_b else "tn"
        return "nt" if self.transpose_b else "nn"


@fieldwise_init
struct GemmParams(TrivialRegisterPassable):
    """A kernel's run-time arguments. A and B are in storage order, so a transposed A is `k` by `m`.
    """

    var a: Matrix
    var b: Matrix
    var results: Results
    var schedule: Schedule


comptime Job[E: Epilogue] = Tuple[GemmParams, E]

# The name that a profiler shows.
comptime kernel_name[text: String] = get_static_string[text]()
