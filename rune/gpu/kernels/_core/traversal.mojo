"""Visiting every element of a call's arrays, a vector at a time and in no particular order."""

from rune.gpu import StaticTuple, size_of

from .arrays import Arrays, Loaded, VectorSplit
from .axes import are_contiguous, leader_of, simplify
from .numbers import Number
from .operands import Operands
from .signature import Signature
from .strided import Place, StridedVectors

# The kernel variants. Contiguous arrays are `ALIGNED` if they all share one alignment.
comptime ALIGNED = 0
comptime SHIFTED = 1
comptime STRIDED = 2
comptime SUFFIXES = ["", "_shifted", "_strided"]

# Each strided vector has its own offsets, so more would take too many registers.
comptime _MAX_STRIDED_STEPS = 2


def has_variant(signature: Signature, variant: Int) -> Bool:
    if variant == SHIFTED:
        return signature.may_be_misaligned(0)
    return variant == ALIGNED or signature.has_shapes()


def steps_of(signature: Signature, variant: Int, bytes: Int) -> Int:
    """Returns how many vectors of each input a thread loads at once, to have `bytes` in flight.
    """
    var steps = signature.steps(signature.width(), bytes)
    return min(steps, _MAX_STRIDED_STEPS) if variant == STRIDED else steps


def _needs_no_head(signature: Signature) -> Bool:
    """If vectors start at multiples of the width, their lanes can share a block of random bits.
    """
    return (
        signature.outputs > 0
        and signature.has_indices()
        and (has_variant(signature, SHIFTED) or has_variant(signature, STRIDED))
    )


@always_inline
def choose_variant[signature: Signature](mut operands: Operands) raises -> Int:
    """The arrays must have one shape. Their axes may be rearranged."""
    comptime if signature.has_shapes():
        if not are_contiguous(operands):
            simplify(operands, leader_of(operands))
            if not are_contiguous(operands):
                return STRIDED
    var arrays = Arrays[signature, signature.width()](operands)
    comptime other = SHIFTED if has_variant(signature, SHIFTED) else STRIDED
    comptime if _needs_no_head(signature):
        return ALIGNED if arrays.are_aligned(0) else other
    elif other == SHIFTED:
        return ALIGNED if arrays.are_aligned(-arrays.skew()) else SHIFTED
    else:
        return ALIGNED


@fieldwise_init
struct Vector[signature: Signature](TrivialRegisterPassable):
    var loaded: Loaded[Self.signature]
    var place: Place[Self.signature.count]


struct Traversal[signature: Signature, variant: Int](Copyable):
    """Contiguous arrays have a head and a tail outside their vectors, which `split` describes.
    """

    comptime width = Self.signature.width()
    comptime _is_strided = Self.variant == STRIDED
    comptime _Strided = StridedVectors[Self.signature.count, Self.width]

    var arrays: Arrays[Self.signature, Self.width]
    var split: VectorSplit[Self.width]
    var _strided: Array[Self._Strided, Int(Self._is_strided)]

    @always_inline
    def __init__(out self, mut operands: Operands) raises:
        """`operands` comes from `choose_variant`, and is used up."""
        self.arrays = {operands}
        self._strided = {uninitialized = True}
        comptime if Self._is_strided:
            simplify(operands)
            self._strided.unsafe_ptr().unsafe_write(
                {operands, leader_of(operands)}
            )
            self.split = {0, self._strided.unsafe_ptr()[].vectors, 0}
        else:
            self.split = {
                operands.length(0),
                skew = self.arrays.skew(),
                has_margins = Self.variant == SHIFTED,
            }

    @always_inline
    def __init__(
        out self,
        arrays: Arrays[Self.signature, Self.width],
        split: VectorSplit[Self.width],
    ):
        comptime assert not Self._is_strided
        self.arrays = arrays
        self.split = split
        self._strided = {uninitialized = True}

    @always_inline
    def locate[
        steps: Int, stride: Int
    ](self, first: Int) -> Array[Place[Self.signature.count], steps]:
        """Finds `steps` vectors, `stride` apart. Those past the end have no lanes.
        """
        var places = Array[Place[Self.signature.count], steps](
            uninitialized=True
        )
        comptime for step in range(steps):
            var vector = first + step * stride
            comptime if Self._is_strided:
                places[step] = self._strided.unsafe_ptr()[].locate(vector)
            else:
                var lanes = Self.width if vector < self.split.vectors else 0
                places[step] = {{fill = self._index_of(vector)}, Int32(lanes)}
        return places^

    @always_inline
    def load(
        self, places: Array[Place[Self.signature.count], _]
    ) -> Array[Vector[Self.signature], places.length]:
        var vectors = Array[Vector[Self.signature], places.length](
            uninitialized=True
        )
        comptime for step in range(places.length):
            var place = places[step]
            vectors[step] = {{fill = 0}, place}
            ref loaded = vectors[step].loaded
            comptime if Self._is_strided:
                loaded = self._strided.unsafe_ptr()[].load(self.arrays, place)
            else:
                var index = place.offsets[0]
                if place.lanes:
                    comptime aligned = Self.variant == ALIGNED
                    loaded = self.arrays.load_inputs[aligned](index)
                # Set on every path, an index keeps its known low bits.
                comptime for i in range(Self.signature.count):
                    comptime if Self.signature.kinds[i].bytes == 0:
                        loaded[i] = self.arrays.load[i](index)
        return vectors^

    @always_inline
    def _index_of(self, vector: Int) -> Int:
        comptime if Self.variant == ALIGNED and _needs_no_head(Self.signature):
            return vector * Self.width
        return self.split.vector_index(vector)

    @always_inline
    @staticmethod
    def has_lane(vector: Vector[Self.signature], lane: Int) -> Bool:
        """Call it only for a vector that has any lanes."""
        return not Self._is_strided or Int32(lane) < vector.place.lanes

    @always_inline
    def map[
        Args: TypeList[Trait=Number, ...],
        Result: Movable & Deinitable,
        //,
        F: def(* args: * Args) -> Result,
    ](
        self,
        function: F,
        vector: Vector[Self.signature],
        out results: Array[Result, Self.width],
    ):
        """Calls the function on each lane in bounds, and stores its results in the outputs.
        """
        results = {uninitialized = True}
        comptime if Self._is_strided:
            comptime Bytes = StaticTuple[UInt8, size_of[type_of(results)]()]
            Pointer(to=results).unsafe_bitcast[Bytes]()[] = {fill = 0}
        comptime for lane in range(Self.width):
            if self.has_lane(vector, lane):
                results[lane] = self.arrays.apply(function, vector.loaded, lane)
        comptime for i in range(Self.signature.outputs):
            var words = self.arrays.pack_output[i](results)
            var index = vector.place.offsets[i]
            comptime if Self._is_strided:
                self._strided.unsafe_ptr()[].store[i](
                    self.arrays, vector.place, words
                )
            else:
                if (
                    Self.variant == ALIGNED
                    or i == 0
                    or self.arrays.is_aligned[i](index)
                ):
                    self.arrays.store[i](index, words)
                else:
                    self.arrays.store_masked[i](index, words, UInt32.MAX)

    @always_inline
    def map_ragged[
        Args: TypeList[Trait=Number, ...],
        Result: Movable & Deinitable,
        //,
        F: def(* args: * Args) -> Result,
    ](self, function: F, i: Int) -> Result:
        """Does as `map` for the `i`th element of the head and the tail."""
        var index = self.split.ragged_index(i)
        var single = self.arrays.as_scalars().load_inputs(index)
        var result = self.arrays.apply(function, single, 0)
        self.arrays.store_result(index, result)
        return result^
