"""The three matrices of a product, checked, and their description as a `Problem`."""

from rune.gpu._overlap import may_overlap, may_self_overlap
from rune.gpu.tile._tensor_map import OUTSIDE

from .matrix import Matrix
from .params import OperandSpec
from .plan import Problem


@no_inline
def require_shape(name: StaticString, matrix: Matrix) raises:
    var rows, columns, batch = matrix.rows, matrix.columns, matrix.batch
    if min(rows, columns, batch) < 0 or max(rows, columns, batch) > OUTSIDE:
        raise Error(
            t"matmul: {name} cannot be {shape_of(matrix)}; an axis is 0 to"
            t" {OUTSIDE} long"
        )


@no_inline
def shape_of(matrix: Matrix) -> String:
    var shape = String()
    if matrix.batch != 1:
        shape.write(matrix.batch, " of ")
    shape.write(matrix.rows, " by ", matrix.columns)
    return shape


struct Product(TrivialRegisterPassable):
    """`c = a @ b`, with any strides. All three have the batch size of `c`."""

    var c: Matrix
    var a: Matrix
    var b: Matrix

    @no_inline
    def __init__(
        out self, c: Matrix, a: Matrix, b: Matrix, name: StaticString = "matmul"
    ) raises:
        """Checks the shapes and the aliasing. An operand with a batch of one is broadcast.
        """
        require_shape("c", c)
        require_shape("a", a)
        require_shape("b", b)
        if not (
            a.columns == b.rows
            and a.rows == c.rows
            and b.columns == c.columns
            and (a.batch == c.batch or a.batch == 1)
            and (b.batch == c.batch or b.batch == 1)
        ):
            raise Error(
                t"{name}: cannot multiply {shape_of(a)} and {shape_of(b)} into"
                t" {shape_of(c)}"
            )
        if may_self_overlap(c.view()):
            raise Error(t"{name}: c's strides make its elements overlap")
        if may_overlap(c.view(), a.view()) or may_overlap(c.view(), b.view()):
            raise Error(t"{name}: c overlaps an operand")
        self.c, self.a, self.b = c.normalized(), a.normalized(), b.normalized()
        self.a.batch = self.b.batch = c.batch

    @no_inline
    def stacked(self, operands: OperandSpec) -> Self:
        """Returns a batch that shares one B as a single tall product, if the strides allow it.
        """
        var result = self
        if (
            self.b.batch_stride == 0
            and not operands.transpose_a
            and self.a.is_stacked()
            and self.c.is_stacked()
            and self.c.batch * self.c.rows <= OUTSIDE
        ):
            result.c, result.a = self.c.stacked(), self.a.stacked()
            result.b.batch = 1
        return result

    @no_inline
    def swapped(self, condition: Bool) -> Self:
        """Returns `c.T = b.T @ a.T` if `condition` holds, and else this product.
        """
        var result = self
        if condition:
            result.c = self.c.transposed()
            result.a, result.b = self.b.transposed(), self.a.transposed()
        return result

    def stored(self, operands: OperandSpec) -> Tuple[Matrix, Matrix]:
        """Returns A and B in their storage order, as the kernels expect them.
        """
        return (
            self.a.transposed(operands.transpose_a),
            self.b.transposed(operands.transpose_b),
        )

    @no_inline
    def problem(self, operands: OperandSpec) -> Problem:
        var a, b = self.stored(operands)
        var vector = self.b.transposed() if self.c.columns == 1 else self.a
        return Problem(
            batch=self.c.batch,
            m=self.c.rows,
            n=self.c.columns,
            k=self.a.columns,
            element_bytes=a.element_bytes,
            result_bytes=self.c.element_bytes,
            transpose_a=operands.transpose_a,
            transpose_b=operands.transpose_b,
            a_alignment=a.alignment(),
            b_alignment=b.alignment(),
            c_alignment=self.c.alignment(),
            has_dense_vector=vector.has_aligned_rows(),
            gated_results=0,
        )
