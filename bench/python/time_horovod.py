"""Times Horovod on the workloads of `kolo bench --workload`.

    mpirun -np 2 python time_horovod.py SECONDS WORKLOAD...

The shapes follow internal/bench: change the two together.
"""

import argparse
import math

import horovod.torch as hvd
import torch
from method import World, measure, sum_in_place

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
