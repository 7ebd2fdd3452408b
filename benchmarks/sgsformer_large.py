"""SGSFormer on large images, and against its literal form under ``torch.compile``."""

import functools
from collections.abc import Iterator

import torch

from benchmarks.harness import SIZES, Row, compare, keep_freed_memory, measure
from benchmarks.sgsformer import images, infer, network
from tests.oracles.sgsformer import Literal

SLOW = True


def rows() -> Iterator[Row]:
    # These come first, while the process holds no compiler.
    for name in ("SGSFormer small", "SGSFormer"):
        module = network(name)
        infer(module, images((64, 64)))
        call = functools.partial(infer, module, images(SIZES["12 MP"]))
        yield compare(name, "12 MP", call, {}, warm_up=False)
        del call

    keep_freed_memory()
    maps, literal = images(SIZES["2 MP"]), Literal(module)
    ours = measure(lambda: infer(module, maps))
    eager = measure(lambda: infer(literal, maps))
    compiled = torch.compile(literal, fullgraph=True, dynamic=False)
    baselines = {"literal": eager, "torch.compile": measure(lambda: infer(compiled, maps))}
    yield Row(name, "2 MP", ours, baselines)
