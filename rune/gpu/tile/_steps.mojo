"""The positions along one axis at which a pipeline loads its tiles."""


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
