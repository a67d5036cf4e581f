"""Times torch.distributed, on Gloo or NCCL, as `kolo bench --json` times Kolo on float32.

    python time_torch.py [--bind] [--nccl] RANKS COLLECTIVE SECONDS BYTES...

It starts its own ranks, which talk over loopback. With --nccl they take the GPUs as
Kolo's do: in turn from VISIBLE_DEVICES, sharing them if they are too few.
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


def workload(world: World, collective: str, count: int, device: str) -> Workload:
    """Prepares a call on count elements in the vector, or in one rank's part."""
    rank, n = world.rank, world.size
    if collective == "barrier":
        return Workload(lambda: None, dist.barrier, lambda _: True)
    parts_in = n if collective in ("reducescatter", "alltoall") else 1
    source = torch.empty(count * parts_in, device=device)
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
    out = torch.empty(
        count * (1 if collective == "reducescatter" else n), device=device
    )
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


def take_gpu(rank: int, ranks: int) -> str:
    """Makes a GPU this rank's, and returns its name."""
    listed = os.environ.get("VISIBLE_DEVICES", "").replace(",", " ").split()
    gpus = [int(gpu) for gpu in listed] or list(range(torch.cuda.device_count()))
    if not gpus:
        sys.exit("PyTorch sees no GPU")
    # NCCL refuses two ranks of a host on one GPU. backends/nccl/share.go does the same.
    if ranks > len(gpus) and torch.cuda.nccl.version() >= (2, 30, 3):
        os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    elif ranks > len(gpus):
        os.environ["NCCL_HOSTID"] = f"rank-{rank}"
    device = f"cuda:{gpus[rank % len(gpus)]}"
    torch.cuda.set_device(device)
    return device


def join(rank: int, store: str, args: argparse.Namespace) -> World:
    """Returns a world that meets on the host between batches, as Kolo's does."""
    backend = "nccl" if args.nccl else "gloo"
    dist.init_process_group(
        backend, f"file://{store}", world_size=args.ranks, rank=rank
    )
    host = dist.new_group(backend="gloo")

    def maximum(mine: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(mine, dist.ReduceOp.MAX, group=host)
        return mine

    synchronize = torch.cuda.synchronize if args.nccl else torch.cpu.synchronize
    return World(rank, args.ranks, lambda: host.barrier().wait(), maximum, synchronize)


def run(rank: int, store: str, args: argparse.Namespace) -> None:
    device = take_gpu(rank, args.ranks) if args.nccl else "cpu"
    world = join(rank, store, args)
    parts = args.ranks if args.collective in PARTED else 1
    for size in [0] if args.collective == "barrier" else args.bytes:
        count = max(size // 4 // parts, min(size, 1))
        w = workload(world, args.collective, count, device)
        measure(world, w, args.seconds, size=4 * count * parts)


def launch(
    work: Callable[[int, str, argparse.Namespace], None], args: argparse.Namespace
) -> None:
    """Runs work on each rank, with the store through which it is to join the others."""

    def start(rank: int, store: str) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if args.bind and sys.platform == "linux":
            cpus = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cpus[rank % len(cpus)]])
        torch.set_num_threads(1)  # or its idle threads would compete with the ranks
        work(rank, store, args)
        dist.destroy_process_group()

    loopback = "lo" if sys.platform == "linux" else "lo0"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    # Exiting ends the ranks, which are daemons. Forking them saves importing PyTorch again,
    # and works as long as this process leaves CUDA alone.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            fork.Process(target=start, args=(r, f"{folder}/store"), daemon=True)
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


def main() -> None:
    parser = argparse.ArgumentParser(description="Time one of PyTorch's collectives.")
    parser.add_argument("--bind", action="store_true", help="bind each rank to a CPU")
    parser.add_argument("--nccl", action="store_true", help="use GPUs, and not Gloo")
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
    launch(run, args)


if __name__ == "__main__":
    main()
