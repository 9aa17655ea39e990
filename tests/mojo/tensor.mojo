# rune: no-gpu
"""What is worked out on the host for tensors: views, overlaps, broadcasting and vectors."""

from std.testing import assert_equal, assert_false, assert_raises, assert_true

from rune.gpu import (
    DeviceContext,
    In,
    Out,
    Shape,
    Tensor,
    TileTensor,
    row_major,
)
from rune.gpu._overlap import first_overlap, may_overlap, may_self_overlap
from rune.gpu._view import View
from rune.gpu.kernels import Indices
from rune.gpu.kernels._core.axes import leader_of, simplify
from rune.gpu.kernels._core.index_map import IndexMap
from rune.gpu.kernels._core.operands import Operands
from rune.gpu.kernels._core.strided import StridedVectors
from tests.support import Random, offsets_of, random_shape, random_view

comptime Bytes = Out[.uint8]


def dense(*extents: Int, at: Int = 0) raises -> Bytes:
    return {_view = View(at, 1, Shape(*extents))}


def offsets(tensor: Tensor) -> List[Int]:
    return offsets_of(tensor._rune_view())


def check_views() raises:
    var x = dense(2, 3)
    assert_equal(offsets(x.transpose()), [0, 3, 1, 4, 2, 5])
    assert_equal(offsets(x[:, ::-2]), [2, 0, 5, 3])
    assert_equal(offsets(x[1:]), [3, 4, 5])
    assert_equal(offsets(x.slice(-1, -2)), [1, 2, 4, 5])
    assert_equal(offsets(x.select(1, -1)), [2, 5])
    assert_equal(
        offsets(x.select(0, 1).broadcast_to(Shape(2, 3))), [3, 4, 5, 3, 4, 5]
    )
    assert_equal(
        String(x[5:].shape, x.unsqueeze(-1).shape, x.reshape(-1).shape),
        "(0, 3)(2, 3, 1)(6,)",
    )
    assert_equal(
        String(x.shape[-1], x.shape[2], x.stride(0), x.stride(-3), x.size()),
        "31306",
    )
    assert_true(
        x.is_contiguous()
        and x[:1].is_contiguous()
        and x[2:, ::2].is_contiguous()
    )
    assert_false(x.transpose().is_contiguous() or x[:, 1:].is_contiguous())
    with assert_raises(contains="cannot reshape (2, 3) to (4, -1)"):
        _ = x.reshape(4, -1)
    with assert_raises(contains="cannot reshape (2, 3) to (-2, -3)"):
        _ = x.reshape(-2, -3)
    with assert_raises(
        contains="cannot reshape (0,) to (4294967296, 4294967296)"
    ):
        _ = dense(0).reshape(2**32, 2**32)
    with assert_raises(contains="(3, 2) to (6,) without a copy"):
        _ = x.transpose().reshape(6)
    with assert_raises(contains="the shape (2, 3) has no axis 2"):
        _ = x[:, :, :]
    with assert_raises(contains="axis 0 of the shape (2, 3) has no index 2"):
        _ = x.select(0, 2)
    with assert_raises(contains="a step of 0"):
        _ = x[::0]
    with assert_raises(contains="the shape (2, 3) does not broadcast to (3,)"):
        _ = x.broadcast_to(Shape(3))
    with assert_raises(contains="at most 8 axes"):
        _ = dense(1, 1, 1, 1, 1, 1, 1, 1).unsqueeze(0)


def check_reshapes(mut random: Random) raises:
    """A reshape that succeeds keeps the order, and splitting or adding an axis always succeeds.
    """
    var merged = 0
    for _ in range(2000):
        var shape = random_shape(random, 1 + random.below(4), 200)
        var view, axis = random_view(random, shape)[0], random.below(shape.rank)
        var split, factor = shape, 2 if shape[axis] % 2 == 0 else 1
        split._at(axis) //= factor
        split._insert(axis + random.below(2), factor)
        assert_equal(offsets_of(view.reshaped(split)), offsets_of(view))
        var flat = view
        if flat.reshape(Shape(shape.size())):
            assert_equal(offsets_of(flat), offsets_of(view))
            merged += 1
    assert_true(500 < merged < 1900)


def check_overlaps(mut random: Random) raises:
    var apart = 0
    for _ in range(3000):
        var a = random_view(
            random, random_shape(random, 1 + random.below(3), 12)
        )[0]
        var b = random_view(
            random, random_shape(random, 1 + random.below(3), 12)
        )[0]
        assert_false(may_self_overlap(a))
        if not may_overlap(a, b):
            apart += 1
            for offset in offsets_of(a):
                assert_false(offset in offsets_of(b))
    assert_true(apart > 100)
    var x = dense(4, 5, 6).transpose(0, 1)
    assert_false(
        may_overlap(x.slice(2, 0, 3)._rune_view(), x.slice(2, 3)._rune_view())
    )
    assert_false(
        may_overlap(x[:, :, ::2]._rune_view(), x[:, :, 1::2]._rune_view())
    )
    assert_true(
        may_self_overlap(dense(3).broadcast_to(Shape(2, 3))._rune_view())
    )

    var views = [dense(4, at=4 * i)._rune_view() for i in [0, 1, 2, 0, 1, 1]]
    var all = (
        Span(views)
        .unsafe_ptr()
        .as_imm()
        .unsafe_origin_cast[ImmUntrackedOrigin]()
    )
    var first = Span(unsafe_ptr=all, length=3)
    assert_false(Bool(first_overlap([first, first], 1)))
    var pair = first_overlap(
        [first, Span(unsafe_ptr=all.unsafe_offset(3), length=3)], 1
    ).value()
    assert_equal(String(pair[0], pair[1]), "15")
    _ = views^


def matched[*Ts: AnyType](*arrays: *Ts) raises -> String:
    var operands = Operands("block", 1, *arrays)
    operands.match[has_shapes=True]()
    return String(operands[operands.count - 1].shape)


def check_broadcasting() raises:
    assert_equal(matched(dense(2, 3), dense(2, 1), dense(3), dense()), "(2, 3)")
    assert_equal(matched(dense(2, 3), Indices(6)), "(2, 3)")
    assert_equal(matched(dense(3, 3), dense(3, 1), Indices(3)), "(3, 3)")
    assert_equal(matched(dense(0, 3), dense(3)), "(0, 3)")
    with assert_raises(
        contains=(
            "input 2 has shape (4,), which does not broadcast with output 1's"
            " (2, 3)"
        )
    ):
        _ = matched(dense(2, 3), dense(2, 1), dense(4))
    with assert_raises(
        contains="output 1 has shape (3,), and must have (2, 3)"
    ):
        _ = matched(dense(3), dense(2, 3))
    with assert_raises(
        contains=(
            "input 1 has shape (5,), which does not broadcast with output 1's"
            " (2, 3)"
        )
    ):
        _ = matched(dense(2, 3), Indices(5))


def check_vectors[width: Int](mut random: Random) raises:
    """The vectors cover each pair of elements once, and those called whole are aligned.
    """
    for _ in range(400):
        var shape = random_shape(random, random.below(6), 6000)
        var a, length = random_view(random, shape)
        var b = random_view(random, shape)[0]
        var partners = List(length=length, fill=-1)
        var in_b = offsets_of(b)
        for i, offset in enumerate(offsets_of(a)):
            partners[offset] = in_b[i]
        var operands = Operands("block", 1, Bytes(_view=a), Bytes(_view=b))
        simplify(operands, leader_of(operands))
        var vectors = StridedVectors[2, width](operands, leader=0)
        var seen = 0
        for vector in range(vectors.vectors + 3):
            var place = vectors.locate(vector)
            if vectors._is_whole[1, 1](place):
                assert_equal((b.address + place.offsets[1]) % width, 0)
                assert_equal(
                    vectors.offsets_of(place, 1)[1], place.offsets[1] + 1
                )
            for lane in range(place.lanes):
                var found = vectors.offsets_of(place, Int(lane))
                assert_equal(
                    partners[a.address + found[0]], b.address + found[1]
                )
                partners[a.address + found[0]] = -1
                seen += 1
        assert_equal(seen, shape.size())


def check_huge_indices(mut random: Random) raises:
    for _ in range(5000):
        var inner = 1 + random.below(1 << random.below(41))
        var outer = 1 + random.below(Int.MAX // inner)
        var view = View(0, 1, Shape(outer, inner))
        view.stride(0) = 0
        var map = IndexMap[1](Operands("block", 1, Bytes(_view=view)))
        for index in [
            outer * inner - 1,
            (outer - 1) * inner,
            random.below(outer * inner),
        ]:
            assert_equal(map.offsets(index)[0], index % inner)


struct Owner:
    var is_alive: Pointer[Bool, MutUntrackedOrigin]

    def __init__(out self, mut is_alive: Bool):
        is_alive = True
        self.is_alive = {unsafe_from_address = Int(Pointer(to=is_alive))}

    def __deinit__(deinit self):
        self.is_alive[] = False

    def tensor(self) raises -> Bytes:
        return dense(6)


@no_inline
def require_alive(tensor: In[.uint8], flag: Pointer[Bool, _]) raises:
    assert_true(flag[] and tensor.size() == 6)


def check_lifetimes() raises:
    """What a tensor views lives as long as the tensor, even if it is a temporary.
    """
    var is_alive = False
    var x = Owner(is_alive).tensor().reshape(2, 3)
    require_alive(x, Pointer(to=is_alive))
    var again = False
    require_alive(Owner(again).tensor().reshape(2, 3), Pointer(to=again))


def check_conversions() raises:
    def shapes[dtype: DType](y: Out[dtype], x: In[dtype]) -> String:
        return String(y.shape, x.shape, x.stride(0))

    var buffer = DeviceContext(api="cpu").enqueue_create_buffer[.float32](6)
    var span = Span(
        unsafe_ptr=buffer.unsafe_ptr().as_unsafe_any_origin(), length=3
    )
    assert_equal(shapes(buffer, span), "(6,)(3,)1")
    assert_equal(
        shapes(span, TileTensor(buffer, row_major(2, 3)).transpose()),
        "(3,)(3, 2)1",
    )
    assert_equal(
        shapes(TileTensor(buffer, row_major[2, 3]()), Tensor(span)),
        "(2, 3)(3,)1",
    )


def main() raises:
    var random = Random(31)
    check_views()
    check_reshapes(random)
    check_overlaps(random)
    check_broadcasting()
    check_vectors[1](random)
    check_vectors[8](random)
    check_huge_indices(random)
    check_lifetimes()
    check_conversions()
    print("PASS rune-gpu-tensor")
