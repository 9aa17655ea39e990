"""Gives generic code the dtype and the width of a SIMD type, which Mojo cannot pattern-match."""


trait Numeric:
    @staticmethod
    def _rune_dtype() -> DType:
        ...

    @staticmethod
    def _rune_width() -> Int:
        ...


__extension SIMD(Numeric):
    @staticmethod
    def _rune_dtype() -> DType:
        return Self.dtype

    @staticmethod
    def _rune_width() -> Int:
        return Self.length
