"""The matrix products as ops, on arrays with any strides."""

from layout.tile_layout import Layout

from rune.gpu import Coord, In, Out, Queue, TileTensor, exp_approx, recip_approx
from rune.gpu.kernels import gated_matmul, scaled_matmul
from rune.gpu.kernels._matmul.arguments import in_tensor
from rune.gpu.kernels._matmul.epilogues import NoEpilogue
from rune.gpu.kernels._matmul.multiply import choose_and_multiply
from rune.gpu.kernels._matmul.product import Product
from rune.gpu.kernels._matmul.params import OperandSpec

comptime Strided2 = type_of(Layout(Coord(1, 1), Coord(1, 1)))
comptime Strided3 = type_of(Layout(Coord(1, 1, 1), Coord(1, 1, 1)))


def matmul[
    result: DType, dtype: DType, transpose_a: Bool, transpose_b: Bool
](
    queue: Queue,
    c: TileTensor[result, Strided2, MutAnyOrigin],
    a: TileTensor[dtype, Strided2, ImmutAnyOrigin],
    b: TileTensor[dtype, Strided2, ImmutAnyOrigin],
) raises:
    _multiply[OperandSpec(dtype, transpose_a, transpose_b)](queue, c, a, b)


def matmul_batch[
    result: DType, dtype: DType, transpose_a: Bool, transpose_b: Bool
](
    queue: Queue,
    c: TileTensor[result, Strided3, MutAnyOrigin],
    a: TileTensor[dtype, Strided3, ImmutAnyOrigin],
    b: TileTensor[dtype, Strided3, ImmutAnyOrigin],
) raises:
    _multiply[OperandSpec(dtype, transpose_a, transpose_b)](queue, c, a, b)


def _multiply[
    operands: OperandSpec
](queue: Queue, c: TileTensor, a: TileTensor, b: TileTensor) raises:
    """The public `matmul` would compile all four layouts for such tensors."""
    var product = Product(in_tensor(c), in_tensor(a), in_tensor(b))
    choose_and_multiply[c.dtype, operands](queue, product, NoEpilogue())


def scaled[
    result: DType, left: DType, right: DType
](
    queue: Queue,
    c: Out[result],
    a: In[left],
    b: In[right],
    a_scale: In[.float32],
    b_scale: In[.float32],
) raises:
    scaled_matmul(queue, c, a, b, a_scale, b_scale)


def _gated[is_gelu: Bool](gate: Float32, up: Float32) -> Float32:
    """The tanh form of GELU is also its argument times a sigmoid."""
    var x = gate * (1.5957691 + 0.07135482 * (gate * gate)) if is_gelu else gate
    return gate * recip_approx(1 + exp_approx(-x)) * up


def gated[
    dtype: DType, is_gelu: Bool, transpose_b: Bool
](
    queue: Queue, c: Out[dtype], a: In[dtype], gate: In[dtype], up: In[dtype]
) raises:
    def of_pair(row: Int, column: Int, gate: Float32, up: Float32) -> Float32:
        return _gated[is_gelu](gate, up)

    gated_matmul[a_is_row_major=True, b_is_row_major=not transpose_b](
        queue, c, a, gate, up, of_pair
    )


def gated_with_products[
    dtype: DType, is_gelu: Bool, transpose_b: Bool
](
    queue: Queue,
    c: Out[dtype],
    gates: Out[dtype],
    ups: Out[dtype],
    a: In[dtype],
    gate: In[dtype],
    up: In[dtype],
) raises:
    def of_pair(
        row: Int, column: Int, gate: Float32, up: Float32
    ) -> Tuple[Float32, Float32, Float32]:
        return _gated[is_gelu](gate, up), gate, up

    gated_matmul[a_is_row_major=True, b_is_row_major=not transpose_b](
        queue, c, a, gate, up, of_pair, gates, ups
    )
