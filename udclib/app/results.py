"""The results, as HTML."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

from udclib.app.gate import RESULTS
from udclib.app.work import ARCHIVE, Outcome
from udclib.zoo.cameras import BLIND, CAMERAS


def render(outcomes: Sequence[Outcome], automatic: bool) -> str:
    """A card for each file. ``automatic`` says whether the phone was left to be recognised."""
    cards = [_card(outcome, automatic) for outcome in outcomes]
    results = [outcome.result for outcome in outcomes if outcome.result]
    if len(results) > 1:
        archive = results[0].parents[1] / ARCHIVE
        cards.insert(0, _download(archive, f"Download all {len(results)}", "all"))
    return "".join(cards)


def _card(outcome: Outcome, automatic: bool) -> str:
    title = f"<h3>{escape(outcome.name)}</h3>"
    if outcome.result is None:
        return f'<article class="failed">{title}<p>{escape(outcome.cause or "")}</p></article>'
    before, after = map(_address, outcome.stills)
    layers = [f'<img src="{after}" alt="After">', f'<img src="{before}" alt="Before">']
    tools = '<label><input type="checkbox" class="full-size"> Full size</label>'
    if outcome.videos:
        # A browser that lacks the codec still shows the posters.
        original, restored = map(_address, outcome.videos)
        layers = [
            f'<video src="{restored}" poster="{after}" playsinline></video>',
            f'<video src="{original}" poster="{before}" playsinline muted></video>',
        ]
        tools += (
            '<button class="play">Play</button><input type="range" class="time" value="0" min="0"'
            ' max="1" step="any" aria-label="Time">'
        )
    return f"""<article>{title}<p>{escape(_finding(outcome, automatic))}</p>
        <div class="viewer"><div class="window"><div class="pair">{"".join(layers)}</div></div>
            <span class="tag">Before</span><span class="tag">After</span>
            <div class="divider" role="slider" tabindex="0" aria-valuenow="50"
                aria-label="Before and after"></div></div>
        <div class="tools">{tools}{_download(outcome.result, "Download")}</div></article>"""


def _finding(outcome: Outcome, automatic: bool) -> str:
    if outcome.model is None:
        return "No sign of a camera under a display was found, so this has not been restored."
    if outcome.forced:
        return "No sign of a camera under a display was found. Restored anyway."
    if not automatic:
        return "Restored for the phone that you chose."
    if outcome.model == BLIND:
        return "Recognised: a camera under a display, but not which phone."
    names = [camera.name for camera in CAMERAS if outcome.model in camera.checkpoints]
    return f"Recognised: {' or '.join(names)}."


def _download(file: Path, label: str, kind: str = "") -> str:
    return f'<a class="download {kind}" href="{_address(file)}" download>{label}</a>'


def _address(file: Path) -> str:
    served = next(folder for folder in file.parents if folder.name == RESULTS)
    return quote(file.relative_to(served.parent).as_posix())
