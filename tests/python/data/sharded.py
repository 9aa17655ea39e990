"""Under torchrun: train through an operator on DTensors, and print how each result is split."""

import sys

import torch
from support import references
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import rune_py

ops, mesh = rune_py.load(sys.argv[1]), init_device_mesh("cpu", (2,))
options = {"backward": ops.rms_norm_backward, "reference": references.rms_norm}
options["outputs"] = lambda x: x
ruled = rune_py.torch.operator("dt::ruled", ops.rms_norm, sharding=[{"x": 0, "y": 0}], **options)
plain = rune_py.torch.operator("dt::plain", ops.rms_norm, **options)


def step(norm, x, weight):
    y = norm(x.requires_grad_(), weight.requires_grad_(), 1e-6)
    return y, *torch.autograd.grad(y.sin().sum(), (x, weight))


torch.manual_seed(0)
x, weight = torch.randn(7, 6), torch.randn(6)
for name, norm, axis in [
    ("rows", ruled, 0),
    ("columns", ruled, 1),
    ("no rule", plain, 0),
    ("compiled", torch.compile(ruled, fullgraph=True, backend="aot_eager"), 0),
]:
    spread = (
        distribute_tensor(t.detach(), mesh, [p])
        for t, p in [(x, Shard(axis)), (weight, Replicate())]
    )
    got = step(norm, *spread)
    wholes = [each.full_tensor() for each in got]
    torch.testing.assert_close(wholes, list(step(references.rms_norm, x, weight)))
    if mesh.get_rank() == 0:
        sys.stdout.write(f"{name}: {got[0].placements[0]}\n")
OPTIONAL = """
from rune.gpu import In, Out, Queue

def negate(queue: Queue, y: Out[.float32], x: Optional[In[.float32]]) raises:
    raise Error("only the reference runs")
"""
negate = rune_py.torch.operator(
    "dt::negate",
    rune_py.load(source=OPTIONAL).negate,
    outputs=lambda x: x,
    reference=lambda x: -x,
    sharding=[{"x": 0, "y": 0}],
)
torch.testing.assert_close(negate(distribute_tensor(x, mesh, [Shard(0)])).full_tensor(), -x)
torch.distributed.destroy_process_group()
