"""What a training run is made of. Each class is a table of the recipe's TOML file."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from udclib.datasets import Layout, Split
from udclib.errors import UDCError
from udclib.isp import CFA, Domain
from udclib.schema import Range
from udclib.training.simulated_table import Simulated
from udclib.training.source_table import Share, Source

_MAX_STEP_PIXELS = 128_000_000

Weight = Annotated[float, Range(0, 1e6)]
Beta = Annotated[float, Range(0, 0.9999)]
Column = Annotated[int, Range(0, 1 << 20)]


@dataclass(frozen=True)
class Model:
    """``[model]``: what is trained. Whatever is left out comes from ``start``.

    :param network: ``"dreudc"`` or ``"sgsformer"``; a stage, such as ``"dehazer"``; or
        ``"encoder"`` for the triplet loss.
    :param config: The arguments of the network's class. Over 250 million parameters are refused.
    :param start: A checkpoint to fine-tune: anything that ``load_pretrained`` opens. A ``config``
        with fewer blocks takes the first ones of each stage, and a raw DREUDC may become RGB.
    :param domain: What the input's and the output's numbers mean.
    :param residual: Whether the network learns a correction to the developed input.
    :param panel: The panel that pre-compensation undoes, or ``"none"``.
    :param dehazer: A dehazer's run or a checkpoint that holds one, or ``"none"``. It takes the
        place of the panel's veil. A new ``panel`` drops the one of ``start``.
    :param stages: The learned stages to put in front, in order. Each entry is a run or a
        checkpoint, for all of its own, or has a kind added: ``"dreudc-blind:dehazer"``.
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
    stages: Annotated[tuple[str, ...] | None, Range(0, 8)] = None

    def __post_init__(self) -> None:
        if self.network is None and self.config:
            raise UDCError("model.config needs model.network, whose arguments it holds.")


@dataclass(frozen=True, kw_only=True)
class Pairs(Source):
    """``[[pairs]]``: real captures with their ground truth.

    :param path: With ``layout``, ``subset``, ``split``, ``cfa``, and for bare mosaics and dumps
        the keys from ``black_level`` to ``packing``: see ``open_pairs``.
    :param second_subset: For the triplet loss, the same scenes through another panel.
    :param held_out: File stem to its first held-out column and the one after the last. Training
        never takes these pixels as targets; validation scores only them, in just these files
        unless ``only`` names others.
    :param masks: One picture, or a folder of them named like the pairs. Black is left out.
    :param register: Warp each ground truth onto its capture if they are more than 0.8 pixels apart,
        as calibration does. A pair that is off teaches blur.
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
    register: bool = False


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
    """``[optimizer]``: Muon and AdamW, and the learning rate that they share.

    :param muon: Train the hidden layers' matrices with Muon, which learns faster than AdamW.
    :param schedule: The way from ``rate`` to ``final_rate``. ``"cyclic"`` rises and falls between
        them, in ``cycles`` triangles.
    :param warmup: The share of the budget over which the rate rises from zero.
    :param clip: The gradient's largest norm, or 0 for any.
    :param average: The decay of the weights' moving average, or 0 for none.
    """

    rate: Share = 2e-3
    final_rate: Share = 1e-6
    schedule: Literal["cosine", "linear", "cyclic"] = "linear"
    cycles: Annotated[int, Range(1, 1_000_000)] = 10
    warmup: Share = 0.03
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    weight_decay: Share = 0.0
    clip: Weight = 1.0
    average: Annotated[float, Range(0, 0.99999)] = 0.999
    muon: bool = True


@dataclass(frozen=True)
class Speed:
    """``[speed]``: settings that change how a step is computed, but not what it computes.

    :param precision: ``"auto"`` is bf16 on a GPU or CPU that has it, and else fp32.
    :param compile: Compile the network's blocks, each kind and size once.
    :param cuda_graph: Replay each step as one CUDA graph, when one process trains on a GPU in
        bf16 or fp32.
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
    :param crop: The side of a crop. A step may have up to 128 million pixels.
    :param checkpoints: How often in the run the model is validated and saved.
    :param equalise: With the triplet loss, keep the encoder from going by colour and brightness. A
        third of the scenes get equal channel means, and in a third the panels exchange theirs.
    :param vgg_weights: A local file for the perceptual loss, in place of the download.
    """

    model: Model = field(default_factory=Model)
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
        if self.crop % 2:
            raise UDCError(f"crop must be even, to keep the Bayer phase, not {self.crop}.")
        if self.crops_per_step() * self.crop**2 > _MAX_STEP_PIXELS:
            raise UDCError(f"batch x accumulate x crop x crop is over {_MAX_STEP_PIXELS:,} pixels.")
        starts = [loss.start for loss in self.loss]
        if starts[:1] != [0] or starts != sorted(set(starts)):
            raise UDCError(f"The starts of [[loss]] must rise from 0, not be {starts}.")

    def crops_per_step(self, processes: int = 1) -> int:
        """The crops behind one change of the weights."""
        return self.batch * self.accumulate * processes
