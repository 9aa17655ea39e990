"""An op may run dry only if all that it reaches uses the GPU through its queue."""

import pytest

from rune_py._codegen.dry_runs import stays_on_its_queue
from rune_py.project import MojoSource

HELPER = "def direct(queue: Queue):\n    queue.context.synchronize()\n"


@pytest.mark.parametrize(
    ("code", "stays"),
    [
        ("def op(queue: Queue):\n    plain(queue)\ndef main():\n    op(open_gpu())", True),
        ("def op(queue: Queue):\n    pass  # direct(queue)", True),
        ("def op(queue: Queue):\n    var other = open_gpu()", False),
        ("def op(queue: Queue):\n    near(queue)\ndef near(q: Queue):\n    direct(q)", False),
        ("from helpers import direct as d\ndef op(queue: Queue):\n    d(queue)", False),
        ("def `an op`(queue: Queue):\n    direct(queue)", False),
    ],
)
def test_only_what_the_op_reaches_counts(code, stays):
    sources = [MojoSource(text.encode()) for text in (code, HELPER)]
    assert stays_on_its_queue(sources, ["op"]) is stays
