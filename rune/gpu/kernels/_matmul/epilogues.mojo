"""What a kernel does to each accumulator before it rounds and stores it.

Mojo treats anything with a closure among its parameters as capturing, and a queue cannot launch
that. So a user's function becomes a struct that holds its captured values, and hides its type.
"""

from std.os import abort

from rune.gpu import InField, StaticTuple, size_of

from .._core.closures import Captured, capture, captured_words, restore
from .._core.words import Words

comptime EpilogueFunction = def(Int, Int, Float32) -> Float32
comptime GatedResults = SIMD[.float32, 4]


trait Epilogue(Deinitable, ImplicitlyCopyable):
    comptime HAS_FUNCTION: Bool = True
    comptime HAS_SCALES: Bool = False

    def function(self, row: Int, column: Int, value: Float32) -> Float32:
        ...

    @always_inline
    def scales(self, axis: Int) -> InField[.float32]:
        """Returns a factor for each row or each column. They come before the function.
        """
        abort()

    @always_inline
    def apply(self, row: Int, column: Int, var value: Float32) -> Float32:
        comptime if Self.HAS_SCALES:
            value *= self.scales(0).get(row, default=0) * self.scales(1).get(
                column, default=0
            )
        return self.function(row, column, value)


trait GatedEpilogue(Deinitable, ImplicitlyCopyable):
    comptime RESULTS: Int

    def apply(
        self, row: Int, column: Int, gate: Float32, up: Float32
    ) -> GatedResults:
        ...


@fieldwise_init
struct NoEpilogue(Epilogue):
    comptime HAS_FUNCTION = False

    @always_inline
    def function(self, row: Int, column: Int, value: Float32) -> Float32:
        return value


@fieldwise_init
struct _Closure[
    Call: TrivialRegisterPassable,
    call: Call,
    words: Int,
](Epilogue):
    var _captured: StaticTuple[Words, Self.words]

    @always_inline
    def function(self, row: Int, column: Int, value: Float32) -> Float32:
        comptime run = rebind[
            def(
                StaticTuple[Words, Self.words], Int, Int, Float32
            ) thin capturing -> Float32
        ](Self.call)
        return run(self._captured, row, column, value)


@always_inline
def _call[
    F: EpilogueFunction
](
    captured: Captured[F], row: Int, column: Int, value: Float32
) capturing -> Float32:
    return restore[F](captured)(row, column, value)


@always_inline
def epilogue_of[
    F: EpilogueFunction, //
](function: F) -> _Closure[type_of(_call[F]), _call[F], captured_words[F]]:
    return {capture(function)}


@fieldwise_init
struct _GatedClosure[
    Call: TrivialRegisterPassable,
    call: Call,
    words: Int,
    results: Int,
](GatedEpilogue):
    comptime RESULTS = Self.results

    var _captured: StaticTuple[Words, Self.words]

    @always_inline
    def apply(
        self, row: Int, column: Int, gate: Float32, up: Float32
    ) -> GatedResults:
        comptime run = rebind[
            def(
                StaticTuple[Words, Self.words], Int, Int, Float32, Float32
            ) thin capturing -> GatedResults
        ](Self.call)
        return run(self._captured, row, column, gate, up)


@always_inline
def _call_gated[
    R: Deinitable, F: def(Int, Int, Float32, Float32) -> R
](
    captured: Captured[F], row: Int, column: Int, gate: Float32, up: Float32
) capturing -> GatedResults:
    comptime Two = Tuple[Float32, Float32]
    comptime Three = Tuple[Float32, Float32, Float32]
    var got = restore[F](captured)(row, column, gate, up)
    comptime if R == Float32:
        return rebind[Float32](got)
    elif R == Two:
        return {rebind[Two](got)[0], rebind[Two](got)[1], 0, 0}
    elif R == Three:
        ref all = rebind[Three](got)
        return {all[0], all[1], all[2], 0}
    else:
        comptime assert False, (
            "gated_matmul's epilogue returns a Float32, or a Tuple of two or"
            " three"
        )


@always_inline
def gated_epilogue_of[
    R: Deinitable, F: def(Int, Int, Float32, Float32) -> R, //
](function: F) -> _GatedClosure[
    type_of(_call_gated[R, F]),
    _call_gated[R, F],
    captured_words[F],
    size_of[R]() // size_of[Float32](),
]:
    return {capture(function)}
