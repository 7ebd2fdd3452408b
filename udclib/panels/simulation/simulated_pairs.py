"""Writing simulated pairs of files."""

import os
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import torch

from udclib import isp
from udclib.atomic import refuse_existing
from udclib.errors import UDCError
from udclib.io import (
    Photo,
    RawImage,
    from_tensor,
    read_image,
    write_dng,
    write_image,
)
from udclib.messages import progress_bar
from udclib.panels.image_files import expand_folders, to_linear
from udclib.panels.lights import add_lights, boost_highlights
from udclib.panels.panel import Panel
from udclib.panels.scenes import auto_expose
from udclib.panels.simulation.family import PanelFamily
from udclib.panels.simulation.phones import load_family
from udclib.panels.simulation.simulator import simulate_pair

PathLike = str | os.PathLike[str]


def write_pairs(
    inputs: Iterable[PathLike],
    panel: PathLike | Panel | PanelFamily,
    output: PathLike,
    *,
    cfa: str | None = None,
    encoding: isp.Encoding | None = None,
    input_encoding: isp.Encoding | None = None,
    gain: float = 1.0,
    lights: bool = False,
    typical: bool = False,
    bit_depth: int = 8,
    seed: int = 0,
    overwrite: bool = False,
) -> list[tuple[Path, Path]]:
    """Simulate clean files and folders into ``output``/LQ and HQ, and return the pairs' paths.

    :param panel: Anything that `load_family` takes. Each image gets its own draw, decided by
        ``seed`` and its name, unless ``typical``.
    :param cfa: Write DNG mosaics in this order, with the DREUDC paper's white balance, not PNGs.
    :param encoding: That of the PNGs; by default the panel's.
    :param input_encoding: That of the photos; by default what they declare, or sRGB.
    :param lights: Brighten clipped highlights and add lamps, so that ordinary photos flare.
    """
    family, order = load_family(panel), isp.check_cfa(cfa) if cfa is not None else None
    if bit_depth not in (8, 16):
        raise UDCError(f"The bit depth must be 8 or 16, not {bit_depth}.")
    jobs = _plan(inputs, Path(output), ".dng" if order else ".png", overwrite)
    white_balance = isp.PAPER_DOMAIN.white_balance
    with progress_bar("Simulating", len(jobs)) as advance:
        for source, targets in jobs.items():
            name_seed = zlib.crc32(os.fsencode(f"{seed} {source.stem}"))
            generator = torch.Generator().manual_seed(name_seed)
            drawn = family.typical() if typical else family.sample(generator)
            stored_as = encoding or drawn.encoding
            image = read_image(source)
            scene = to_linear(image, input_encoding).clamp(min=0)
            is_hdr = isinstance(image, Photo) and image.hdr
            if is_hdr and stored_as != "reinhard":
                scene = auto_expose(scene)
            if lights:
                scene = add_lights(scene if is_hdr else boost_highlights(scene), None, generator)
            pair = simulate_pair(
                scene,
                drawn,
                encoding=stored_as,
                cfa=order,
                white_balance=white_balance,
                gain=gain,
                generator=generator,
            )
            # The panel is fixed to the sensor, so the files keep the stored orientation.
            for target, pixels in zip(targets, map(from_tensor, pair), strict=True):
                like: Photo | RawImage
                if order:
                    like = RawImage(pixels, order, white_balance, orientation=image.orientation)
                    write_dng(target, pixels, like, overwrite=overwrite)
                else:
                    like = Photo(pixels, encoding=stored_as, orientation=image.orientation)
                    write_image(target, pixels, like, bit_depth=bit_depth, overwrite=overwrite)
            advance()
    return list(jobs.values())


def _plan(
    inputs: Iterable[PathLike], output: Path, suffix: str, overwrite: bool
) -> dict[Path, tuple[Path, Path]]:
    """Each source's two files, all checked before the first is written."""
    sources = expand_folders(inputs)
    stem, count = Counter(source.stem.casefold() for source in sources).most_common(1)[0]
    if count > 1:
        twins = " and ".join(str(path) for path in sources if path.stem.casefold() == stem)
        raise UDCError(f"{twins} would be written to the same pair. Rename one.")
    jobs = {
        s: (output / "LQ" / (s.stem + suffix), output / "HQ" / (s.stem + suffix)) for s in sources
    }
    originals = {source.resolve() for source in sources}
    for targets in jobs.values():
        for target in targets:
            if target.resolve() in originals:
                raise UDCError(f"{target} is one of the inputs. Choose another output folder.")
            refuse_existing(target, overwrite)
    return jobs
