"""An embedding: a gather of rows, and a gradient that has the same bits on every run."""

from rune.gpu import In, Out, Queue
from rune.gpu.kernels import (
    Row,
    RowPart,
    Segments,
    sum_segments,
    transform_rows,
)


def embedding[
    dtype: DType, id_type: DType = .int64
](queue: Queue, y: Out[dtype], table: In[dtype], ids: In[id_type]) raises:
    """Computes `table[ids]`. An id out of range fails the launch."""

    def of_row(mut row: Row, id: Int) {var table} -> RowPart[dtype]:
        return row.gather[dtype](table, id)

    transform_rows(queue, of_row, y, ids)


def embedding_backward[
    dtype: DType, id_type: DType = .int64
](
    queue: Queue, grad_table: Out[dtype], grad_y: In[dtype], ids: In[id_type]
) raises:
    """Adds up the gradients of each id's tokens."""
    var tokens = Segments(queue, ids=ids, count=grad_table.shape[0])
    sum_segments(queue, tokens, grad_table, grad_y)
