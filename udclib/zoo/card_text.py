"""A model card as Markdown, for the terminal, the docs and the Hub."""

import os
from pathlib import Path

from udclib.isp import Domain
from udclib.zoo.checkpoint import describe
from udclib.zoo.config import CONFIG_FILE, CheckpointConfig, read_config
from udclib.zoo.index import list_pretrained, packaged_folder
from udclib.zoo.loading import load_pretrained

_NOT_THE_AUTHORS = (
    "These are not the weights of the DREUDC or SGSFormer authors, and not their papers' scores."
)


def model_card(source: str | os.PathLike[str]) -> str:
    """The Markdown card of anything that `load_pretrained` takes. The zoo's need no download."""
    if source in list_pretrained():
        return render_card(str(source), read_config(packaged_folder(str(source))), from_zoo=True)
    if os.path.isfile(Path(source, CONFIG_FILE)):  # noqa: PTH113 (Path raises on overlong names)
        return render_card(str(source), read_config(Path(source)))
    return render_card(str(source), describe(load_pretrained(source)))


def render_card(title: str, config: CheckpointConfig, from_zoo: bool = False) -> str:
    """Lay out a checkpoint's card. Scores on real and on simulated captures never share a list."""
    card = config.card
    facts = [f"Model: {_model_text(config)}", f"Input: {_domain_text(config.domain)}"]
    sections = {
        "": [*facts, f"Terms of the weights: {card.terms or 'not stated'}"],
        **{
            f"PSNR on {captures} captures": [
                f"{score.data}: {score.psnr:.2f} dB (input {score.input_psnr:.2f} dB)"
                for score in card.scores
                if score.captures == captures
            ]
            for captures in ("real", "simulated")
        },
        "Made from": [f"{source.name}: {source.terms}" for source in card.sources],
        "Limits": list(card.limits),
        "Notices": [*card.notices, *[_NOT_THE_AUTHORS] * from_zoo],
    }
    blocks = [f"## {title}", card.summary]
    for heading, items in sections.items():
        if items:
            blocks += [heading and f"{heading}:", "\n".join(f"- {item}" for item in items)]
    text = "\n\n".join(filter(None, blocks)) + "\n"
    # A stranger's card must not send control codes to the terminal.
    return "".join(c for c in text if c.isprintable() or c == "\n")


def _model_text(config: CheckpointConfig) -> str:
    # A panel's own stages are one step to the reader.
    names = {"dehazer": "a dehazer"} | dict.fromkeys(
        ("patterns", "veil", "core"), "pre-compensation"
    )
    steps = [names.get(stage.name, f"a {stage.name} stage") for stage in config.stages]
    parts = list(dict.fromkeys(steps))
    if config.network is not None:
        parts.append(f"{config.network.name} with {config.network.parameters:,} parameters")
    return ", then ".join(parts) or "development alone"


def _domain_text(domain: Domain) -> str:
    if domain.kind == "rgb":
        return f"{domain.encoding} RGB"
    gains = ", ".join(f"{gain:g}" for gain in domain.white_balance)
    output = "a mosaic" if domain.output == "raw" else f"{domain.encoding} RGB"
    return f"{domain.cfa} mosaic, white balance ({gains}); gives {output}"
