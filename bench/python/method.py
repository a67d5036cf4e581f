"""The data and the timing loop of internal/bench, for PyTorch: change the two together."""

from __future__ import annotations  # Horovod runs on Python 3.9

import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

MAX_CALLS = 1000  # in one batch
MIN_BATCHES = 5
BUDGET_BATCHES = 20  # a batch aims at this fraction of the budget
PERIOD = 61  # the data repeats after so many elements
TINY = 2.0**-126  # the smallest normal float32, from which sums can grow longest

Pattern = list[float]  # one period of a vector
Shape = tuple[int, ...]


@dataclass
class World:
    rank: int
    size: int
    barrier: Callable[[], object]
    maximum: Callable[[torch.Tensor], torch.Tensor]  # over the ranks
    synchronize: Callable[[], object] = lambda: None  # waits for the device's work


@dataclass
class Workload:
    """One rank's part in a call that can be repeated. Only call is timed."""

    reset: Callable[[], None]
    call: Callable[[], object]
    right: Callable[[int], bool]  # judges the output after so many calls since reset
    limit: int = MAX_CALLS


def resnet50() -> list[Shape]:
    """Returns the shapes of ResNet-50's parameters, last layer first."""
    convolutions = [(64, 3, 7)]
    inputs = 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width = 64 << stage
        for block in range(blocks):
            convolutions += [(width, inputs, 1), (width, width, 3)]
            convolutions.append((4 * width, width, 1))
            if block == 0:
                convolutions.append((4 * width, inputs, 1))
            inputs = 4 * width
    shapes: list[Shape] = []
    for out, into, kernel in convolutions:  # each with its batch norm
        shapes += [(out, into, kernel, kernel), (out,), (out,)]
    shapes += [(1000, inputs), (1000,)]
    return shapes[::-1]


def pattern(rank: int, first: int = 0) -> Pattern:
    """Returns a rank's input from an element on."""
    stride = rank % (PERIOD - 1) + 1
    places = range(first, first + PERIOD)
    return [(1 + ((i + 1) * stride + rank) % PERIOD) * TINY for i in places]


def sums(n: int, first: int = 0) -> Pattern:
    return [sum(column) for column in zip(*(pattern(r, first) for r in range(n)))]


def slack(n: int) -> float:
    """Returns the relative error that one sum may add by rounding in another order."""
    return 2 * n * 2.0**-24 if n > 2 else 0.0


def beside(vector: torch.Tensor, p: Pattern) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Cuts vector into blocks, and pairs each with what p says of it."""
    block = torch.tensor(p).repeat(1024)
    return [(part, block[: len(part)]) for part in vector.split(len(block))]


def fill(vector: torch.Tensor, p: Pattern) -> None:
    host = vector.cpu()  # which is vector itself, unless that is on a GPU
    for part, block in beside(host, p):
        part.copy_(block)
    vector.copy_(host)


def holds(vector: torch.Tensor, p: Pattern, tolerance: float = 0) -> bool:
    return all(
        torch.equal(part, block) or bool(((part / block - 1).abs_() <= tolerance).all())
        for part, block in beside(vector.cpu(), p)
    )


def sum_in_place(
    world: World, vector: torch.Tensor, call: Callable[[], object]
) -> Workload:
    """Returns the workload of a call that leaves the sum over the ranks in vector."""
    n, first = world.size, sums(world.size)
    # A batch ends before a sum could overflow, or rounding hide a missing rank.
    limit = 1
    while (
        limit < MAX_CALLS
        and max(first) * n**limit < 2.0**127
        and (limit + 1) * slack(n) < 0.25 / n
    ):
        limit += 1

    def right(calls: int) -> bool:
        return holds(vector, [x * n ** (calls - 1) for x in first], slack(n) * calls)

    return Workload(lambda: fill(vector, pattern(world.rank)), call, right, limit)


def batch(world: World, w: Workload, calls: int, start: float) -> tuple[float, float]:
    """Returns how long the calls took and how long ago start is, on the slowest rank."""
    w.reset()
    world.synchronize()
    world.barrier()
    world.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        w.call()
    world.synchronize()
    took = time.perf_counter() - began
    world.barrier()

    mine = [took, time.perf_counter() - start, float(not w.right(calls))]
    took, age, wrong = world.maximum(torch.tensor(mine, dtype=torch.float64)).tolist()
    if wrong:
        sys.exit(f"wrong result after call {calls} of a batch")
    return took, age


def measure(world: World, w: Workload, budget: float, **about: str | int) -> None:
    """Warms w up and times it. Rank 0 prints a line as `kolo bench --json` does."""
    gc.collect()
    gc.freeze()  # so that no later collection walks PyTorch's own objects
    calls, batches, age, start = 1, 0, 0.0, time.perf_counter()
    while batches < 2 or age < budget / 5:
        took, age = batch(world, w, calls, start)
        fit = calls * budget / BUDGET_BATCHES / took
        calls, batches = max(1, int(min(fit, 10 * calls, w.limit))), batches + 1

    samples: list[float] = []
    age, start = 0.0, time.perf_counter()
    while len(samples) < MIN_BATCHES or age < budget:
        took, age = batch(world, w, calls, start)
        samples.append(took / calls)
    if world.rank == 0:
        figures = {
            "ranks": world.size,
            "time_us": statistics.median(samples) * 1e6,
            "calls": calls * len(samples),
            "batches": len(samples),
        }
        print(json.dumps({**about, **figures}), flush=True)
