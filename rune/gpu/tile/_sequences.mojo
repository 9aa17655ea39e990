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

    def __init__(
        out self, length: Int, offsets: Optional[In[.int32]] = None
    ) raises:
        """Describes the axis, on the host.

        Args:
            length: The axis's extent, below 2^30.
            offsets: Where each sequence starts, and then where the last ends. Unless they rise from
                0 to `length`, the launch fails. Equal ones make an empty sequence.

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
                    (
                        "offsets must be a vector with an element for each"
                        " sequence and one more, not the shape "
                    ),
                    vector.shape,
                )
            self._count = Int32(vector.size() - 1)
            self._offsets, self._stride = Int(
                vector.unsafe_ptr()
            ), vector.stride(0)

    @doc_hidden
    @always_inline
    def __len__(self) -> Int:
        return Int(self._count)

    def tiles(self, size: Int) -> Int:
        """Returns how many numbers `tile` takes, for tiles of `size` elements.
        """
        if self._offsets:
            return Int(self._length) // size + len(self)
        return ceildiv(Int(self._length), size)

    @always_inline
    def tile[
        size: Int, *, from_end: Bool = False
    ](self, number: Int) -> Tuple[Int, Int, Int]:
        """Returns a tile's sequence, start and end, on the GPU. An unused number's tile is empty,
        in a sequence that exists.

        With `from_end`, tiles are cut and numbered from each sequence's end, so its first is the
        short one. Under a causal mask, the queries with the most work then come first.
        """
        var sequence, earlier = Int32(0), Int32(number)
        if self._offsets:
            # A search could miss a bad offset, so each tile also checks one sequence.
            _ = self[min(number, len(self) - 1)]
            var high = self._count
            while high - sequence > 1:
                var middle = (sequence + high) >> 1
                var first = Int32(self.first_tile[size](Int(middle)))
                if first <= Int32(number):
                    sequence, earlier = middle, Int32(number) - first
                else:
                    high = middle
        var start, end = self[Int(sequence)]
        var low, high = Int32(start), Int32(end)
        comptime if from_end:
            high = max(low, high - earlier * Int32(size))
            low = max(low, high - Int32(size))
        else:
            low = min(high, low + earlier * Int32(size))
            high = min(high, low + Int32(size))
        return Int(sequence), Int(low), Int(high)

    @always_inline
    def first_tile[size: Int](self, sequence: Int) -> Int:
        """Returns the number of a sequence's first tile, on the GPU. The others follow it.

        Scratch memory with a place for each number keeps the sequences aligned and apart.
        """
        self._require(sequence)
        var start = self._offset(Int32(sequence)) if self._offsets else 0
        return Int(UInt32(start) // UInt32(size) + UInt32(sequence))

    @always_inline
    def __getitem__(self, sequence: Int) -> Tuple[Int, Int]:
        """Returns where a sequence starts and ends, on the GPU."""
        var start, end, i = Int32(0), self._length, Int32(sequence)
        self._require(sequence)
        if self._offsets:
            start, end = self._offset(i), self._offset(i + 1)
            if not (
                start >= 0
                and start <= end <= self._length
                and (i > 0 or start == 0)
                and (i + 1 < self._count or end == self._length)
            ):
                fail["offsets must rise from 0 to the length of their axis"]()
        return Int(start), Int(end)

    @always_inline
    def _require(self, sequence: Int):
        if UInt(sequence) >= UInt(len(self)):
            fail["an index is out of its Sequences' range"]()

    @always_inline
    def _offset(self, index: Int32) -> Int32:
        return Pointer[Int32, ImmUntrackedOrigin, address_space=.GLOBAL](
            unsafe_from_address=self._offsets
        )[unsafe_offset=Int(index) * self._stride]
