"""``udclib.restore``."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, TypeVar, Unpack, overload

import numpy as np
import torch
from PIL import Image, ImageFile
from torch import Tensor

from udclib import io
from udclib.devices import Precision, naming_out_of_memory
from udclib.errors import UDCError
from udclib.isp import Encoding
from udclib.pipeline.engine import AUTO, Engine, Model
from udclib.pipeline.options import Keywords, Options
from udclib.pipeline.outputs import check_target, file_identities, is_dng
from udclib.pipeline.progress import one_step, restoring_bar
from udclib.pipeline.result import Result
from udclib.pipeline.tensors import join_tensor, split_tensor
from udclib.video.containers import is_video

PathLike = str | os.PathLike[str]
Pixels = TypeVar("Pixels", Tensor, np.ndarray, Image.Image)
_LONG_WORK_PIXELS = 500_000


@overload
def restore(
    image: PathLike | io.Photo | io.RawImage,
    model: Model = ...,
    *,
    output: PathLike | None = ...,
    **options: Unpack[Keywords],
) -> np.ndarray: ...
@overload
def restore(
    image: Pixels, model: Model = ..., *, output: PathLike | None = ..., **options: Unpack[Keywords]
) -> Pixels: ...
def restore(
    image: PathLike | np.ndarray | Tensor | Image.Image | io.Photo | io.RawImage,
    model: Model = AUTO,
    *,
    output: PathLike | None = None,
    cfa: str | None = None,
    encoding: Encoding | None = None,
    device: torch.device | str | None = None,
    black_level: float | Sequence[float] | None = None,
    white_level: float | None = None,
    white_balance: Sequence[float] | Literal["auto"] | None = None,
    size: tuple[int, int] | str | None = None,
    bit_depth: int | None = None,
    packing: str | None = None,
    gain: float = 1.0,
    strength: float = 1.0,
    frame: str = "auto",
    strip_private: bool = False,
    precision: Precision = "fp32",
    quality: int = 95,
    overwrite: bool = False,
    progress: bool | Callable[[float], None] = True,
) -> np.ndarray | Tensor | Image.Image:
    """Restore a photo or a raw image that was taken through a display.

    The image is converted to the model's domain and back. Neither it nor the model is changed.

    :param image: A path; an array (H x W or H x W x C); a tensor (H x W, C x H x W or a batch); a
        PIL image; or what `udclib.io.read_image` returns.
    :param model: A module, or anything that :func:`load_pretrained` takes. ``"auto"`` recognises
        the panel and says what it found. If it finds none, a photo comes back unchanged and a raw
        is only developed.
    :param output: Also write the result there, with the input's metadata. The suffix picks the
        format; ``.dng`` gives a raw file for a raw input.
    :param cfa: The Bayer order of a one-channel mosaic, or ``"grey"`` for a grey photo.
    :param encoding: How the values store light: ``"srgb"``, ``"linear"`` or ``"reinhard"``. By
        default what the file says, else the model's. For a raw input, that of the result.
    :param device: By default a GPU, if there is one.
    :param black_level: Of a mosaic, in counts: one number, or four for the 2x2 positions.
    :param white_level: Of a mosaic: the count at saturation.
    :param white_balance: R, G and B gains for a raw input, or ``"auto"``.
    :param size: A headerless dump's ``(width, height)``.
    :param bit_depth: The sensor's, for a dump or a mosaic.
    :param packing: A dump's ``"uint8"``, ``"uint16"`` or ``"mipi"``.
    :param gain: Multiplies the light before restoring, for rigs with a fixed exposure.
    :param strength: From 0, which gives the input, to 1. Lower values keep more of the capture's
        own texture and grain, and more of its haze.
    :param frame: How the image relates to the frames that a panel was measured on, if that is not
        to be worked out: ``"resized"`` or ``"crop"``; ``"unturned"``, ``"turned-left"``,
        ``"turned-right"`` or ``"upside-down"``; ``"mirrored"``. Join them with commas.
    :param strip_private: Remove GPS, place names, serial numbers and maker notes.
    :param precision: ``"bf16"`` and ``"fp16"`` are faster on hardware that has them.
    :param quality: Of a JPEG, WebP or HEIC ``output``, from 1 to 100.
    :param overwrite: Replace an existing ``output``. The input is never replaced.
    :param progress: Show a bar for large images, on a terminal. A function is called instead, with
        the share of an image that has just been done.
    :return: For a path, a raw image or a mosaic: float32 RGB in [0, 1], H x W x 3 and upright
        (channels first for a tensor). Any other image comes back as the same kind, dtype and size.
    """
    keywords = {k: v for k, v in locals().items() if k in Keywords.__optional_keys__}
    options = Options(**keywords)
    target = None if output is None else Path(output)
    origin = Path(image) if isinstance(image, str | os.PathLike) else None
    if origin is not None and is_video(origin):
        raise UDCError(
            f"{origin} is a video. Use udclib.restore_files(video, output) to write it, or "
            "udclib.restore_frames(video) for its frames."
        )
    if target is not None:
        check_target(target, file_identities(_files_behind(image)), overwrite)
    engine = Engine(model, options)
    with naming_out_of_memory():
        if isinstance(image, Tensor):
            return _restore_tensor(image, engine, target)
        if isinstance(image, np.ndarray | Image.Image):
            return _restore_array(image, engine, target, "The image")
        if origin is not None:
            source = io.read_image(origin, **options.for_files)
            return _restore_one(source, engine, target, str(origin), origin).upright()
        if isinstance(image, io.Photo | io.RawImage):
            return _restore_one(image, engine, target, "The image").upright()
    raise UDCError(
        f"An image is a path, an array, a tensor or a PIL image, not {type(image).__name__}. "
        "For many files, use udclib.restore_files."
    )


def _files_behind(image: object) -> list[PathLike]:
    match image:
        case str() | os.PathLike():
            return [image]
        case np.memmap(filename=name) | ImageFile.ImageFile(filename=name) if name:
            return [os.fsdecode(name)]
    return []


def _restore_tensor(tensor: Tensor, engine: Engine, target: Path | None) -> Tensor:
    arrays = split_tensor(tensor)
    if target is not None and len(arrays) > 1:
        raise UDCError(f"One output cannot hold a batch of {len(arrays)} images.")
    names = [f"Image {i}" for i in range(len(arrays))] if tensor.ndim == 4 else ["The image"]
    restored = [
        np.asarray(_restore_array(array, engine, target, name))
        for array, name in zip(arrays, names, strict=True)
    ]
    return join_tensor(restored, tensor, from_mosaic=restored[0].shape != arrays[0].shape)


def _restore_array(
    image: np.ndarray | Image.Image, engine: Engine, target: Path | None, name: str
) -> np.ndarray | Image.Image:
    source = io.from_array(image, **engine.options.for_arrays)
    result = _restore_one(source, engine, target, name)
    if not isinstance(result.source, io.Photo):
        return result.upright()
    # A PIL image's copy would keep its metadata.
    if result.is_input and not (engine.options.strip_private and isinstance(image, Image.Image)):
        return image.copy()
    return io.to_array(result.pixels, result.source)


def _restore_one(
    source: io.Photo | io.RawImage,
    engine: Engine,
    target: Path | None,
    name: str,
    origin: Path | None = None,
) -> Result:
    if target is not None:
        io.check_output(target, source)
    is_long = source.pixels.shape[0] * source.pixels.shape[1] >= _LONG_WORK_PIXELS
    wanted = engine.options.progress if is_long or callable(engine.options.progress) else False
    with restoring_bar(1, wanted) as bar, one_step(bar) as advance:
        result = engine.restore(source, name, target is not None and is_dng(target), advance)
    if target is not None:
        result.write(target, engine.options, origin)
    return result
