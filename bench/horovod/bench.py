"""Times Horovod on the workloads of `kolo bench --workload`, by the same method.

    mpirun -np 2 python bench.py SECONDS WORKLOAD...

Rank 0 prints a line of JSON for each workload. The shapes, the data and the
timing loop follow internal/bench: change the two together.
"""

import argparse
import gc
import json
import math
import statistics
import sys
import time

import horovod.torch as hvd
import torch

MAX_CALLS = 1000  # in one batch
MIN_BATCHES = 5
BUDGET_BATCHES = 20  # a batch aims at this fraction of the budget
PERIOD = 61  # the data repeats after so many elements
TINY = 2.0**-126  # the smallest normal float32, from which sums can grow longest

Shape = tuple[int, ...]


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


WORKLOADS: dict[str, list[Shape]] = {
    "small": [(2,)],
    "many": [(256,)] * 1000,
    "resnet50": resnet50(),
}


def pattern(rank: int) -> list[float]:
    """Returns one period of a rank's input."""
    stride = rank % (PERIOD - 1) + 1
    return [(1 + ((i + 1) * stride + rank) % PERIOD) * TINY for i in range(PERIOD)]


class Workload:
    """Named float32 sums in place, on tensors that lie end to end in one vector."""

    def __init__(self, name: str) -> None:
        n, shapes = hvd.size(), WORKLOADS[name]
        lengths = [math.prod(shape) for shape in shapes]
        self.count = sum(lengths)
        self.rows = torch.empty(-(-self.count // PERIOD), PERIOD, dtype=torch.float32)
        self.vector = self.rows.view(-1)[: self.count]
        self.tensors = [
            (f"{name}.{i}", part.view(shapes[i]))
            for i, part in enumerate(self.vector.split(lengths))
        ]
        self.sums = [sum(column) for column in zip(*map(pattern, range(n)))]
        # The relative error that one call may add by rounding in another order.
        self.slack = 2 * n * 2.0**-24 if n > 2 else 0.0
        # A batch ends before a sum could overflow, or rounding hide a missing rank.
        self.limit = 1
        while (
            self.limit < MAX_CALLS
            and max(self.sums) * n**self.limit < 2.0**127
            and (self.limit + 1) * self.slack < 0.25 / n
        ):
            self.limit += 1

    def reset(self) -> None:
        self.rows[:] = torch.tensor(pattern(hvd.rank()))

    def call(self) -> None:
        handles = [
            hvd.allreduce_async_(tensor, name=name, op=hvd.Sum)
            for name, tensor in self.tensors
        ]
        for handle in handles:
            hvd.synchronize(handle)

    def right(self, calls: int) -> bool:
        """Judges the whole vector after so many calls since reset."""
        want = torch.tensor([x * hvd.size() ** (calls - 1) for x in self.sums])
        close = (self.rows / want - 1).abs_() <= self.slack * calls
        return bool(close.view(-1)[: self.count].all())


def batch(w: Workload, calls: int, start: float) -> tuple[float, float]:
    """Returns how long the calls took and how long ago start is, on the slowest rank."""
    w.reset()
    hvd.barrier()
    hvd.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        w.call()
    took = time.perf_counter() - began
    hvd.barrier()

    mine = [took, time.perf_counter() - start, float(not w.right(calls))]
    worst = hvd.allreduce(
        torch.tensor(mine, dtype=torch.float64), name="batch", op=hvd.Max
    )
    took, age, wrong = worst.tolist()
    if wrong:
        sys.exit(f"wrong result after call {calls} of a batch")
    return took, age


def measure(w: Workload, budget: float) -> tuple[list[float], int]:
    """Warms w up. Returns each batch's seconds a call, and the calls in a batch."""
    gc.collect()
    calls, batches, age, start = 1, 0, 0.0, time.perf_counter()
    while batches < 2 or age < budget / 5:
        took, age = batch(w, calls, start)
        fit = calls * budget / BUDGET_BATCHES / took
        calls, batches = max(1, int(min(fit, 10 * calls, w.limit))), batches + 1

    samples: list[float] = []
    age, start = 0.0, time.perf_counter()
    while len(samples) < MIN_BATCHES or age < budget:
        took, age = batch(w, calls, start)
        samples.append(took / calls)
    return samples, calls


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Horovod's named allreduce.")
    parser.add_argument("seconds", type=float, help="how long to measure each workload")
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    args = parser.parse_args()
    if not 0 < args.seconds < math.inf:
        parser.error("the time must be positive and finite")

    torch.set_num_threads(1)  # or its idle threads would compete with the ranks
    hvd.init()
    for name in args.workloads:
        w = Workload(name)
        samples, calls = measure(w, args.seconds)
        result = {
            "collective": "allreduce",
            "workload": name,
            "tensors": len(w.tensors),
            "type": "float32",
            "op": "sum",
            "backend": "horovod",
            "ranks": hvd.size(),
            "size": 4 * w.count,
            "count": w.count,
            "time_us": statistics.median(samples) * 1e6,
            "calls": calls * len(samples),
            "batches": len(samples),
        }
        if hvd.rank() == 0:
            print(json.dumps(result), flush=True)
    hvd.shutdown()


if __name__ == "__main__":
    main()
