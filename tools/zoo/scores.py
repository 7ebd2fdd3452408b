"""How the scores on the zoo's cards are measured: through ``restore``, on unrounded floats."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib import isp, restore
from udclib.datasets import open_pairs
from udclib.evaluation import Scorer, lamp_zone
from udclib.panels import load_family, load_scene, simulate, simulate_pair
from udclib.panels.lights import add_lights
from udclib.panels.panel_file import MEASURED_PROFILES
from udclib.training.data.storing import as_stored
from udclib.zoo import Restorer, Score, as_restorer

Model = str | Restorer
Triples = Iterator[tuple[Tensor, Tensor, Tensor]]  # the input as RGB, the result, the truth


def real(data: Path, model: Model, folder: str, names: list[str], columns=slice(None)) -> Triples:
    for pair in open_pairs(data / "pairs" / folder).only(names):
        images = pair.lq, restore(pair.lq, model, progress=False), pair.hq
        yield tuple(image[..., columns] for image in images)


def zfold3_validation(data: Path, model: Model) -> Triples:
    names = open_pairs(data / "pairs/zfold3-small").names
    return real(
        data, model, "zfold3-small", sorted(names, key=lambda n: int(n.split("_")[1]))[-12:]
    )


def simulated(data: Path, model: Model, family: str) -> Triples:
    """Every other photo of those that no checkpoint was trained on, each through its own panel."""
    generator, domain = torch.Generator().manual_seed(0), isp.PAPER_DOMAIN
    # A measured panel's checkpoint keeps the calibration that it was trained for.
    panels = load_family(as_restorer(model).panel if family in MEASURED_PROFILES else family)
    for path in sorted((data / "photos").glob("gb82-*"))[::2]:
        scene, panel = load_scene(path), panels.sample(generator)
        if panel.encoding == "reinhard":
            scene = add_lights(
                F.interpolate(scene, panel.frame_size, mode="bilinear"), 4, generator
            )
        if panel.encoding != "srgb":
            capture, truth = simulate_pair(scene, panel, generator=generator)
            yield capture[0], restore(capture, model, progress=False)[0], truth[0]
        else:
            gains = domain.white_balance
            raw = simulate(scene, panel, cfa=domain.cfa, white_balance=gains, generator=generator)
            result = restore(raw, model, cfa=domain.cfa, progress=False)
            yield isp.paper_isp(raw)[0], result[0], isp.encode(scene, "srgb")[0]


def portrait_pairs(
    data: Path, family: str, lamps: bool, rounds: int = 1
) -> Iterator[tuple[Tensor, Tensor]]:
    """The validation portraits at 640 px, each through its own panel, stored as JPEGs."""
    for seed, path in enumerate(sorted((data / "faces").glob("*.jpg"))[-12:] * rounds):
        generator = torch.Generator().manual_seed(seed)
        scene = F.interpolate(load_scene(path), 640, mode="bilinear", antialias=True)
        panel = load_family(family).sample(generator)
        scene = add_lights(0.5 * scene, 4, generator) if lamps else scene
        capture, truth = simulate_pair(scene, panel, generator=generator)
        yield as_stored(capture[0], 92), truth[0]


def portraits(data: Path, model: Model, family: str, lamps: bool) -> Triples:
    for capture, truth in portrait_pairs(data, family, lamps):
        yield capture, restore(capture, model, progress=False), truth


STRIP = slice(1280, 1792)
SYNTH = "The three SYNTH pairs, which gave the PSF"
MEASURES: dict[str, Callable[[Path, Model], Triples]] = {
    "T-OLED validation strip": partial(real, folder="toled", names=["walnuts"], columns=STRIP),
    "P-OLED validation strip": partial(real, folder="poled", names=["pipes"], columns=STRIP),
    "Z Fold 3, 12 validation pairs": zfold3_validation,
    "Axon 20 validation photo, gains matched": partial(real, folder="axon20", names=["5"]),
    "Axon 30 figure crop, which informed the profile": partial(
        real, folder="dreudc-figure", names=["axon30"]
    ),
    "Z Fold 3 figure crop, which informed the profile": partial(
        real, folder="dreudc-figure", names=["zfold3"]
    ),
    **{
        f"13 unseen photos through the {family} family": partial(simulated, family=family)
        for family in ("toled", "poled", "axon30", "zfold3", "random", "axon20")
    },
    "Axon 20 validation photo, near lamps, gains matched": partial(
        real, folder="axon20", names=["5"]
    ),
    SYNTH: partial(real, folder="synth", names=["door", "hall", "yard"]),
    **{
        f"12 unseen portraits through the {family} family, {where}": partial(
            portraits, family=family, lamps=where == "near lamps"
        )
        for family in ("axon30", "zfold3", "random")
        for where in ("no lamps", "near lamps")
    },
}


def measure(data: Path, model: Model, what: str) -> Score:
    """The mean PSNR of ``model`` on one of `MEASURES`, beside the input's."""
    scorer = Scorer(match_gain="gains matched" in what)
    rows = []
    for before, after, truth in MEASURES[what](data, model):
        zone = lamp_zone(before) if "near lamps" in what else None
        if zone is None or zone.any():
            rows.append([scorer(image, truth, zone)["psnr"] for image in (before, after)])
    before, after = (round(statistics.fmean(column), 2) for column in zip(*rows, strict=True))
    is_simulated = "unseen" in what or what == SYNTH
    return Score("simulated" if is_simulated else "real", what, before, after)
