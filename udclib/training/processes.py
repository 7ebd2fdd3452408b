"""The processes that train one model together, as torchrun or accelerate starts them."""

import atexit
import gc
import importlib
import os

import torch
from torch import Tensor, distributed


class Processes:
    """This process's place among them. A process group that the caller has made is used as it is.

    :param alone: Train in this process only, even under a launcher.
    """

    def __init__(self, device: torch.device, alone: bool = False) -> None:
        self.device, self.rank, self.count = device, 0, 1
        if alone or os.environ.get("WORLD_SIZE", "1") == "1":
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            # Optimisers import this. Once a group exists, its default arguments hold it for good.
            importlib.import_module("torch.distributed.nn")
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(_leave)
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    @property
    def is_first(self) -> bool:
        """Whether this is the one that writes."""
        return self.rank == 0

    def mean(self, value: float | Tensor) -> float:
        """The mean over the processes, the same in each. It waits for all of them."""
        if self.count == 1:
            return float(value)
        total = torch.as_tensor(value, device=self.device).float().clone()
        distributed.all_reduce(total)
        return total.item() / self.count

    def wait(self) -> None:
        """Return once all have come this far."""
        self.mean(0.0)


def _leave() -> None:
    # Gloo's threads abort the process if they free a tensor while Python ends. They stop only when
    # nothing holds the group, and a finished run's DistributedDataParallel does, in a cycle.
    gc.collect()
    if distributed.is_initialized():
        distributed.destroy_process_group()
