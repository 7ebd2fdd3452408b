"""Time each checkpoint end to end through ``udclib.restore``, from 8-bit pixels in host memory.

``python -m benchmarks.gpu`` ends with this. To rehearse it without a GPU:
``python -m benchmarks.gpu.zoo --device cpu --size 96 128``.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from skimage import data

import udclib
from benchmarks.gpu.timings import busiest_kernels
from udclib import isp, panels
from udclib.kernels import fallback, fast_kernels

NAMES = {f"zoo {name}": name for name in udclib.list_pretrained()}
_PHONE_FRAME = 3000, 4000
_REPEATS = 5
_LEAST_AGREEMENT = 45  # dB, between the device's result and the CPU's


def time_zoo(
    names: Sequence[str], device: str, size: Sequence[int] | None = None, profile: bool = False
) -> bool:
    """Print a line for each checkpoint. Returns whether all agreed with the CPU, on the kernels."""
    agreed = True
    for name in names:
        model = udclib.load_pretrained(name, device=device)
        panel = model.panel or panels.load_panel("axon30")
        photo = _capture(panel, size or panel.frame_size or _PHONE_FRAME, model.domain.encoding)
        run = partial(udclib.restore, photo, model, device=device, progress=False)
        with fast_kernels(False):
            plain = _seconds(run)
        cells = [f"{_seconds(run) * 1e3:.1f} ms", f"plain {plain * 1e3:.1f} ms"]
        cells.append(f"bf16 {_seconds(partial(run, precision='bf16')) * 1e3:.1f} ms")
        if device != "cpu":
            torch.cuda.reset_peak_memory_stats(device)
            run()
            cells.append(f"peak {torch.cuda.max_memory_allocated(device) / 1e9:.2f} GB")
        error = np.mean((run().astype(np.float32) - run(device="cpu")) ** 2) / 255**2
        agreement = -10 * np.log10(max(error, 1e-10))
        agreed &= bool(agreement >= _LEAST_AGREEMENT)
        cells.append(f"{agreement:.0f} dB against the CPU (at least {_LEAST_AGREEMENT})")
        print(f"zoo {name}, {photo.shape[1]} x {photo.shape[0]}: {', '.join(cells)}", flush=True)
        if profile:
            print("   ", busiest_kernels(run), flush=True)
    return agreed and not fallback.failures


def _capture(panel: panels.Panel, size: Sequence[int], encoding: isp.Encoding) -> np.ndarray:
    picture = torch.from_numpy(data.coffee()).permute(2, 0, 1)[None] / 255
    scene = isp.decode(F.interpolate(picture, tuple(size), mode="bilinear"), "srgb")
    seeded = torch.Generator().manual_seed(0)
    capture = panels.simulate_pair(scene, panel, encoding=encoding, generator=seeded)[0]
    return (capture[0].permute(1, 2, 0) * 255).round().byte().contiguous().numpy()


def _seconds(run: Callable[[], object]) -> float:
    """The median after a first call. The result is in host memory, so the GPU has finished."""
    times = []
    for _ in range(1 + _REPEATS):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gpu.zoo", description=__doc__)
    parser.add_argument("models", nargs="*", default=NAMES.values())
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"))
    options = parser.parse_args()
    raise SystemExit(not time_zoo(options.models, options.device, options.size))
