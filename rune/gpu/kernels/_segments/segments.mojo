"""`Segments`, from offsets or by sorting ids."""

from std.bit import bit_width

from rune.gpu import DeviceBuffer, Queue, Shape, ceildiv, global_idx
from rune.gpu._failure import fail
from rune.gpu._launching.pdl import wait_for_prior_grid
from rune.gpu._vendor import require_nvidia

from .._core.kernel_launch import launch_body
from .._core.markers import Indices
from .._core.operators import pass_through
from .._core.signature import kind_of, view_of
from .._core.words import in_global
from .._elementwise.transform import enqueue_transform
from .._sort.dispatch import enqueue_sort
from .._sort.scatter import Pairs

# Sorted keys and positions take 32 bits.
comptime _MAX_IDS = 2**32 - 1
comptime _THREADS = 256


struct Segments(ImplicitlyCopyable):
    """A division of items into groups, for `reduce_segments`. It may be used many times.

    It holds scratch memory of the queue that it was made on.
    """

    var count: Int
    """The number of segments."""
    var _offsets: DeviceBuffer[.int64]
    var _order: Optional[DeviceBuffer[.uint32]]
    """The items, sorted by segment. With none, they are in order already."""
    var _id_shape: Shape

    def __init__[
        Offsets: AnyType
    ](out self, queue: Queue, *, offsets: Offsets) raises:
        """Makes segments of consecutive items, like the rows of a CSR matrix.

        Parameters:
            Offsets: The type of `offsets`.

        Args:
            queue: The queue or context to enqueue on.
            offsets: A vector of integers. Segment `i` is the items from `offsets[i]` up to
                `offsets[i + 1]`. If they fall, or pass the last item, a reduction's launch fails.

        Raises:
            If `offsets` is empty, or a launch fails.
        """
        require_nvidia["Segments"]()
        comptime assert kind_of[
            Offsets
        ]().dtype.is_integral(), "Segments: offsets must be integers"
        var shape = view_of(offsets).shape
        if shape.rank != 1 or shape[0] < 1:
            raise Error(
                t"Segments: offsets must be a vector of one more than the"
                t" segments, and not {shape}"
            )
        self.count, self._order, self._id_shape = shape[0] - 1, None, {}
        self._offsets = queue.scratch[.int64](shape[0])
        enqueue_transform["segment_offsets"](
            queue, pass_through[Int64], self._offsets, offsets
        )

    def __init__[
        Ids: AnyType
    ](out self, queue: Queue, *, ids: Ids, count: Int) raises:
        """Groups items by a stable sort of their ids.

        Parameters:
            Ids: The type of `ids`.

        Args:
            queue: The queue or context to enqueue on.
            ids: The segment of each item, in any order and any shape. One that is negative, or
                not below `count`, fails the launch.
            count: The number of segments.

        Raises:
            If there are 2^32 ids or segments, or a launch fails.
        """
        require_nvidia["Segments"]()
        comptime assert kind_of[
            Ids
        ]().dtype.is_integral(), "Segments: ids must be integers"
        self.count, self._id_shape = count, view_of(ids).shape
        var length = self._id_shape.size()
        if not (0 <= count <= _MAX_IDS and length <= _MAX_IDS):
            raise Error(
                t"Segments: cannot group {length} ids into {count} segments"
            )

        def to_pair(id: Int, position: Int) {var count} -> Tuple[Int, Int]:
            if UInt(id) >= UInt(count):
                fail["an id is out of its segments' range"]()
            return id, position

        var keys, positions = queue.scratch[.uint32](length), queue.scratch[
            .uint32
        ](length)
        var sorted, order = queue.scratch[.uint32](length), queue.scratch[
            .uint32
        ](length)
        enqueue_transform["segment_keys"](
            queue, to_pair, keys, positions, ids, Indices(length)
        )
        var sorted_at = Int(sorted.unsafe_ptr())
        enqueue_sort[.uint32, 4](
            queue,
            Pairs(sorted_at, Int(order.unsafe_ptr())),
            Pairs(Int(keys.unsafe_ptr()), Int(positions.unsafe_ptr())),
            length,
            descending=False,
            digits=ceildiv(bit_width(max(count - 1, 1)), 8),
        )

        self._order, self._offsets = order, queue.scratch[.int64](count + 1)
        launch_body[_find_offsets, "rune_segment_search", _THREADS](
            queue,
            (Int(self._offsets.unsafe_ptr()), sorted_at, count, length),
            grid=ceildiv(count + 1, _THREADS),
        )
        _ = keys^, positions^, sorted^


@always_inline
def _find_offsets(job: Tuple[Int, Int, Int, Int]) capturing:
    """A search waits for each of its loads in turn, so every segment gets its own thread.
    """
    var offsets, sorted_ids, count, high = job
    var segment, low = global_idx.x, 0
    wait_for_prior_grid()
    if segment > count:
        return
    while low < high:
        var middle = (low + high) >> 1
        if Int(in_global[.uint32](sorted_ids)[unsafe_offset=middle]) < segment:
            low = middle + 1
        else:
            high = middle
    in_global[.int64](offsets)[unsafe_offset=segment] = Int64(low)
