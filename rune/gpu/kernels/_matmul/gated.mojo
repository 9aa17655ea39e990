"""Gated products, such as SwiGLU's: two weights, and an epilogue of both products."""

from rune.gpu import In, Out, Queue, Shape
from rune.gpu._launching.device import COMPUTE_CAPABILITY
from rune.gpu._overlap import may_overlap
from rune.gpu._vendor import require_nvidia
from rune.gpu._view import View
from rune.gpu.tile import IS_HOPPER

from .batches import Batches
from .epilogues import GatedEpilogue, gated_epilogue_of
from .layouts import has_layout, layouts
from .matrix import Matrix
from .multiply import choose_plan_for, tiled_kernel
from .params import OperandSpec
from .plan import GemmPlan, Problem
from .product import Product
from .tensor_cores import launch_gated, tile_configs


def gated_matmul[
    result: DType,
    dtype: DType,
    R: Deinitable,
    F: def(Int, Int, Float32, Float32) -> R,
    //,
    *,
    a_is_row_major: Optional[Bool] = None,
    b_is_row_major: Optional[Bool] = None,
](
    queue: Queue,
    c: Out[result],
    a: In[dtype],
    gate: In[dtype],
    up: In[dtype],
    ref[ImmutAnyOrigin] epilogue: F,
    *more: Out[result],
) raises:
    """Enqueues `a @ gate` and `a @ up`, and stores `epilogue(row, column, gate, up)` of each pair.

    The epilogue follows `matmul`'s rules. It returns a Float32, or a `Tuple` of two or three.

    Parameters:
        result: The element type of the results: `dtype`, or float32.
        dtype: That of the operands: bfloat16 or float16.
        R: The epilogue's result.
        F: Its type.
        a_is_row_major: As for `matmul`.
        b_is_row_major: The same for `gate` and `up`.

    Args:
        queue: The queue or context to enqueue on.
        c: Takes the epilogue's first result.
        a: The M by K operand. Any leading axes must flatten to one, in each tensor.
        gate: A K by N operand.
        up: Another of the same shape.
        epilogue: The function.
        more: A tensor like `c` for each of its further results.

    Raises:
        If the shapes do not match, a result overlaps any other tensor, or a launch fails.
    """
    require_nvidia["gated_matmul"]()
    comptime assert (
        dtype == .bfloat16 or dtype == .float16
    ), "gated_matmul takes bfloat16 or float16 operands"
    comptime assert (
        result == dtype or result == .float32
    ), "gated_matmul's results have the type of its operands, or float32"
    comptime assert (
        COMPUTE_CAPABILITY >= 8.0
    ), "gated_matmul needs Ampere or later: build for sm_80 or above"
    var function = gated_epilogue_of(epilogue)
    var results: List[View] = [c._rune_view()]
    for tensor in more:
        results.append(tensor._rune_view())
    if len(results) != function.RESULTS:
        raise Error(
            t"gated_matmul: the epilogue has {function.RESULTS} results, and"
            t" there are tensors for {len(results)}"
        )
    var of_a, of_gate = a._rune_view(), gate._rune_view()
    if not _has_work(results, of_a, of_gate, up.shape):
        return
    var it = GatedTensors(results, of_a, of_gate, up._rune_view())
    comptime for operands in layouts(dtype, a_is_row_major, b_is_row_major):
        if has_layout[a_is_row_major, b_is_row_major](it.gated, operands):
            it.stack(operands)
            var problem = it.problem(operands, function.RESULTS)
            var plan = choose_plan_for[tiled_kernel(dtype)](queue, problem)
            return multiply_gated[result, operands](queue, it, plan, function)


@no_inline
def _has_work(
    results: List[View], a: View, gate: View, up: Shape
) raises -> Bool:
    """Checks the shapes, apart from those that `GatedTensors` will."""
    if gate.shape != up:
        raise Error(t"gated_matmul: gate is {gate.shape}, and up is {up}")
    for result in results:
        if result.shape != results[0].shape:
            raise Error(
                t"gated_matmul: one result is {results[0].shape}, and another"
                t" is {result.shape}"
            )
    if results[0].shape.size() > 0:
        return True
    _ = Batches("gated_matmul", results[0], a, gate)
    return False


struct GatedTensors(Movable):
    var gated: Product
    var up: Matrix
    var more: Array[Matrix, 2]

    @no_inline
    def __init__(
        out self, results: List[View], a: View, gate: View, up: View
    ) raises:
        var c = results[0]
        self.gated = Batches("gated_matmul", c, a, gate).only()
        self.up = Batches("gated_matmul", c, a, up).only().b
        self.more = {fill = Matrix(0, c.element_bytes, 0, 0, 0, 0, 0, 0)}
        for i in range(1, len(results)):
            self.more[i - 1] = (
                Batches("gated_matmul", results[i], a, gate).only().c
            )
            var overlaps = may_overlap(results[i], up)
            for earlier in results[:i]:
                overlaps |= may_overlap(earlier, results[i])
            if overlaps:
                raise Error("gated_matmul: a result overlaps another tensor")

    def problem(self, operands: OperandSpec, results: Int) -> Problem:
        var problem = self.gated.problem(operands)
        problem.gated_results = results
        return problem

    @no_inline
    def stack(mut self, operands: OperandSpec):
        """Makes a batch that shares its Bs one tall product, if the strides allow it.
        """
        var stacked = self.gated.stacked(operands)
        var fits = self.more[0].is_stacked() and self.more[1].is_stacked()
        if stacked.c.batch == 1 and self.up.batch_stride == 0 and fits:
            self.gated, self.up.batch = stacked, 1
            self.more = [self.more[0].stacked(), self.more[1].stacked()]


def multiply_gated[
    E: GatedEpilogue, //, result: DType, operands: OperandSpec
](queue: Queue, it: GatedTensors, plan: GemmPlan, epilogue: E) raises:
    comptime configs = tile_configs(IS_HOPPER, is_fp8=False)
    comptime for index in range(len(configs)):
        comptime config = configs[index]
        comptime if config.may_gate():
            if plan.config == index:
                launch_gated[result, operands, config](
                    queue, it.gated, it.up, it.more, plan, epilogue
                )
