"""The positions along one axis at which a pipeline loads its tiles."""

from std.collections import OptionalReg

from rune.gpu._failure import fail

from ._tensor_map import RANK, Coordinates


trait Steps(Boolable, Deinitable, ImplicitlyCopyable):
    """A sequence of indices for `Pipeline.load`, such as a list of pages.

    It is true while some remain. The pipeline runs copies of it in several warps, so it must give
    the same values in all, and write no memory.
    """

    def next(mut self) -> Int:
        """Removes the first index, and returns it."""
        ...


comptime StridedRange = type_of(range(0, 0, 1))


@fieldwise_init
struct Range(Steps, TrivialRegisterPassable):
    """A `range` in 32 bits."""

    var _next: Int32
    var _end: Int32
    var _step: Int32

    @always_inline
    def __init__(out self, steps: StridedRange):
        self = {Int32(steps.start), Int32(steps.end), Int32(steps.step)}

    @always_inline
    def __bool__(self) -> Bool:
        if self._step > 0:
            return self._next < self._end
        return self._step < 0 and self._next > self._end

    @always_inline
    def next(mut self) -> Int:
        self._next += self._step
        return Int(self._next - self._step)


struct OuterLoop(TrivialRegisterPassable):
    """Marks an index of `Pipeline.load` as an outer loop, around the other steps.
    """

    var _range: Range

    @always_inline
    def __init__(out self, steps: StridedRange):
        """Takes a `range(start, end, step)`."""
        self._range = Range(steps)


struct Walk[S: Steps](Boolable, ImplicitlyCopyable):
    """The tiles that a producer has yet to load: `S` along one axis, inside a loop along another.

    The axes and flags are constants to the compiler, so an unused outer loop costs nothing.
    """

    var has_steps: Bool
    var corner: Coordinates
    var _axis: Int
    var _steps: Array[Self.S, 2]
    """Those that remain, and all of them."""
    var _is_nested: Bool
    var _outer_axis: Int
    var _outer: Range

    @always_inline
    def __init__(out self):
        self.has_steps, self.corner, self._axis = False, 0, 0
        self._steps = {uninitialized = True}
        self._is_nested, self._outer_axis, self._outer = False, 0, {0, 0, 0}

    @always_inline
    def __init__(out self, *, copy: Self):
        """Only the host copies one, and it has no steps there."""
        self = {}

    @always_inline
    def start[*Ts: AnyType](mut self, repeat: OptionalReg[Int], *index: *Ts):
        """Takes the arguments of `Pipeline.load`."""
        comptime outer = _count[OuterLoop, *Ts]()
        comptime inner = len(Ts) - _count[Int, *Ts]() - outer
        comptime assert inner <= 1 and outer <= 1, (
            "a Pipeline steps along one axis. For a second, mark the slower one"
            " as an OuterLoop"
        )
        if repeat:
            if outer:
                fail[
                    "a Pipeline takes an OuterLoop or a repeat, and not both"
                ]()
            self._set_outer(-1, Range(0, Int32(repeat.value()), 1))
        comptime for i in range(len(Ts)):
            comptime axis = i + RANK - len(Ts)
            comptime if Ts[i] == Int:
                self.corner[axis] = Int32(rebind[Int](index[i]))
            elif Ts[i] == OuterLoop:
                self._set_outer(axis, rebind[OuterLoop](index[i])._range)
            else:
                self._set_inner(axis, index[i])
        comptime if not inner:
            self._set_inner(-1, Range(0, 1, 1))

    @always_inline
    def _set_inner[T: AnyType](mut self, axis: Int, steps: T):
        comptime if T == StridedRange:
            self._set_inner(axis, Range(rebind[StridedRange](steps)))
        elif T == Self.S:
            self.has_steps, self._axis = True, axis
            self._steps[0] = self._steps[1] = rebind[Self.S](steps)
        else:
            comptime assert False, (
                "a Pipeline's indices are Ints and its steps, which are a"
                " range(start, end, step) unless its parameter S names their"
                " type"
            )

    @always_inline
    def _set_outer(mut self, axis: Int, steps: Range):
        """An axis of -1 only repeats the inner steps."""
        self._is_nested, self._outer_axis, self._outer = True, axis, steps

    @always_inline
    def moves_along(self, axis: Int) -> Bool:
        return axis == self._axis or (
            self._is_nested and axis == self._outer_axis
        )

    @always_inline
    def __bool__(self) -> Bool:
        var has_outer = not self._is_nested or Bool(self._outer)
        return self.has_steps and has_outer and Bool(self._steps[0])

    @always_inline
    def next(mut self) -> Tuple[Coordinates, Int32]:
        """Returns a tile's corner, and its inner step."""
        var at, step = self.corner, Int32(self._steps[0].next())
        comptime for axis in range(RANK):
            if self._is_nested and axis == self._outer_axis:
                at[axis] = self._outer._next
            at[axis] = step if axis == self._axis else at[axis]
        if self._is_nested and not self._steps[0]:
            _ = self._outer.next()
            self._steps[0] = self._steps[1]
        return at, step


def _count[T: AnyType, *Ts: AnyType]() -> Int:
    var count = 0
    comptime for i in range(len(Ts)):
        count += Int(Ts[i] == T)
    return count
