"""What generic code can know about a tile."""


trait AnyTile(Deinitable, ImplicitlyCopyable):
    """A `Tile` or a `SharedTile`, for a function that passes either to `dot`.
    """

    comptime _DTYPE: DType
    comptime _ROWS: Int
    comptime _COLUMNS: Int
    comptime _IS_SHARED: Bool
    comptime _IS_TRANSPOSED: Bool
    comptime _IS_DYNAMIC: Bool
