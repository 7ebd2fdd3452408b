"""Sharing a batch among the processes that torchrun starts."""

import os
from datetime import timedelta

import torch

from udclib.errors import UDCError


def shard() -> tuple[int, int]:
    """This process's index, and the number of processes."""
    try:
        return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    except ValueError as error:
        raise UDCError("RANK and WORLD_SIZE in the environment must be whole numbers.") from error


def wait_for_the_others() -> None:
    """Return once all are done. torchrun ends every process as soon as one reports a failure."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    store, index, count = next(torch.distributed.rendezvous("env://", timeout=timedelta(days=30)))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
    keys = [f"udclib/done/{attempt}/{rank}" for rank in range(count)]
    store.set(keys[index], "")
    store.wait(keys)
