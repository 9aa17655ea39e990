"""Minimum and maximum reductions, and their indices."""

from std.math import isnan

from rune.gpu import Queue
from rune.gpu._convert import convert
from rune.gpu._vendor import require_nvidia

from .._core.markers import Coordinates, Indices
from .._core.operands import Operands
from .._core.operators import (
    CompareType,
    extremum,
    extremum_identity,
    pass_through,
)
from .._core.ordered_bits import Bits, to_ordered_bits
from .._core.signature import kind_of, signature_of, view_of
from .._core.traversal import ALIGNED, STRIDED, choose_variant
from .._core.words import vector_width
from .axis import enqueue_along_axis
from .kernel import enqueue_reduce, launch_reduce, split_totals


def reduce_min[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src) raises:
    """Enqueues a reduction to the smallest element. The result is NaN if any element is.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        dst: An array of one element, for the result.
        src: The values. If it is empty, the result is the largest value of their dtype.

    Raises:
        If `dst` is not one element long, or a launch fails.
    """
    require_nvidia["reduce_min"]()
    _reduce_extremum["reduce_min", is_max=False](queue, dst, src)


def reduce_min[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src, *, axis: Int) raises:
    """Enqueues a search for the smallest elements along an `axis`, as `reduce` does.
    """
    require_nvidia["reduce_min"]()
    _extremum_along["reduce_min", is_max=False](queue, dst, src, axis)


def reduce_max[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src) raises:
    """Enqueues a reduction to the largest element. The result is NaN if any element is.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        dst: An array of one element, for the result.
        src: The values. If it is empty, the result is the smallest value of their dtype.

    Raises:
        If `dst` is not one element long, or a launch fails.
    """
    require_nvidia["reduce_max"]()
    _reduce_extremum["reduce_max", is_max=True](queue, dst, src)


def reduce_max[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src, *, axis: Int) raises:
    """Enqueues a search for the largest elements along an `axis`, as `reduce` does.
    """
    require_nvidia["reduce_max"]()
    _extremum_along["reduce_max", is_max=True](queue, dst, src, axis)


def argmin[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src) raises:
    """Enqueues a search for the index of the first NaN, or else of the first minimum.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        dst: An array of one integer, for the index.
        src: The values. If it is empty, the index is -1.

    Raises:
        If `dst` is not one element long or cannot hold every index, or a launch fails.
    """
    require_nvidia["argmin"]()
    _arg_extremum["argmin", is_max=False](queue, dst, src)


def argmin[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src, *, axis: Int) raises:
    """Enqueues a search for the indices of the minima along an `axis`, as `reduce` does.
    """
    require_nvidia["argmin"]()
    _arg_extremum_along["argmin", is_max=False](queue, dst, src, axis)


def argmax[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src) raises:
    """Enqueues a search for the index of the first NaN, or else of the first maximum.

    Parameters:
        Dst: The type of `dst`.
        Src: The type of `src`.

    Args:
        queue: The queue or context to enqueue on.
        dst: An array of one integer, for the index.
        src: The values. If it is empty, the index is -1.

    Raises:
        If `dst` is not one element long or cannot hold every index, or a launch fails.
    """
    require_nvidia["argmax"]()
    _arg_extremum["argmax", is_max=True](queue, dst, src)


def argmax[
    Dst: AnyType, Src: AnyType, //
](queue: Queue, dst: Dst, src: Src, *, axis: Int) raises:
    """Enqueues a search for the indices of the maxima along an `axis`, as `reduce` does.
    """
    require_nvidia["argmax"]()
    _arg_extremum_along["argmax", is_max=True](queue, dst, src, axis)


@always_inline
def _reduce_extremum[
    Dst: AnyType, Src: AnyType, //, name: StaticString, *, is_max: Bool
](queue: Queue, dst: Dst, src: Src) raises:
    comptime dtype = kind_of[Src]().dtype
    comptime T = Scalar[CompareType[dtype]]
    comptime identity = extremum_identity[dtype, is_max]()
    enqueue_reduce[signature_of[name, 1, 1, Dst, Src](), name](
        queue,
        pass_through[T],
        extremum[is_max, T.dtype],
        identity,
        Operands(name, 1, dst, src),
    )


@always_inline
def _extremum_along[
    Dst: AnyType, Src: AnyType, //, name: StaticString, *, is_max: Bool
](queue: Queue, dst: Dst, src: Src, axis: Int) raises:
    comptime dtype = kind_of[Src]().dtype
    comptime T = Scalar[CompareType[dtype]]
    comptime identity = extremum_identity[dtype, is_max]()
    enqueue_along_axis[signature_of[name, 1, 1, Dst, Src](), name](
        queue,
        pass_through[T],
        extremum[is_max, T.dtype],
        identity,
        Operands(name, 1, dst, src),
        axis,
    )


# An index, and a key that is largest for the element to be found.
comptime _Candidate[dtype: DType] = Tuple[Int, Bits[dtype]]


@always_inline
def _arg_extremum[
    Dst: AnyType, Src: AnyType, //, name: StaticString, *, is_max: Bool
](queue: Queue, dst: Dst, src: Src) raises:
    comptime dtype = kind_of[Src]().dtype
    comptime compared = CompareType[dtype]
    comptime signature = signature_of[name, 1, 2, Dst, Src, Indices]()
    comptime inputs = signature.without_outputs(0)
    var length = view_of(src).shape.size()
    var operands = Operands(name, 1, dst, src, Indices(length))
    operands.require_representable[kind_of[Dst]().dtype](length - 1)
    var totals = split_totals[signature, 0](operands)
    var none = _Candidate[compared](-1, 0)
    comptime if inputs.has_shapes():
        if choose_variant[inputs](operands) == STRIDED:
            return launch_reduce[inputs, STRIDED, name](
                queue,
                _score[compared, is_max],
                _first_best[compared],
                none,
                totals,
                operands,
            )
    launch_reduce[inputs, ALIGNED, name, pads_with_copies=True](
        queue,
        _score_vector[dtype, is_max],
        _first_best[compared],
        none,
        totals,
        operands,
    )


@always_inline
def _arg_extremum_along[
    Dst: AnyType, Src: AnyType, //, name: StaticString, *, is_max: Bool
](queue: Queue, dst: Dst, src: Src, axis: Int) raises:
    comptime dtype = CompareType[kind_of[Src]().dtype]
    var shape = view_of(src).shape
    var operands = Operands(name, 1, dst, src, Coordinates(shape, axis))
    operands.require_representable[kind_of[Dst]().dtype](shape[axis] - 1)
    enqueue_along_axis[signature_of[name, 1, 2, Dst, Src, Coordinates](), name](
        queue,
        _score[dtype, is_max],
        _first_best[dtype],
        _Candidate[dtype](-1, 0),
        operands^,
        axis,
    )


@always_inline
def _score[
    dtype: DType, is_max: Bool
](value: Scalar[dtype], index: Int) -> _Candidate[dtype]:
    var key = to_ordered_bits(value)
    return index, key if is_max or isnan(value) else ~key


@always_inline
def _score_vector[
    dtype: DType, is_max: Bool
](values: SIMD[dtype, vector_width[dtype]], first: Int) -> _Candidate[
    CompareType[dtype]
]:
    var wide = convert[CompareType[dtype]](values)
    var best = wide[0]
    comptime for lane in range(1, vector_width[dtype]):
        best = extremum[is_max](best, wide[lane])
    var best_lane = Int32(0)
    comptime for lane in reversed(range(vector_width[dtype])):
        if (wide[lane] == best) | isnan(wide[lane]):
            best_lane = Int32(lane)
    return _score[CompareType[dtype], is_max](best, first + Int(best_lane))


@always_inline
def _first_best[
    dtype: DType
](a: _Candidate[dtype], b: _Candidate[dtype]) -> _Candidate[dtype]:
    var is_earlier = UInt(b[0]) < UInt(a[0])
    var wins = (b[1] > a[1]) | ((b[1] == a[1]) & is_earlier)
    return b[0] if wins else a[0], max(a[1], b[1])
