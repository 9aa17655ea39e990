"""What every benchmark is made of: two sides' work on random data, and a check of their results."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from timing import ROUNDS, Work


@dataclass(frozen=True)
class Case:
    """`amount` is the work of one repeat, in the `unit` that a second of it is reported in.

    `notes` go into its result as they are.
    """

    peer_name: str
    unit: str
    amount: float
    ours: Work
    peer: Work
    check: Callable[[], None]
    clock: str = "host"
    is_power_bound: bool = False
    notes: dict[str, object] = field(default_factory=dict)
    rounds: int = ROUNDS


class Memory:
    """Random numbers that are handed out in turn, so that no call meets another's operands."""

    def __init__(self, dtype: torch.dtype, size: int) -> None:
        drawn = torch.bfloat16 if dtype.itemsize == 1 else dtype
        self.values, self.used = random(size // dtype.itemsize, dtype=drawn).to(dtype), 0

    def take(self, batch: int, rows: int, columns: int, layout: str = "N") -> torch.Tensor:
        if layout == "T":
            return self.take(batch, columns, rows).mT
        length = batch * rows * columns
        start = self.used if self.used + length <= len(self.values) else 0
        self.used = start + math.ceil(length / 512) * 512
        return self.values[start : start + length].view(batch, rows, columns)


def torch_work(launch: Callable[[], object]) -> Work:
    def work(repeats: int) -> None:
        for _ in range(repeats):
            launch()
        torch.cuda.synchronize()

    return work


def graph_work(launch: Callable[[], object], launches: int = 20, stream: Any = None) -> Work:
    """The device times a CUDA graph of many launches, so the host's speed plays no part."""
    stream, graph = stream or torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        launch()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(launches):
            launch()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    # The graph uses the tensors that `launch` holds.
    def work(repeats: int, _held: object = launch) -> float:
        replays = math.ceil(repeats / launches)
        # The device is busy with this one while the host enqueues the rest.
        graph.replay()
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / (replays * launches)

    return work


def profiled_work(launch: Callable[[], object]) -> Work:
    """Adds up the kernels' own times, for work that no graph can capture."""
    launch()

    def work(repeats: int) -> float:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            torch_work(launch)(repeats)
        return float(sum(e.self_device_time_total for e in profile.key_averages())) / 1e6 / repeats

    return work


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def poisoned(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.full(shape, math.nan, device="cuda", dtype=dtype)


def require_close(reference: torch.Tensor, tolerance: float, *results: torch.Tensor) -> None:
    for result in results:
        error = (result.double() - reference).abs().max().item()
        if not error <= tolerance:
            raise AssertionError(f"a result is off by {error}, where {tolerance} is allowed")
