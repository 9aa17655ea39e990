"""A user's function of each row of a matrix."""

from .dispatch import transform_rows
from .row import Row, RowPart
