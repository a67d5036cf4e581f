"""Record PyTorch's samplers: python record.py > torch.jsonl."""

import itertools
import json

import torch
from torch.utils import data


def emit(**case):
    print(json.dumps(dict(case, torch=torch.__version__), separators=(",", ":")))


def record_distributed(length, replicas, shuffle, drop_last, seed, epoch):
    parts = []
    for rank in range(replicas):
        s = data.DistributedSampler(range(length), replicas, rank, shuffle, seed, drop_last)
        s.set_epoch(epoch)
        parts.append(list(s))
    emit(kind="distributed", length=length, shuffle=shuffle, dropLast=drop_last, seed=seed, epoch=epoch, parts=parts)


def record_proxy(kind, source, replicas, epoch, **extra):
    """Apply the rule of ignite's proxy to a real PyTorch sampler."""
    torch.manual_seed(epoch)
    total = -(-len(source) // replicas) * replicas
    passes = itertools.chain.from_iterable(list(source) for _ in itertools.count())
    order = [int(i) for i in itertools.islice(passes, total)]
    emit(kind=kind, length=len(source), epoch=epoch, parts=[order[r::replicas] for r in range(replicas)], **extra)


def main():
    both = (False, True)
    for (length, replicas), shuffle, drop_last in itertools.product(
        [(0, 2), (1, 1), (2, 7), (10, 3), (12, 4), (23, 5)], both, both
    ):
        record_distributed(length, replicas, shuffle, drop_last, 7, length % 4)
    for length, seed in [(1400, 0), (20, -5), (20, 2**40 + 3)]:
        record_distributed(length, 3, True, False, seed, 1)

    subset, weights = [4, 8, 15, 16, 23, 42, 99], [0.1, 0, 3, 0.7, 1.5, 0.2]
    for replicas, epoch in [(1, 0), (3, 1), (4, 9), (16, 2)]:
        record_proxy("sequential", data.SequentialSampler(range(7)), replicas, epoch)
        record_proxy("random", data.RandomSampler(range(10)), replicas, epoch)
        record_proxy("subset", data.SubsetRandomSampler(subset), replicas, epoch, subset=subset)
        record_proxy("weighted", data.WeightedRandomSampler(weights, 50), replicas, epoch, weights=weights)


if __name__ == "__main__":
    main()
