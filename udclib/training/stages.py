"""The stages that a recipe's ``[model]`` puts in front of what is trained."""

from collections.abc import Sequence

from torch import nn

from udclib.errors import UDCError
from udclib.panels import Dehazer, Panel, Precompensation, load_panel
from udclib.panels.inverse.precompensation import PanelStage
from udclib.training.inputs import Inputs
from udclib.training.recipe import Model
from udclib.zoo import STAGES, Restorer


def build_stages(model: Model, start: Restorer | None, inputs: Inputs) -> list[nn.Module]:
    """The start's stages, with the changes of ``model.stages``, ``panel`` and ``dehazer``."""
    if model.stages is model.panel is model.dehazer is None:
        return list(start.stages) if start else []
    if model.stages is not None:
        learned = choose_stages(model.stages, inputs)
    else:
        learned = without_dehazer(learned_stages(start)) if start else []
    if model.dehazer is not None:
        learned = without_dehazer(learned)
        if model.dehazer != "none":
            learned += choose_stages([f"{model.dehazer}:dehazer"], inputs)
    panel = start.panel if start else None
    if model.panel is not None:
        panel = None if model.panel == "none" else load_panel(inputs.get(model.panel))
    return around_panel(learned, panel)


def around_panel(learned: Sequence[nn.Module], panel: Panel | None) -> list[nn.Module]:
    """A dehazer takes the place of the panel's veil. Other stages come before the panel's."""
    if panel is None:
        return list(learned)
    dehazer = next((stage for stage in learned if isinstance(stage, Dehazer)), None)
    return [*without_dehazer(learned), *Precompensation(panel, dehazer)]


def choose_stages(names: Sequence[str], inputs: Inputs) -> list[nn.Module]:
    """The learned stages of each checkpoint or, for ``checkpoint:kind``, those of that kind."""
    stages = []
    for name in names:
        checkpoint, kind = split_stage_name(name)
        found = learned_stages(inputs.model(checkpoint))
        found = [stage for stage in found if kind is None or isinstance(stage, STAGES[kind])]
        if not found:
            raise UDCError(f"{checkpoint} has no {kind or 'learned stage'}.")
        stages += found
    if len({type(stage) for stage in stages}) < len(stages):
        raise UDCError("model.stages names one kind of stage twice. Choose with checkpoint:kind.")
    return stages


def split_stage_name(name: str) -> tuple[str, str | None]:
    """The checkpoint and the kind of stage in an entry of ``model.stages``."""
    checkpoint, _, kind = name.rpartition(":")
    return (checkpoint, kind) if checkpoint and kind in STAGES else (name, None)


def learned_stages(model: Restorer) -> list[nn.Module]:
    """The stages that are not made from a panel."""
    if isinstance(model.network, Dehazer):  # as a dehazer's run of format 1 holds it
        return [model.network]
    return [stage for stage in model.stages if not isinstance(stage, PanelStage)]


def without_dehazer(stages: Sequence[nn.Module]) -> list[nn.Module]:
    """The stages that still hold when a measured panel's veil is undone."""
    return [stage for stage in stages if not isinstance(stage, Dehazer)]
