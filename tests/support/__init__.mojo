"""Data and checks shared by the Mojo test programs."""

from .data import (
    GUARD,
    SANITIZED,
    Guarded,
    Random,
    assert_close,
    assert_same,
    flush,
    sentinel,
)
from .views import (
    Strided,
    broadcast_index,
    offsets_of,
    random_shape,
    random_view,
    small_integers,
)
