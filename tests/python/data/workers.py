"""Send the starter's op to the workers of `dask`, `ray` or `torchrun`. Print what each one says."""

import os
import sys
import tempfile

import numpy as np
from my_lib import ops


def check(op, seed):
    gate, up = np.random.default_rng(seed).standard_normal((2, 10_000), np.float32)
    y = np.zeros_like(gate)
    try:
        op(y, gate, up)
    except RuntimeError as error:
        return f"{os.getpid()} {type(error).__name__}"
    np.testing.assert_allclose(y, gate / (1 + np.exp(-gate)) * up, rtol=1e-5, atol=1e-6)
    return f"{os.getpid()} right"


def functions():
    """The wheel's op is pickled by its name, and that of a bundle with its code."""
    yield from (ops.swiglu, ops.swiglu["float32"])
    if bundle := os.environ.get("BUNDLE"):
        import rune_py

        yield rune_py.load(bundle).swiglu["float32"]


def on_dask():
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        return client.gather(
            [
                client.submit(check, op, seed, workers=[worker], pure=False)
                for worker in client.nthreads()
                for seed, op in enumerate(functions())
            ]
        )


def on_ray():
    import ray

    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory() as folder:
        ray.init(
            "local",
            num_cpus=1,
            object_store_memory=80 << 20,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=folder,
        )
        try:
            return ray.get([ray.remote(check).remote(op, 0) for op in functions()], timeout=300)
        finally:
            ray.shutdown()


def under_torchrun():
    """Train one model in all processes, each on data of its own. They may share a GPU."""
    import torch
    from my_lib.torch import swiglu

    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    said = [check(op, rank) for op in functions()]
    if torch.cuda.is_available():
        torch.cuda.set_device(rank % torch.cuda.device_count())
        torch.manual_seed(0)
        teacher = torch.randn(32, 64).cuda() / 6
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 64).cuda())
        optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.02), []
        torch.manual_seed(1 + rank)
        for _ in range(150):
            x = torch.randn(256, 32, device="cuda")
            gate, up = (x @ teacher).chunk(2, -1)
            wanted = torch.nn.functional.silu(gate) * up
            loss = torch.nn.functional.mse_loss(swiglu(*model(x).chunk(2, -1)), wanted)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        assert losses[-1] < losses[0] / 4, losses
    torch.distributed.destroy_process_group()
    return said


if __name__ == "__main__":
    run = {"dask": on_dask, "ray": on_ray, "torchrun": under_torchrun}[sys.argv[1]]
    sys.stdout.write("".join(f"said {line}\n" for line in run()))
