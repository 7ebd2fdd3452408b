"""Choosing the model for an image, and restoring the image with it."""

import functools
import os
from dataclasses import replace

import torch
from torch import nn

from udclib.devices import pick_device, placed
from udclib.io import Photo, RawImage, from_tensor, to_tensor
from udclib.isp import PAPER_DOMAIN, Domain, Encoding
from udclib.messages import tell
from udclib.panels import Panel
from udclib.pipeline import conversion
from udclib.pipeline.options import Options
from udclib.pipeline.result import Result
from udclib.pipeline.running import Advance, Runner
from udclib.zoo import Restorer, as_restorer, list_pretrained, load_pretrained

Model = nn.Module | str | os.PathLike[str] | Panel
AUTO = "auto"
_BLIND = "dreudc-blind"
_NAME_ONE = "name a model from `udclib models` with -m (model=)."


class Engine:
    """A model, or the automatic choice of one, with its options. It is loaded once."""

    def __init__(self, model: Model, options: Options) -> None:
        self.options, self.device = options, pick_device(options.device, model)
        self.model: Restorer | None = None
        if isinstance(model, str) and model in list_pretrained():
            self.model = _zoo_model(model, self.device)
        elif model != AUTO:
            self.model = placed(as_restorer(model), self.device)

    def restore(
        self, image: Photo | RawImage, name: str, for_dng: bool, advance: Advance | None
    ) -> Result:
        """Restore one image, which notices call ``name``."""
        options = self.options
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            model = self.model or self._choose(image, name)
            if model is None and isinstance(image, Photo) and options.gain == 1:
                return Result(image, image.pixels, None, unchanged=True)
            run = Runner(model or _no_panel(image), self.device, options.precision, advance)
            domain = run.model.domain
            if isinstance(image, Photo):
                encoding = self._encoding_of(image, domain)
                pixels = conversion.restore_photo(image, run, encoding, options.gain)
                return Result(image, from_tensor(pixels), encoding)
            restored = conversion.restore_raw(image, run, options.gain)
            # Without a white balance a mosaic is no camera's: it gets the network's own output.
            encoding = options.encoding or ("srgb" if image.white_balance else domain.encoding)
            sensor = None
            if for_dng:
                sensor = from_tensor(conversion.to_sensor(restored, image, domain, options.gain))
            pixels = conversion.render(restored, image, domain, encoding)
        source = replace(image, white_balance=conversion.white_balance(image, domain))
        return Result(source, from_tensor(pixels), encoding, sensor)

    def _choose(self, image: Photo | RawImage, name: str) -> Restorer | None:
        from udclib.zoo.recognition import recognise

        if isinstance(image, Photo):
            pixels, outcome = image.pixels, "left as it is"
        else:
            gains = conversion.white_balance(image, PAPER_DOMAIN)
            # The recogniser knows the noise that this demosaicer leaves.
            pixels = replace(image, white_balance=gains).develop(method="malvar")
            outcome = "only developed"
        choice = recognise(to_tensor(pixels))
        if choice is None:
            tell(f"{name}: found no panel, so it is {outcome}. To restore it anyway, {_NAME_ONE}")
            return None
        if choice == _BLIND:
            advice = f"If you know the phone, {_NAME_ONE}"
            tell(f"{name}: found a panel, but does not know which; using {choice}. {advice}")
        else:
            tell(f"{name}: found a known panel; using {choice}.")
        return _zoo_model(choice, self.device)

    def _encoding_of(self, photo: Photo, domain: Domain) -> Encoding:
        # The automatic choice judges the values as stored. If they look like a linear capture,
        # they are one, whatever format it has been saved in.
        overruled = self.model is None and photo.encoding == "srgb"
        return self.options.encoding or (None if overruled else photo.encoding) or domain.encoding


@functools.cache
def _zoo_model(name: str, device: torch.device) -> Restorer:
    """Shared between calls, and never handed to the user."""
    return load_pretrained(name, device=device)


def _no_panel(image: Photo | RawImage) -> Restorer:
    is_bare = isinstance(image, RawImage) and image.white_balance is None
    return Restorer(None, PAPER_DOMAIN if is_bare else Domain("rgb"))
