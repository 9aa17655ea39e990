"""Tensors with random layouts, and plain index arithmetic to check them by."""

from rune.gpu import DeviceBuffer, DeviceContext, Shape, Tensor, size_of
from rune.gpu import device_to_host, host_to_device
from rune.gpu._view import View

from .data import Random, sentinel


def random_shape(mut random: Random, rank: Int, most: Int) raises -> Shape:
    """Returns a shape of at most about `most` elements. Extents are often 1 or whole vectors.
    """
    var shape, rest = Shape(), most
    for axis in range(rank):
        var limit = rest if axis == rank - 1 else Int(
            Float64(rest) ** (Float64(random.below(100)) / 100)
        )
        var extent = 1 + random.below(max(limit, 1))
        extent = (extent + 7) // 8 * 8 if random.below(
            2
        ) and extent > 4 else extent
        shape._insert(random.below(axis + 1), extent)
        rest = max(1, rest // extent)
    return shape


def random_view(mut random: Random, shape: Shape) -> Tuple[View, Int]:
    """Returns a view of one-byte elements, and the length of the memory at address 0 that holds it.

    It may be transposed, padded, stepped, reversed and misaligned, or none of those.
    """
    var view = View(0, 1, shape)
    var order = [axis for axis in range(shape.rank)]
    for _ in range(random.below(2) * random.below(3) if shape.rank else 0):
        order.swap_elements(random.below(shape.rank), random.below(shape.rank))
    var stride, is_plain = 1, random.below(3) == 0
    for axis in reversed(order):
        var choice = 0 if is_plain else random.below(12)
        stride *= 2 if choice == 1 else 1
        view.stride(axis) = -stride if choice == 2 else stride
        view.address += stride * max(shape[axis] - 1, 0) if choice == 2 else 0
        stride *= shape[axis] + (1 if choice == 3 else 8 if choice >= 9 else 0)
    var offset = random.below(2) * random.offset()
    view.address += offset
    return view, offset + stride


def offsets_of(view: View) -> List[Int]:
    """Returns each element's address, in row-major order."""
    var offsets = List[Int](capacity=view.shape.size())
    for index in range(view.shape.size()):
        var offset, rest = 0, index
        for axis in reversed(range(view.shape.rank)):
            offset += rest % view.extent(axis) * view.stride(axis)
            rest //= view.extent(axis)
        offsets.append(view.address + offset * view.element_bytes)
    return offsets^


def broadcast_index(var index: Int, shape: Shape, own: Shape) -> Int:
    """Converts a row-major index into `shape` to one into `own`, which broadcasts to it.
    """
    var result, stride = 0, 1
    for axis in range(-1, -own.rank - 1, -1):
        result += index % shape[axis] % own[axis] * stride
        index //= shape[axis]
        stride *= own[axis]
    return result


struct Strided[dtype: DType]:
    """A tensor with a random layout, with sentinels between its elements."""

    var values: List[Scalar[Self.dtype]]
    """Its first contents, in row-major order."""
    var _whole: DeviceBuffer[Self.dtype]
    var _view: View

    def __init__(
        out self, ctx: DeviceContext, mut random: Random, shape: Shape
    ) raises:
        self = Self(ctx, random, shape, random.values[Self.dtype](shape.size()))

    def __init__(
        out self,
        ctx: DeviceContext,
        mut random: Random,
        shape: Shape,
        var values: List[Scalar[Self.dtype]],
    ) raises:
        var view, length = random_view(random, shape)
        var whole = List(length=length, fill=sentinel[Self.dtype]())
        for i, offset in enumerate(offsets_of(view)):
            whole[offset] = values[i]
        self._whole, self._view = host_to_device(ctx, whole), view
        self.values = values^

    def tensor(self) -> Tensor[Self.dtype, MutAnyOrigin]:
        var view = self._view
        view.element_bytes = size_of[Self.dtype]()
        view.address = (
            Int(self._whole.unsafe_ptr()) + view.address * view.element_bytes
        )
        return {_view = view}

    def read(self, ctx: DeviceContext) raises -> List[Scalar[Self.dtype]]:
        """Returns the contents, and raises if anything wrote between them."""
        var whole = device_to_host(ctx, self._whole)
        var values = List[Scalar[Self.dtype]]()
        for offset in offsets_of(self._view):
            values.append(whole[offset])
            whole[offset] = sentinel[Self.dtype]()
        for i in range(len(whole)):
            if whole[i] != sentinel[Self.dtype]():
                raise Error(
                    t"stray write at {i}, beside the shape {self._view.shape}"
                )
        return values^


def small_integers[
    dtype: DType
](ctx: DeviceContext, mut random: Random, shape: Shape) raises -> Strided[
    dtype
]:
    """Returns values from -3 to 3, whose sums and products are exact in any order.
    """
    var values = [
        Scalar[dtype](random.below(7) - 3) for _ in range(shape.size())
    ]
    return Strided[dtype](ctx, random, shape, values^)
