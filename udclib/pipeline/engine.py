"""Choosing the model for an image, and restoring the image with it."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from udclib import io
from udclib.devices import HOST, keep_forks_usable, pick_device, placed
from udclib.io import Photo, RawImage, from_tensor, to_tensor
from udclib.isp import PAPER_DOMAIN, Domain, Encoding
from udclib.messages import tell
from udclib.panels import Panel
from udclib.panels.inverse.precompensation import estimates_veil
from udclib.panels.profiles import MEASURED_PROFILES, load_panel
from udclib.pipeline import conversion
from udclib.pipeline.frame_choice import choose_framings, locate
from udclib.pipeline.framing import AS_IT_IS, Framing, Turn, parse_frame
from udclib.pipeline.options import Options
from udclib.pipeline.result import Result
from udclib.pipeline.running import Advance, Runner
from udclib.zoo import Restorer, as_restorer, list_pretrained, load_pretrained, recognition

Model = nn.Module | str | os.PathLike[str] | Panel
AUTO = "auto"
_BLIND = "dreudc-blind"
_NAME_ONE = "name a model from `udclib models` with -m (model=)."


class Engine:
    """A model, or the automatic choice of one, with its options. It is loaded once."""

    def __init__(self, model: Model, options: Options) -> None:
        keep_forks_usable()
        self.options, self.device = options, pick_device(options.device, model)
        self.is_automatic = model == AUTO
        #: Whether :attr:`model` holds for every image, even if it is None: no panel was found.
        self.is_settled = not self.is_automatic
        self.model: Restorer | None = None
        #: The checkpoint that was chosen automatically for the last image.
        self.choice: str | None = None
        #: Whether all images are framed as the first one is, as a video's are.
        self.keeps_framing = False
        self.framings: Sequence[Framing] | None = None
        if isinstance(model, str) and model in list_pretrained():
            self.model = _zoo_model(model, self.device)
        elif self.is_settled:
            self.model = placed(as_restorer(model), self.device)

    def settle(self, images: Iterable[Photo | RawImage], name: str) -> None:
        """Choose once, from ``images`` of one camera, for all that follow. A named model stays."""
        if not self.is_settled:
            choice = recognition.recognise_together(map(_as_recogniser_sees, images))
            self._adopt(choice, name, "nothing is restored")
            self.is_settled = True

    def restore(
        self, image: Photo | RawImage, name: str, for_dng: bool, advance: Advance | None
    ) -> Result:
        """Restore one image, which notices call ``name``."""
        if self.options.strip_private:
            image = io.without_private(image)
        is_photo = isinstance(image, Photo)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            if not self.is_settled:
                choice = _recognise(image)
                self._adopt(
                    choice, name, f"it is {'left as it is' if is_photo else 'only developed'}"
                )
            run = None
            if self.model is not None and self.options.strength > 0:
                run = Runner(self.model, self.device, self.options.precision, advance)
            if isinstance(image, Photo):
                return self._restore_photo(image, name, run)
            return self._restore_raw(image, name, run, for_dng)

    def _restore_photo(self, photo: Photo, name: str, run: Runner | None) -> Result:
        gain, strength = self.options.gain, self.options.strength
        if run is None and gain == 1:
            return Result(photo, photo.pixels, None, is_restored=False, is_input=True)
        encoding = self.encoding_of(photo)
        plain = Runner(Restorer(None, Domain("rgb", encoding)), HOST)
        framings = self._framings_of(photo, name, encoding) if run else AS_IT_IS
        if not framings:
            return self._restore_photo(photo, name, None)
        pixels = conversion.restore_photo(photo, run or plain, encoding, gain, framings)
        if run and strength < 1:
            pixels.lerp_(conversion.restore_photo(photo, plain, encoding, gain), 1 - strength)
        return Result(photo, from_tensor(pixels), encoding, is_restored=run is not None)

    def _restore_raw(self, raw: RawImage, name: str, run: Runner | None, for_dng: bool) -> Result:
        gain, strength = self.options.gain, self.options.strength
        # Without a white balance a mosaic is no camera's: it gets the model's own development.
        own = PAPER_DOMAIN if self.model is None else replace(self.model.domain, output="rgb")
        plain = Runner(Restorer(None, Domain("rgb") if raw.white_balance else own), HOST)
        encoding = self.options.encoding or plain.model.domain.encoding
        domain = (run or plain).model.domain
        framings = self._framings_of(raw, name, "linear") if run else AS_IT_IS
        if not framings:
            return self._restore_raw(raw, name, None, for_dng)
        restored, sensor = conversion.restore_raw(raw, run or plain, gain, framings), None
        if for_dng:
            sensor = (to_tensor(raw.pixels) * gain).clamp_(0, 1)
            if run:
                sensor.lerp_(conversion.to_sensor(restored, raw, domain, gain), strength)
        pixels = conversion.render(restored, raw, domain, encoding)
        if run and strength < 1:
            restored = conversion.restore_raw(raw, plain, gain)
            pixels.lerp_(
                conversion.render(restored, raw, plain.model.domain, encoding), 1 - strength
            )
        source = replace(raw, white_balance=conversion.white_balance(raw, domain))
        samples = None if sensor is None else from_tensor(sensor)
        return Result(source, from_tensor(pixels), encoding, samples, is_restored=run is not None)

    def _framings_of(
        self, image: Photo | RawImage, name: str, encoding: Encoding
    ) -> Sequence[Framing]:
        """How the frame relates to the one that the model's panel was measured on."""
        assert self.model is not None
        if self.framings is not None:
            return self.framings
        panel, x = self.model.panel, to_tensor(image.pixels)
        if panel is None or panel.frame_size is None or estimates_veil(self.model.stages):
            return [Framing(parse_frame(self.options.frame)[1] or Turn())]
        cfa = image.cfa if isinstance(image, RawImage) else None
        framings = choose_framings(x, encoding, cfa, panel, image.orientation, self.options.frame)
        measured = f"{panel.frame_size[1]} x {panel.frame_size[0]}"
        if not framings:
            tell(
                f"{name}: cannot tell whether it was cut or shrunk from the panel's frame of "
                f"{measured}, so it is not restored. State --frame crop or --frame resized."
            )
        elif len(framings) > 1:
            tell(
                f"{name}: cannot tell how it relates to the panel's frame of {measured}, so it "
                f"gets the mean of: {'; '.join(map(str, framings))}. State one with --frame."
            )
        elif self.options.frame == "auto" and not framings[0].is_direct(panel.frame_size):
            tell(f"{name}: taken as the panel's frame of {measured}, {framings[0].in_words()}.")
        if self.keeps_framing:
            self.framings = framings
        return framings

    def _adopt(self, choice: str | None, name: str, otherwise: str) -> None:
        """Use the recogniser's ``choice``, and say so."""
        if choice is None:
            tell(f"{name}: found no panel, so {otherwise}. To restore it anyway, {_NAME_ONE}")
        elif choice == _BLIND:
            advice = f"If you know the phone, {_NAME_ONE}"
            tell(f"{name}: found a panel, but does not know which; using {choice}. {advice}")
        else:
            tell(f"{name}: found a known panel; using {choice}.")
        self.choice, self.model = choice, _zoo_model(choice, self.device) if choice else None

    def encoding_of(self, photo: Photo) -> Encoding:
        """What the user says; else what the file says, unless its values tell otherwise."""
        native = "srgb" if self.model is None else self.model.domain.encoding
        if self.options.encoding or photo.encoding != "srgb" or native == "srgb":
            return self.options.encoding or photo.encoding or native
        # Any JPEG counts as sRGB. But if its values show a panel whose captures are stored in the
        # model's encoding, it is such a capture, whatever format it has been saved in.
        if self.is_automatic:
            return native
        choice = _recognise(photo)
        found = choice and _zoo_model(choice, self.device).domain.encoding
        return native if found == native else "srgb"


def _recognise(image: Photo | RawImage) -> str | None:
    """The recogniser's choice. It knows a measured panel only at its own scale and way up."""
    x = _as_recogniser_sees(image)
    choice, measured = recognition.recognise(x), _measured_panels()
    if choice in measured:
        return choice
    for name, panel in measured.items():
        (short, long), (height, width) = sorted(x.shape[2:]), sorted(panel.frame_size or (0, 0))
        could_be_it = long <= width and abs(long * height / (short * width) - 1) < 0.15
        framing = locate(x, panel) if could_be_it else None
        # Hot pixels belong to the sensor, which may also have taken photos with no panel.
        if framing and recognition.recognise(framing.into(x, panel.frame_size)) == name:
            return name
    return choice


@functools.cache
def _measured_panels() -> dict[str, Panel]:
    """The recogniser's panels that have hot pixels, by the name of the checkpoint for each."""
    names = [name for name in MEASURED_PROFILES if name in recognition.CHECKPOINTS]
    panels = {recognition.CHECKPOINTS[name]: load_panel(name) for name in names}
    return {name: panel for name, panel in panels.items() if panel.patterns is not None}


def _as_recogniser_sees(image: Photo | RawImage) -> Tensor:
    if isinstance(image, Photo):
        return to_tensor(image.pixels)
    gains = conversion.white_balance(image, PAPER_DOMAIN)
    # The recogniser knows the noise that this demosaicer leaves.
    return to_tensor(replace(image, white_balance=gains).develop(method="malvar"))


@functools.cache
def _zoo_model(name: str, device: torch.device) -> Restorer:
    """Shared between calls, and never handed to the user."""
    return load_pretrained(name, device=device)
