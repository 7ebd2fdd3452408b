"""Phones and panels by the names on the box, each with the checkpoints that suit it."""

from dataclasses import dataclass

BLIND = "dreudc-blind"


@dataclass(frozen=True)
class Camera:
    """``checkpoints`` has the best first. ``tried`` names the real captures that it has met."""

    name: str
    checkpoints: tuple[str, ...]
    tried: str | None = None


# A checkpoint for one panel harms another's captures, so a maker's later panels get the blind one.
_UNTRIED = (
    "Samsung Galaxy Z Fold4",
    "Samsung Galaxy Z Fold5",
    "Samsung Galaxy Z Fold6",
    "ZTE Axon 40 Ultra",
    "nubia Z50 Ultra",
    "nubia Z60 Ultra",
    "Xiaomi MIX 4",
)
CAMERAS = (
    Camera("ZTE Axon 20 5G", ("dreudc-axon30",), "3 photos"),
    Camera("ZTE Axon 30 5G", ("dreudc-axon30",), "only one small crop through its panel"),
    Camera("Samsung Galaxy Z Fold3 5G", ("dreudc-zfold3",), "40 shrunk photos through its panel"),
    *(Camera(name, (BLIND,)) for name in _UNTRIED),
    Camera("Another phone", (BLIND,)),
    Camera("T-OLED benchmark panel", ("sgsformer-toled", "dreudc-toled"), "2 captures"),
    Camera("P-OLED benchmark panel", ("dreudc-poled", "sgsformer-poled"), "2 captures"),
    Camera("SYNTH benchmark", ("sgsformer-synth",), "only its 3 simulated pairs"),
)
