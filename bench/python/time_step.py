"""Times the averaging of ResNet-50's gradients on Gloo and a fused optimizer's step.

    python time_step.py [--bind] RANKS SECONDS OPTIMIZER...

It starts its own ranks. The data and the rules follow internal/bench/optimizer.go:
change the two together.
"""

import argparse
import functools
import math
import statistics
from collections.abc import Callable

import torch
import torch.distributed as dist
from method import (
    PERIOD,
    TINY,
    Pattern,
    Workload,
    World,
    batch,
    beside,
    fill,
    measure,
    pattern,
    resnet50,
)
from time_torch import join, launch

LR, MOMENTUM = 0.01, 0.9
LIMIT = 8  # steps in a batch, so that rounding stays within SLACK
SLACK = 1e-5
BUCKETS = (None, 25 << 20, 4 << 20)  # bytes: all at once, DDP's default, and short ones

OPTIMIZERS: dict[str, Callable[[list[torch.Tensor]], torch.optim.Optimizer]] = {
    "adam": lambda params: torch.optim.Adam(params, LR, fused=True),
    "sgd": lambda params: torch.optim.SGD(params, LR, MOMENTUM, fused=True),
}


def change(optimizer: str, g: float, step: int) -> float:
    """Returns what a step adds to a weight, if every step has had the gradient g."""
    if optimizer == "adam":
        return -LR * g / (abs(g) + 1e-8)
    return -LR * g * (1 - MOMENTUM**step) / (1 - MOMENTUM)


def gradient(rank: int) -> Pattern:
    return [x / TINY / 64 * (-1) ** i for i, x in enumerate(pattern(rank))]


def repeats(vector: torch.Tensor, p: Pattern) -> bool:
    pairs = beside(vector, p)
    return all(bool((part - block).abs_().max() <= SLACK) for part, block in pairs)


def workloads(world: World, name: str) -> tuple[list[Workload], int]:
    """Returns one optimizer's step with each size of bucket, and the gradients' bytes.

    The gradients are views of the buckets, and the optimizer's kernel divides them. So
    the step is DistributedDataParallel's, less its pass that fills the buckets.
    """
    shapes = resnet50()
    lengths = [math.prod(shape) for shape in shapes]
    weights, gradients = torch.empty(sum(lengths)), torch.empty(sum(lengths))
    params = [w.view(shape) for w, shape in zip(weights.split(lengths), shapes)]
    for param, g in zip(params, gradients.split(lengths)):
        param.grad = g.view_as(param)
    optimizer = OPTIMIZERS[name](params)
    vars(optimizer)["grad_scale"] = torch.tensor(
        float(world.size)
    )  # as GradScaler does
    columns = zip(*(gradient(rank) for rank in range(world.size)))
    average = [statistics.fmean(column) for column in columns]
    steps = 0

    def reset() -> None:
        weights.zero_()
        fill(gradients, gradient(world.rank))

    def call(bucket: int | None) -> None:
        parts = gradients.split(bucket // 4) if bucket else [gradients]
        for work in [dist.all_reduce(part, async_op=True) for part in parts]:
            work.wait()
        optimizer.step()

    def right(calls: int) -> bool:
        nonlocal steps
        want = [0.0] * PERIOD
        for _ in range(calls):
            steps += 1
            want = [w + change(name, g, steps) for w, g in zip(want, average)]
        return repeats(gradients, average) and repeats(weights, want)

    calls = [functools.partial(call, bucket) for bucket in BUCKETS]
    return [Workload(reset, c, right, LIMIT) for c in calls], 4 * len(gradients)


def fastest(world: World, ways: list[Workload]) -> Workload:
    """Tries the ways in turn. All ranks see the same times, so they choose alike."""
    rounds = [[batch(world, w, 1, 0)[0] for w in ways] for _ in range(3)]
    times = [min(column) for column in zip(*rounds)]
    return ways[times.index(min(times))]


def run(rank: int, store: str, args: argparse.Namespace) -> None:
    world = join(rank, store, args)
    for name in args.optimizers:
        ways, size = workloads(world, name)
        measure(world, fastest(world, ways), args.seconds, workload=name, size=size)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time PyTorch's data-parallel step.")
    parser.add_argument("--bind", action="store_true", help="bind each rank to a CPU")
    parser.add_argument("ranks", type=int)
    parser.add_argument("seconds", type=float, help="how long to measure each one")
    parser.add_argument("optimizers", nargs="+", choices=OPTIMIZERS)
    parser.set_defaults(nccl=False)
    args = parser.parse_args()
    if args.ranks < 1 or not 0 < args.seconds < math.inf:
        parser.error("the ranks and the time must be positive")
    launch(run, args)


if __name__ == "__main__":
    main()
