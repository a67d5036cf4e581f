"""Times Gloo, through PyTorch, as `kolo bench --json` times Kolo on float32.

    python time_gloo.py [--bind] RANKS COLLECTIVE SECONDS BYTES...

It starts its own ranks, which talk over loopback.
"""

import argparse
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
from collections.abc import Callable

import torch
import torch.distributed as dist
from method import (
    Pattern,
    Workload,
    World,
    fill,
    holds,
    measure,
    pattern,
    slack,
    sum_in_place,
    sums,
)

PARTED = ("reducescatter", "allgather", "alltoall")  # a vector has a part for each rank


def workload(world: World, collective: str, count: int) -> Workload:
    """Prepares a call on count elements in the vector, or in one rank's part."""
    rank, n = world.rank, world.size
    if collective == "barrier":
        return Workload(lambda: None, dist.barrier, lambda _: True)
    source = torch.empty(
        count * (n if collective in ("reducescatter", "alltoall") else 1)
    )
    if collective == "allreduce":
        return sum_in_place(world, source, lambda: dist.all_reduce(source))

    def moving(
        out: torch.Tensor,
        call: Callable[[], object],
        parts: list[Pattern],
        tolerance: float = 0,
    ) -> Workload:
        def reset() -> None:
            out.zero_()
            fill(source, pattern(rank))

        def right(_: int) -> bool:
            rows = out.view(len(parts), count)
            return all(holds(row, p, tolerance) for row, p in zip(rows, parts))

        return Workload(reset, call, right)

    if collective == "broadcast":
        return moving(source, lambda: dist.broadcast(source, 0), [pattern(0)])
    out = torch.empty(count * (1 if collective == "reducescatter" else n))
    if collective == "reducescatter":
        share = [sums(n, rank * count)]
        return moving(
            out, lambda: dist.reduce_scatter_tensor(out, source), share, slack(n)
        )
    if collective == "allgather":
        parts = [pattern(r) for r in range(n)]
        return moving(out, lambda: dist.all_gather_into_tensor(out, source), parts)
    parts = [pattern(r, rank * count) for r in range(n)]
    return moving(out, lambda: dist.all_to_all_single(out, source), parts)


def maximum(mine: torch.Tensor) -> torch.Tensor:
    dist.all_reduce(mine, dist.ReduceOp.MAX)
    return mine


def run(rank: int, store: str, args: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if args.bind and sys.platform == "linux":
        cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cpus[rank % len(cpus)]])
    torch.set_num_threads(1)  # or its idle threads would compete with the ranks
    dist.init_process_group("gloo", f"file://{store}", world_size=args.ranks, rank=rank)
    world = World(rank, args.ranks, dist.barrier, maximum)
    parts = args.ranks if args.collective in PARTED else 1
    for size in [0] if args.collective == "barrier" else args.bytes:
        count = max(size // 4 // parts, min(size, 1))
        w = workload(world, args.collective, count)
        measure(world, w, args.seconds, size=4 * count * parts)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description="Time one of Gloo's collectives.")
    parser.add_argument("--bind", action="store_true", help="bind each rank to a CPU")
    parser.add_argument("ranks", type=int)
    parser.add_argument(
        "collective", choices=("allreduce", "broadcast", "barrier", *PARTED)
    )
    parser.add_argument("seconds", type=float, help="how long to measure each size")
    parser.add_argument("bytes", type=int, nargs="*")
    args = parser.parse_args()
    if (
        args.ranks < 1
        or not 0 < args.seconds < math.inf
        or min(args.bytes, default=0) < 0
    ):
        parser.error("the ranks and the time must be positive, and no size negative")

    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    # Exiting ends the ranks, which are daemons. Forking them saves importing PyTorch again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            fork.Process(target=run, args=(r, f"{folder}/store", args), daemon=True)
            for r in range(args.ranks)
        ]
        for rank in ranks:
            rank.start()
        while running := [rank.sentinel for rank in ranks if rank.is_alive()]:
            if any(rank.exitcode for rank in ranks):
                break
            multiprocessing.connection.wait(running)
        if any(rank.exitcode for rank in ranks):
            sys.exit("a rank failed")


if __name__ == "__main__":
    main()
