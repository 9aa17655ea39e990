"""Sequences that are packed end to end along one axis, and the tiles that cover them."""

from rune.gpu import In, ceildiv
from rune.gpu._failure import fail

from ._tensor_map import MAX_EXTENT


struct Sequences(Sized, TrivialRegisterPassable):
    """An axis as one sequence, or as several whose offsets are on the GPU. `len` counts them.

    The host never reads the offsets, so a CUDA graph can replay with others. It numbers each
    sequence's tiles from `offset // size + sequence`, which leaves at most one number unused
    before the next sequence's.
    """

    var _length: Int32
    var _count: Int32
    var _offsets: Int
    var _stride: Int

    def __init__(out self, length: Int, offsets: Optional[In[.int32]] = None) raises:
        """Describes the axis, on the host.

        Args:
            length: The axis's extent, below 2^30.
            offsets: Where each sequence starts, and then where the last ends. Unless they rise from
                0 to `length`, the launch fails.

        Raises:
            If `offsets` is not a vector of at least two elements, or an extent is too large.
        """
        self._length, self._count = Int32(length), 1
        self._offsets, self._stride = 0, 0
        if not 0 <= length <= MAX_EXTENT:
            raise Error(t"Sequences cannot have a total length of {length}")
        if offsets:
            ref vector = offsets.value()
            if vector.shape.rank != 1 or not 1 < vector.size() <= MAX_EXTENT:
                raise Error(
                    "offsets must be a vector with an element for each sequence"
                    " and one more, not the shape ",
                    vector.shape,
                )
            self._count = Int32(vector.size() - 1)
            self._offsets, self._stride = Int(vector.unsafe_ptr()), vector.stride(0)

    @doc_hidden
    @always_inline
    def __len__(self) -> Int:
        return Int(self._count)

    def tiles(self, size: Int) -> Int:
        """Returns how many numbers `locate` takes, for tiles of `size` elements.
        """
        if self._offsets:
            return Int(self._length) // size + len(self)
        return ceildiv(Int(self._length), size)

    @always_inline
    def locate[size: Int](self, tile: Int) -> Tuple[Int, Int]:
        """Returns a tile's sequence, and its start within that. An unused one starts past the end.
        """
        if not self._offsets:
            return 0, tile * size
        # A search could miss a bad offset, so each tile also checks one sequence.
        _ = self[min(tile, len(self) - 1)]
        var low, high, first = Int32(0), self._count, Int32(0)
        while high - low > 1:
            var middle = (low + high) >> 1
            var start = Int32(UInt32(self._offset(middle)) // UInt32(size)) + middle
            if start <= Int32(tile):
                low, first = middle, start
            else:
                high = middle
        return Int(low), Int((Int32(tile) - first) * Int32(size))

    @always_inline
    def __getitem__(self, sequence: Int) -> Tuple[Int, Int]:
        """Returns where a sequence starts and ends, on the GPU."""
        var start, end, i = Int32(0), self._length, Int32(sequence)
        if UInt(sequence) >= UInt(len(self)):
            fail["an index is out of its Sequences' range"]()
        if self._offsets:
            start, end = self._offset(i), self._offset(i + 1)
            if not (
                start >= 0 and start <= end <= self._length
                and (i > 0 or start == 0)
                and (i + 1 < self._count or end == self._length)
            ):
                fail["offsets must rise from 0 to the length of their axis"]()
        return Int(start), Int(end)

    @always_inline
    def _offset(self, index: Int32) -> Int32:
        return Pointer[Int32, ImmUntrackedOrigin, address_space=.GLOBAL](
            unsafe_from_address=self._offsets
        )[unsafe_offset=Int(index) * self._stride]
