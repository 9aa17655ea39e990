"""Loading Mojo from a string, in a real Jupyter kernel too."""

import pickle
import re

import pytest
from support.helpers import write

import rune_py

SOURCE = """
    from rune.gpu import In, Out, Queue
    from rune.gpu.kernels import transform
    from helper import FACTOR

    def scale(queue: Queue, y: Out[.float32], x: In[.float32]) raises:
        if x.size() > LIMIT:
            raise Error("over LIMIT")

        def of_element(x: Float32) -> Float32:
            return x * FACTOR

        transform(queue, of_element, y, x)
"""
DEFINE = """
import rune_py, torch
ops = rune_py.load(source={source!r})
scale = rune_py.torch.operator(
    "notebook::scale", ops.scale, outputs=lambda x: x, reference=lambda x: 3 * x
)
"""
USE = 'print(scale(torch.ones(2)).tolist(), len(scale(torch.ones(8, device="meta"))))'


@pytest.fixture(autouse=True)
def helper():
    write("helper.mojo", "comptime FACTOR = 3\n")


def test_errors_name_the_strings_lines():
    with pytest.raises(rune_py.RuneError, match=r"<string>:7:\d+: .*'LIMIT'") as raised:
        rune_py.load(source=SOURCE)
    assert "string.mojo" not in str(raised.value)
    for wrong in ({"path": "helper.mojo", "source": SOURCE}, {"source": b"def"}):
        with pytest.raises(TypeError, match="`source` is a string of Mojo code"):
            rune_py.load(**wrong)


def test_it_imports_from_the_current_folder_and_can_be_pickled():
    ops = pickle.loads(pickle.dumps(rune_py.load(source=SOURCE.replace("LIMIT", "9"))))
    assert isinstance(ops.scale, rune_py.interop.Op)


@pytest.mark.frameworks
def test_cells_run_twice_and_after_an_edit(torch, tmp_path):
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel()
    client = manager.client()

    def run(cell):
        printed = []
        reply = client.execute_interactive(
            cell, timeout=600, output_hook=lambda sent: printed.append(sent["content"].get("text"))
        )
        return reply["content"].get("evalue") or "".join(filter(None, printed))

    def define(limit):
        return run(DEFINE.format(source=SOURCE.replace("LIMIT", limit)))

    try:
        client.start_channels()
        client.wait_for_ready(120)
        for _ in range(2):
            assert define("9") == "" and run(USE) == "[3.0, 3.0] 8\n"
        assert re.search(r"<string>:7:\d+: .*'typo'", define("typo"))
        assert run(USE) == "[3.0, 3.0] 8\n"
        assert define("5") == "" and "over 5" in run(USE)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
