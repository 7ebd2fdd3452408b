"""Everything that the zoo trains. Each name has its recipe in ``recipes/NAME.toml``.

A recipe describes training from scratch, and calls another entry's weights ``runs/NAME``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.zoo.scores import MEASURES, SYNTH
from udclib.zoo import Card, Source

RECIPES = Path(__file__).with_name("recipes")


@dataclass(frozen=True)
class Entry:
    """One thing to train.

    :param card: That of a checkpoint that ships, without its scores.
    :param measures: The card's scores, by their names in ``MEASURES``.
    :param inside: For a stage: the checkpoint within which it ships.
    :param share: Its part of a leg's time, beside the others'.
    :param on_gpu: Changes to its recipe on a GPU.
    """

    card: Card | None = None
    measures: Sequence[str] = ()
    inside: str | None = None
    share: float = 1.0
    on_gpu: Mapping[str, Any] = field(default_factory=lambda: {"batch": 8, "crop": 256})


TOLED, POLED, ZFOLD3, AXON20, AXON30_CROP, ZFOLD3_CROP = list(MEASURES)[:6]
AXON20_LAMPS = "Axon 20 validation photo, near lamps, gains matched"
TERMS = "Non-commercial research, because of the sources below. See the package's NOTICE."

PHOTOS = Source("74 open photos", "CC0, public domain, CC BY 4.0 or Unsplash; see CREDITS.md")
OPEN_IMAGES = (
    PHOTOS,
    Source("60 portraits", "CC0"),
    Source("26 HDR panoramas from Poly Haven", "CC0"),
)
PHONE_SOURCES = (
    *OPEN_IMAGES,
    Source("28 Z Fold 3 pairs of UDC-SIT (Ahn et al., NeurIPS 2023)", "CC BY-NC-SA 4.0"),
    Source("Two Axon 20 photos (Feng et al., CVPR 2023)", "non-commercial"),
    Source("Two crops of a figure (Oh et al., ECCV 2024)", "non-commercial"),
)
AXON20_PSF = Source("The axon20 PSF, from SYNTH (Feng et al., CVPR 2021)", "research only")
PHONE_LIMITS = (
    "It was trained briefly, and has not converged.",
    "It keeps the capture's exposure and white balance.",
    "It reads the haze from the whole frame, so a crop gains less.",
    "What a lamp's flare has saturated is lost, and comes back smudged or faintly tinted.",
    "Long rays stay, and a lamp over about 30 pixels across can come out too small or ragged.",
    "Lights that saturate more than 64 pixels each way keep their glow, and lit signs much of it.",
)


def simulated(family: str) -> list[str]:
    return [name for name in MEASURES if f"through the {family} family" in name]


def oled(panel: str, network: str, limits: tuple[str, ...] = ()) -> Entry:
    title = f"{panel[0].upper()}-OLED"
    if panel == "poled":
        limits = ("Noise drowns fine texture, so skin and fur come out smooth.", *limits)
    card = Card(
        f"{network} behind pre-compensation, for the {title} benchmark's panel and rig.",
        TERMS,
        (
            PHOTOS,
            Source(
                "Two pairs a panel from the OLED benchmark (Zhou et al., CVPR 2021)",
                "research only",
            ),
        ),
        limits=(
            "The fixed patterns and the edges of the veil are right only for whole frames of "
            "2048 x 1024. Crops come out less well.",
            "It expects linear light, as that benchmark stores it.",
            "That benchmark filmed a monitor, so it has seen no lamps. "
            "It makes the flare of simulated ones worse.",
            *limits,
        ),
        notices=(
            f"Two of the {title} benchmark's images were trained on: one from its test split, "
            "as far as we know (less the validation strip), and one from its validation split. "
            "Scores on those splits are not strictly comparable with published ones.",
        ),
    )
    strip = TOLED if panel == "toled" else POLED
    return Entry(card, [strip, f"13 unseen photos through the {panel} family"])


PSEUDO_RAW = (
    "Its network sees a mosaic. Given RGB, the correction is added to the RGB itself, which scores "
    "a little above the papers' pseudo-raw setting.",
)
TABLE = {
    "flare": Entry(inside="dreudc-blind", on_gpu={"batch": 16}),
    "dehazer": Entry(inside="dreudc-blind", share=0.4, on_gpu={}),
    "flare-axon30": Entry(inside="dreudc-axon30", share=0.3, on_gpu={"batch": 16}),
    "dehazer-axon30": Entry(inside="dreudc-axon30", share=0.15, on_gpu={}),
    "flare-zfold3": Entry(inside="dreudc-zfold3", share=0.3, on_gpu={"batch": 16}),
    "dehazer-zfold3": Entry(inside="dreudc-zfold3", share=0.15, on_gpu={}),
    "dreudc-blind": Entry(
        Card(
            "A flare stage, a dehazer and DREUDC, for any panel. `udclib adapt` starts from it.",
            "Apache-2.0: commercial use is allowed. All of it was trained from scratch, on "
            "the open images below and on synthetic optics that rest on no measurement.",
            OPEN_IMAGES,
            limits=(
                *PHONE_LIMITS,
                "It must guess the haze and blur, so it gains less than an adapted model.",
            ),
        ),
        [ZFOLD3, AXON20, AXON20_LAMPS, AXON30_CROP, ZFOLD3_CROP, *simulated("random")],
    ),
    "dreudc-axon30": Entry(
        Card(
            "A flare stage, a dehazer and DREUDC, for the ZTE Axon 20 and 30.",
            TERMS,
            (*PHONE_SOURCES, AXON20_PSF),
            limits=(
                "It was trained on simulated captures. Of the Axon 30 itself, only one 128 x 128 "
                "crop stands behind it.",
                *PHONE_LIMITS,
                "For the authors' own weights, get axon.pth and encoder.pth from their page, "
                "put them in one folder, and call load_pretrained('axon.pth').",
            ),
        ),
        [AXON20, AXON20_LAMPS, AXON30_CROP, *simulated("axon30")],
    ),
    "dreudc-zfold3": Entry(
        Card(
            "A flare stage, a dehazer and DREUDC, for the Galaxy Z Fold 3.",
            TERMS,
            PHONE_SOURCES,
            limits=(
                "Its real pairs are shrunk to 319 x 446. Much of its gain there is from undoing "
                "that rig's dark corners, which it does at that size only.",
                "It lowers the score of the one crop from the DREUDC authors' rig.",
                *PHONE_LIMITS,
            ),
        ),
        [ZFOLD3, ZFOLD3_CROP, *simulated("zfold3")],
    ),
    "dreudc-toled": oled("toled", "DREUDC", PSEUDO_RAW),
    "dreudc-poled": oled("poled", "DREUDC", PSEUDO_RAW),
    "sgsformer-toled": oled("toled", "SGSFormer"),
    "sgsformer-poled": oled("poled", "SGSFormer"),
    "sgsformer-synth": Entry(
        Card(
            "SGSFormer behind a deconvolution, for the SYNTH benchmark of the ZTE Axon 20.",
            TERMS,
            (*OPEN_IMAGES, AXON20_PSF),
            limits=(
                "It expects that benchmark's files: 8 bits of x / (x + 0.25), and little noise. "
                "For the phone's own photos, use dreudc-axon30.",
                "It knows one of the benchmark's nine PSFs, as far as three pairs show it.",
                "Faint rays stay around small, very bright lamps.",
                'A square crop can pass for a shrunk frame, and then gains less. Say frame="crop".',
            ),
            notices=(
                "Three of SYNTH's pairs gave its PSF and its number of iterations, though its "
                "network never saw them. Leave them out of a comparison.",
            ),
        ),
        [SYNTH, *simulated("axon20")],
    ),
    "recogniser": Entry(share=0.4, on_gpu={"model.config.workers": 8}),
}
