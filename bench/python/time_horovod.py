"""Times Horovod on the workloads of `kolo bench --workload`.

    mpirun -np 2 python time_horovod.py SECONDS WORKLOAD...

The shapes follow internal/bench: change the two together.
"""

import argparse
import math

import horovod.torch as hvd
import torch
from method import Shape, World, measure, resnet50, sum_in_place

WORKLOADS: dict[str, list[Shape]] = {
    "small": [(2,)],
    "many": [(256,)] * 1000,
    "resnet50": resnet50(),
}


def run(world: World, name: str, budget: float) -> None:
    """Times named float32 sums in place, on tensors that lie end to end in one vector."""
    shapes = WORKLOADS[name]
    lengths = [math.prod(shape) for shape in shapes]
    vector = torch.empty(sum(lengths), dtype=torch.float32)
    tensors = [
        (f"{name}.{i}", part.view(shapes[i]))
        for i, part in enumerate(vector.split(lengths))
    ]

    def call() -> None:
        handles = [
            hvd.allreduce_async_(tensor, name=label, op=hvd.Sum)
            for label, tensor in tensors
        ]
        for handle in handles:
            hvd.synchronize(handle)

    w = sum_in_place(world, vector, call)
    measure(world, w, budget, workload=name, size=4 * len(vector))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Horovod's named allreduce.")
    parser.add_argument("seconds", type=float, help="how long to measure each workload")
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    args = parser.parse_args()
    if not 0 < args.seconds < math.inf:
        parser.error("the time must be positive and finite")

    torch.set_num_threads(1)  # or its idle threads would compete with the ranks
    hvd.init()
    world = World(
        hvd.rank(),
        hvd.size(),
        hvd.barrier,
        lambda mine: hvd.allreduce(mine, name="batch", op=hvd.Max),
    )
    for name in args.workloads:
        run(world, name, args.seconds)
    hvd.shutdown()


if __name__ == "__main__":
    main()
