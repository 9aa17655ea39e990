"""Conservative tests of whether strided arrays share memory. In doubt, they say yes."""

from ._view import View


@fieldwise_init
struct _Footprint(TrivialRegisterPassable):
    """The addresses from an array's lowest byte up to its highest."""

    var start: Int
    var end: Int


@no_inline
def _footprint(view: View) -> _Footprint:
    var bytes = _Footprint(view.address, view.address + view.element_bytes)
    for axis in range(view.shape.rank):
        if view.extent(axis) == 0:
            return {0, 0}
        var span = (view.extent(axis) - 1) * _byte_stride(view, axis)
        bytes.start -= span if view.stride(axis) < 0 else 0
        bytes.end += span if view.stride(axis) > 0 else 0
    return bytes


@always_inline
def _byte_stride(view: View, axis: Int) -> Int:
    return abs(view.stride(axis)) * view.element_bytes


@no_inline
def may_self_overlap(view: View) -> Bool:
    """Each axis must step past everything that the axes of smaller strides span.
    """
    var overlaps = False
    for axis in range(view.shape.rank):
        var stride, span = abs(view.stride(axis)), 1
        for other in range(view.shape.rank):
            if other != axis and abs(view.stride(other)) <= stride:
                span += (view.extent(other) - 1) * abs(view.stride(other))
        if view.extent(axis) == 0:
            return False
        overlaps |= view.extent(axis) > 1 and stride < span
    return overlaps


@no_inline
def may_overlap(a: View, b: View) -> Bool:
    var x, y = _footprint(a), _footprint(b)
    if max(x.start, y.start) >= min(x.end, y.end):
        return False
    var gap = y.start - x.start
    return not _interleave(a, b, gap) and not _interleave(b, a, -gap)


@no_inline
def _interleave(a: View, b: View, gap: Int) -> Bool:
    """Tells whether the two take disjoint parts of each step along some axis of `a`, as column
    blocks of a matrix do. `b` starts `gap` bytes after `a`.
    """
    for axis in range(a.shape.rank):
        var period = _byte_stride(a, axis)
        if period and (
            _span_within(a, period)
            <= gap % period
            <= period - _span_within(b, period)
        ):
            return True
    return False


@no_inline
def _span_within(view: View, period: Int) -> Int:
    """Returns the bytes spanned by the axes whose strides are not multiples of `period`.
    """
    var span = view.element_bytes
    for axis in range(view.shape.rank):
        if _byte_stride(view, axis) % period:
            span += (view.extent(axis) - 1) * _byte_stride(view, axis)
    return span


@no_inline
def first_overlap(
    lists: List[Span[View, ImmUntrackedOrigin]], outputs: Int
) -> Optional[Tuple[Int, Int]]:
    """Finds two arrays at different indices of lists of one length, which may overlap.

    One of them is in the first `outputs` lists. They are numbered through all the lists.
    """
    var count = len(lists[0])
    var sorted = List[Tuple[Int, Int, Int]](capacity=count * len(lists))
    for views in lists:
        for view in views:
            var bytes = _footprint(view)
            sorted.append((bytes.start, bytes.end, len(sorted)))
    sort(sorted)
    for i in range(len(sorted)):
        var j = i + 1
        while j < len(sorted) and sorted[j][0] < sorted[i][1]:
            var a, b = min(sorted[i][2], sorted[j][2]), max(
                sorted[i][2], sorted[j][2]
            )
            if a < outputs * count and a % count != b % count:
                if may_overlap(
                    lists[a // count][a % count], lists[b // count][b % count]
                ):
                    return (a, b)
            j += 1
    return None
