"""The numbers that a tile's operators take."""


struct Number[dtype: DType](TrivialRegisterPassable):
    """A `Scalar[dtype]`, a literal, or an `Int` such as a tensor's extent."""

    var value: Scalar[Self.dtype]

    @implicit
    @always_inline
    def __init__(out self, value: Scalar[Self.dtype]):
        self.value = value

    @implicit
    @always_inline
    def __init__(out self, value: FloatLiteral):
        self.value = Scalar[Self.dtype](value)

    @implicit
    @always_inline
    def __init__(out self, value: Int, *unused: Bool):
        """The variadic makes it the overload of last resort."""
        self.value = Scalar[Self.dtype](value)
