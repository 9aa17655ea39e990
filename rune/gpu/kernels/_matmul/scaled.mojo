"""Products of FP8 matrices, with a scale for each tensor or each row."""

from rune.gpu import In, InField, Out, Queue, Shape
from rune.gpu._overlap import may_overlap
from rune.gpu._vendor import require_nvidia
from rune.gpu._view import View
from rune.gpu.tile import HAS_FP8

from .batches import Batches
from .epilogues import Epilogue, EpilogueFunction, NoEpilogue, epilogue_of
from .multiply import choose_and_multiply
from .params import OperandSpec


def scaled_matmul[
    result: DType, left: DType, right: DType, //
](
    queue: Queue,
    c: Out[result],
    a: In[left],
    b: In[right],
    a_scale: In[.float32],
    b_scale: In[.float32],
) raises:
    """Enqueues `c = (a * a_scale) @ (b * b_scale)` for FP8 matrices. It needs sm_89 or later.

    It adds each run of 128 products in Float32. `a` should be row-major and `b` column-major, as a
    transposed weight is. Any other layout is copied first.

    Parameters:
        result: The element type of `c`: bfloat16, float16 or float32.
        left: That of `a`: float8_e4m3fn or float8_e5m2.
        right: That of `b`, which may be the other.

    Args:
        queue: The queue or context to enqueue on.
        c: The result.
        a: The M by K operand. Any leading axes must flatten to one, in it and in `c`.
        b: The K by N operand, with two axes.
        a_scale: One number, or one for each row of `a`: a vector, or a column.
        b_scale: One number, or one for each column of `b`: a vector, or a row.

    Raises:
        If the shapes do not match, `c` overlaps an input, or a launch fails.
    """
    require_nvidia["scaled_matmul"]()
    _multiply(queue, c, a, b, a_scale, b_scale, NoEpilogue())


def scaled_matmul[
    result: DType, left: DType, right: DType, F: EpilogueFunction, //
](
    queue: Queue,
    c: Out[result],
    a: In[left],
    b: In[right],
    a_scale: In[.float32],
    b_scale: In[.float32],
    ref[ImmutAnyOrigin] epilogue: F,
) raises:
    """Also applies an epilogue like `matmul`'s, to the scaled values."""
    require_nvidia["scaled_matmul"]()
    _multiply(queue, c, a, b, a_scale, b_scale, epilogue_of(epilogue))


@always_inline
def _multiply[
    result: DType, left: DType, right: DType, E: Epilogue, //
](
    queue: Queue,
    c: Out[result],
    a: In[left],
    b: In[right],
    a_scale: In[.float32],
    b_scale: In[.float32],
    epilogue: E,
) raises:
    comptime assert HAS_FP8, (
        "scaled_matmul needs a GPU with FP8 tensor cores: build for sm_89 or"
        " later"
    )
    comptime formats = (DType.float8_e4m3fn, DType.float8_e5m2)
    comptime assert (
        left in formats and right in formats
    ), "scaled_matmul takes float8_e4m3fn or float8_e5m2 operands"
    comptime assert result in (
        DType.bfloat16,
        DType.float16,
        DType.float32,
    ), "scaled_matmul's result is bfloat16, float16 or float32"
    if a.shape.rank < 2 or b.shape.rank != 2 or c.shape.rank != a.shape.rank:
        raise Error(
            t"scaled_matmul: cannot multiply {a.shape} and {b.shape} into"
            t" {c.shape}"
        )
    var of_c = c._rune_view()
    var batches = Batches("scaled_matmul", of_c, a._rune_view(), b._rune_view())
    var row_shape = Shape(1, c.shape[-1])
    var column_shape = c.shape
    column_shape._at(c.shape.rank - 1) = 1
    var scaled = Scaled(
        _as_vector("a_scale", a_scale, column_shape, of_c),
        _as_vector("b_scale", b_scale, row_shape, of_c),
        epilogue,
    )
    comptime if HAS_FP8:
        if batches.count:
            choose_and_multiply[result, OperandSpec(left, False, True, right)](
                queue, batches.only(), scaled
            )


@no_inline
def _as_vector(
    name: StaticString, scale: In[.float32], shape: Shape, c: View
) raises -> InField[.float32]:
    """Returns a factor for each element of `shape`."""
    var count = shape.size()
    if (
        scale.size() != 1
        and scale.shape != shape
        and scale.shape != Shape(count)
    ):
        raise Error(
            t"scaled_matmul: {name} must have one element, or the shape"
            t" {shape} or {Shape(count)}, not {scale.shape}"
        )
    if may_overlap(scale._rune_view(), c):
        raise Error(t"scaled_matmul: c overlaps {name}")
    return scale.reshape(scale.size()).broadcast_to(Shape(count))


@fieldwise_init
struct Scaled[E: Epilogue](Epilogue):
    comptime HAS_FUNCTION = Self.E.HAS_FUNCTION
    comptime HAS_SCALES = True

    var _of_rows: InField[.float32]
    var _of_columns: InField[.float32]
    var _then: Self.E

    @always_inline
    def function(self, row: Int, column: Int, value: Float32) -> Float32:
        return self._then.function(row, column, value)

    @always_inline
    def scales(self, axis: Int) -> InField[.float32]:
        return self._of_columns if axis else self._of_rows
