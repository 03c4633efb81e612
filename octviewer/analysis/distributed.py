"""Distributing files over the processes that torchrun starts."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import Protocol

import torch
from torch import distributed

from octviewer.classification.results import BScanId


class _FileItem(Protocol):
    @property
    def bscan_id(self) -> BScanId: ...


def get_rank_device(device: str) -> str:
    """Assign the GPUs of a machine to its ranks in round-robin order."""
    gpu_count = torch.cuda.device_count()
    if gpu_count and device in ("auto", "cuda"):
        return f"cuda:{int(os.environ['LOCAL_RANK']) % gpu_count}"
    return device


def gather_results[Item: _FileItem](
    analyze_files: Callable[[list[Path]], Generator[Item]], paths: Iterable[Path]
) -> Generator[Item]:
    """Rank 0 provides `paths` and yields every result, in order. Other ranks yield nothing."""
    distributed.init_process_group("gloo", timeout=timedelta(days=1))  # discovery can take hours
    try:
        rank = distributed.get_rank()
        world_size = distributed.get_world_size()
        broadcast = [list(paths)]
        distributed.broadcast_object_list(broadcast)
        [all_paths] = broadcast
        with closing(analyze_files(all_paths[rank::world_size])) as results:
            groups = groupby(results, lambda result: result.bscan_id.path)
            files = (list(group) for _, group in groups)
            for _ in all_paths[::world_size]:
                gathered: list[list[Item]] = [[] for _ in range(world_size)]
                distributed.gather_object(next(files, []), None if rank else gathered)
                for file_results in gathered:
                    yield from file_results
    finally:
        distributed.destroy_process_group()
