"""Runs in a process of its own, because Triton chooses its interpreter when it is imported."""

import json
import traceback
from functools import partial
from unittest import mock

import torch

from tests.oracles import gpu_cases as cases
from tests.oracles import gpu_checks as checks
from udclib.kernels import cuda, fallback, switch


def accepts(x):
    return torch.compiler.is_compiling() or switch.kernels_enabled()


def registrations():
    """Schemas, fake tensors and autograd, by PyTorch's own test of custom operators."""

    def inputs(case):
        return case.inputs("cpu", torch.float32)

    given = inputs(cases.topk((2, 8, 3, 2), 2))
    maps = given["query"], given["key"], given["value"]
    others = (given[name] for name in ("temperature", "projection", "blend", "guide", "residual"))
    arguments = {
        "topk_attention": (*maps, *others, 0x03030202, True, torch.float32),
        "fsas_core": (*inputs(cases.fsas((1, 4, 3, 2))).values(), 1e-5),
        "depthwise_convolution": tuple(inputs(cases.depthwise((1, 4, 3, 2), 3)).values()),
        "channel_norm": (*inputs(cases.norm((2, 4, 3, 2))).values(), 1e-5, torch.float32),
    }
    for name, values in arguments.items():
        torch.library.opcheck(getattr(torch.ops.udclib, name).default, values)


QUICK = {
    **{name: partial(checks.check, name, "cpu") for name in checks.CHECKS},
    **{name: partial(check, "cpu") for name, check in checks.WHOLE_BLOCKS.items()},
    "blocks": partial(checks.check_blocks, "cpu"),
    "strips": partial(checks.check_strips, "cpu"),
}
SLOW = {
    "registrations": registrations,
    "autocast and compile": partial(checks.check_blocks, "cpu", True, "aot_eager"),
}


def main(group):
    failures = {}
    with (
        mock.patch.object(cuda, "accepts", accepts),
        mock.patch.object(switch, "_is_ordinary", lambda *_: False),
    ):
        for name, check in {"quick": QUICK, "slow": SLOW}[group].items():
            try:
                check()
                assert not fallback.failures, fallback.failures
                failures[name] = None
            except Exception:
                failures[name] = traceback.format_exc()
    print(json.dumps(failures))
