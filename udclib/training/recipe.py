"""What a training run is made of. Each class is a table of the recipe's TOML file."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from udclib.datasets import Layout, Split
from udclib.errors import UDCError
from udclib.isp import CFA, Domain, Encoding
from udclib.schema import Range

_MAX_STEP_PIXELS = 128_000_000

Share = Annotated[float, Range(0, 1)]
Weight = Annotated[float, Range(0, 1e6)]
Side = Annotated[int, Range(16, 8192)]
Factor = Annotated[float, Range(1 / 16, 16)]
Scale = Annotated[float, Range(0.01, 8)]
Shrink = Annotated[float, Range(1, 16)]
Sigma = Annotated[float, Range(0, 4)]
Beta = Annotated[float, Range(0, 0.9999)]
Stops = Annotated[float, Range(-12, 12)]
Quality = Annotated[int, Range(1, 100)]
Column = Annotated[int, Range(0, 1 << 20)]


@dataclass(frozen=True)
class Model:
    """``[model]``: what is trained. Whatever is left out comes from ``start``.

    :param network: ``"dreudc"``, ``"sgsformer"``, ``"dehazer"``, or ``"encoder"`` for the triplet
        stage.
    :param config: The arguments of the network's class.
    :param start: A checkpoint to fine-tune: anything that ``load_pretrained`` opens. A ``config``
        with fewer blocks takes the first ones of each stage, and a raw DREUDC may become RGB.
    :param domain: What the input's and the output's numbers mean.
    :param residual: Whether the network learns a correction to the developed input.
    :param panel: The panel that pre-compensation undoes, or ``"none"``.
    :param dehazer: A dehazer's run or a checkpoint that holds one, or ``"none"``. It takes the
        place of the panel's veil. A new ``panel`` drops the one of ``start``.
    :param encoder: A triplet run, whose encoder DREUDC takes, or ``"none"``.
    :param freeze_encoder: By default an encoder is frozen if it has been trained before.
    """

    network: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    start: str | None = None
    domain: Domain | None = None
    residual: bool | None = None
    panel: str | None = None
    encoder: str | None = None
    freeze_encoder: bool | None = None
    dehazer: str | None = None

    def __post_init__(self) -> None:
        if self.network is None and (self.start is None or self.config):
            raise UDCError("[model] needs a network, or a start without a config.")


@dataclass(frozen=True, kw_only=True)
class Source:
    """What both kinds of data have.

    :param weight: Its part in the mixture.
    :param only: Use just the files with these stems; ``*`` and ``?`` are wildcards.
    :param leave_out: Never use the files with these stems.
    :param encoding: How RGB files store light. By default a simulated one follows its panel, and a
        real one its colour tag or else the model.
    :param pool: Whole frames that are held at once. By default they take about 1 GB.
    :param reuse: How often a pixel is cropped, on average, before its frame is replaced.
    :param augment: ``"flips"``, or ``"turns"`` for quarter turns too. Both change the direction of
        a panel's blur, so use them only if it has none.
    """

    weight: Annotated[float, Range(1e-6, 1e6)] = 1.0
    only: tuple[str, ...] = ()
    leave_out: tuple[str, ...] = ()
    encoding: Encoding | None = None
    pool: Annotated[int | None, Range(1, 100_000)] = None
    reuse: Annotated[float, Range(0.01, 1e6)] = 4.0
    augment: Literal["none", "flips", "turns"] = "none"


@dataclass(frozen=True, kw_only=True)
class Pairs(Source):
    """``[[pairs]]``: real captures with their ground truth.

    :param path: With ``layout``, ``subset``, ``split``, ``cfa``, and for bare mosaics and dumps
        the keys from ``black_level`` to ``packing``: see ``open_pairs``.
    :param second_subset: For the triplet stage, the same scenes through another panel.
    :param held_out: File stem to its first held-out column and the one after the last. Training
        never takes these pixels as targets; validation scores only them, in just these files
        unless ``only`` names others.
    :param masks: One picture, or a folder of them named like the pairs. Black is left out.
    """

    path: str = "."
    layout: Layout = "folders"
    subset: str | None = None
    second_subset: str | None = None
    split: Split = "train"
    cfa: CFA | None = None
    black_level: float | tuple[float, ...] | None = None
    white_level: float | None = None
    size: str | None = None
    bit_depth: int | None = None
    packing: str | None = None
    held_out: dict[str, tuple[Column, Column]] = field(default_factory=dict)
    masks: str | None = None


@dataclass(frozen=True, kw_only=True)
class Simulated(Source):
    """``[[simulated]]``: clean photos, degraded as whole frames. A pair of numbers is a range.

    :param panels: Profiles, panel files or ``"random"``. Each frame draws one of them, and a panel
        from its family. The triplet stage draws two.
    :param photos: Folders of clean photos and HDR panoramas.
    :param frame: Height and width. By default the panel's own, or else 512 x 512.
    :param panel_scale: Replaces the ``scale`` of a range of panels, so that a small frame can stand
        for the thumbnail of a large one.
    :param tile: Fill a frame with different scenes of this size, rather than enlarge one photo.
    :param vary: Vary the scenes' exposure, contrast, saturation and white balance.
    :param exposure: Stops by which a scene is then brightened.
    :param gamma: The power to which its linear light is raised.
    :param soften: The standard deviation, in pixels, of the lens's own blur, which the ground
        truth has too.
    :param swap_share: The share of scenes whose colour channels are shuffled.
    :param lights_share: The share of photos that get lights far above the clipping level. With 0,
        panoramas are not used either.
    :param clean_share: The share of frames that are not degraded at all.
    :param raw_share: The share of frames that reach a raw model as the sensor's mosaic. The rest
        pass through an 8-bit RGB file, and are mosaicked again.
    :param shoulder_share: The share of those files whose highlights roll off, by x / (x + 0.25), as
        a phone's do. They are still taken to be in the plain encoding.
    :param jpeg_share: The share of those files that are JPEGs, of ``jpeg_quality``.
    :param shrink: The factor by which such a file and its target are made smaller.
    :param keep_white: Make the target white wherever the capture is saturated. The scene is lost
        there, and a network that is asked for it learns to paint lamps grey.
    :param kept_flare: The share of the flare of lights above white that stays in the target. Their
        strength must be guessed, and a network that aims at none rings them with dark blotches.
    :param kept_wider: The base's error, blurred by this many pixels, stays in the target. A crop
        holds no evidence of such errors, so a network would guess them from the scene's colours.
    :param frames: In validation, the number of frames.
    """

    panels: Annotated[tuple[str, ...], Range(1, 100)]
    photos: Annotated[tuple[str, ...], Range(1, 100)] = ("photos",)
    frame: tuple[Side, Side] | None = None
    panel_scale: tuple[Scale, Scale] | None = None
    tile: tuple[Side, Side] | None = None
    vary: bool = True
    exposure: tuple[Stops, Stops] = (0.0, 0.0)
    gamma: tuple[Factor, Factor] = (1.0, 1.0)
    soften: tuple[Sigma, Sigma] = (0.0, 0.0)
    swap_share: Share = 0.0
    lights_share: Share = 0.0
    clean_share: Share = 0.0
    raw_share: Share = 0.0
    shoulder_share: Share = 0.0
    jpeg_share: Share = 0.0
    jpeg_quality: tuple[Quality, Quality] = (75, 98)
    shrink: tuple[Shrink, Shrink] = (1.0, 1.0)
    keep_white: bool = False
    kept_flare: Share = 0.0
    kept_wider: Annotated[float | None, Range(1, 1024)] = None
    frames: Annotated[int, Range(1, 1000)] = 8


@dataclass(frozen=True)
class Validation:
    """``[[validation.pairs]]`` and ``[[validation.simulated]]``, scored as whole frames."""

    pairs: tuple[Pairs, ...] = ()
    simulated: tuple[Simulated, ...] = ()


@dataclass(frozen=True)
class Loss:
    """``[[loss]]``: the weights of the terms, from the share ``start`` of the budget on.

    :param clipped: Do not count an output above white as an error where the target is white.
    """

    start: Share = 0.0
    l1: Weight = 0.0
    l2: Weight = 0.0
    psnr: Weight = 0.0
    ssim: Weight = 0.0
    perceptual: Weight = 0.0
    clipped: bool = False

    def __post_init__(self) -> None:
        if not (self.l1 or self.l2 or self.psnr or self.ssim or self.perceptual):
            raise UDCError("Each [[loss]] needs a weight for l1, l2, psnr, ssim or perceptual.")


@dataclass(frozen=True)
class Optimizer:
    """``[optimizer]``: AdamW and its learning rate.

    :param muon: Train the hidden layers' matrices with Muon, which learns faster in short runs.
    :param schedule: The way from ``rate`` to ``final_rate``. ``"cyclic"`` rises and falls between
        them, in ``cycles`` triangles.
    :param warmup: The share of the budget over which the rate rises from zero.
    :param clip: The gradient's largest norm, or 0 for any.
    :param average: The decay of the weights' moving average, or 0 for none.
    """

    rate: Share = 1e-3
    final_rate: Share = 1e-6
    schedule: Literal["cosine", "linear", "cyclic"] = "cosine"
    cycles: Annotated[int, Range(1, 1_000_000)] = 10
    warmup: Share = 0.03
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    weight_decay: Share = 0.0
    clip: Weight = 1.0
    average: Annotated[float, Range(0, 0.99999)] = 0.999
    muon: bool = False


@dataclass(frozen=True)
class Speed:
    """``[speed]``: settings that change how a step is computed, but not what it computes.

    :param precision: ``"auto"`` is bf16 on a GPU or CPU that has it, and else fp32.
    :param compile: Compile the network's blocks, each kind and size once.
    :param cuda_graph: Replay each step as one CUDA graph, when one process trains on a GPU
        without accumulation.
    """

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False
    cuda_graph: bool = False


@dataclass(frozen=True)
class Recipe:
    """A whole training run. It ends after ``steps`` or ``minutes``, whichever comes first.

    :param minutes: Wall time, from the call to the last file written.
    :param batch: Crops that one process takes at once.
    :param accumulate: Batches per step.
    :param crop: The side of a crop.
    :param checkpoints: How often in the run the model is validated and saved.
    :param equalise: In the triplet stage, keep the encoder from going by colour and brightness. A
        third of the scenes get equal channel means, and in a third the panels exchange theirs.
    :param vgg_weights: A local file for the perceptual loss, in place of the download.
    """

    model: Model
    steps: Annotated[int | None, Range(1, 1e9)] = None
    minutes: Annotated[float | None, Range(0.001, 1e6)] = None
    seed: Annotated[int, Range(0, 2**32 - 1)] = 0
    batch: Annotated[int, Range(1, 1024)] = 8
    accumulate: Annotated[int, Range(1, 256)] = 1
    crop: Annotated[int, Range(16, 2048)] = 128
    checkpoints: Annotated[int, Range(1, 100_000)] = 10
    equalise: bool = False
    vgg_weights: str | None = None
    pairs: tuple[Pairs, ...] = ()
    simulated: tuple[Simulated, ...] = ()
    validation: Validation = Validation()
    loss: Annotated[tuple[Loss, ...], Range(1, 100)] = (Loss(l1=1.0),)
    optimizer: Optimizer = Optimizer()
    speed: Speed = Speed()

    def __post_init__(self) -> None:
        if self.steps is None and self.minutes is None:
            raise UDCError("A recipe needs a budget: steps or minutes.")
        if not (self.pairs or self.simulated):
            raise UDCError("A recipe needs data: [[pairs]] or [[simulated]].")
        if self.crop % 2:
            raise UDCError(f"crop must be even, to keep the Bayer phase, not {self.crop}.")
        if self.batch * self.accumulate * self.crop**2 > _MAX_STEP_PIXELS:
            raise UDCError(f"batch x accumulate x crop x crop is over {_MAX_STEP_PIXELS:,} pixels.")
        starts = [loss.start for loss in self.loss]
        if starts[:1] != [0] or starts != sorted(set(starts)):
            raise UDCError(f"The starts of [[loss]] must rise from 0, not be {starts}.")
