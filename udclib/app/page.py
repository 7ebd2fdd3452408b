"""The page's controls, and what each one starts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from udclib.app.results import render
from udclib.app.work import AUTO, Outcome, Visit, Workshop
from udclib.zoo.cameras import CAMERAS

_AUTOMATIC = "Automatic"
_MODELS = {_AUTOMATIC: AUTO} | {camera.name: camera.checkpoints[0] for camera in CAMERAS}
_HOUR = 3600


def build_page(workshop: Workshop) -> gr.Blocks:
    """The whole page. Any change stops the work in hand, and starts it again."""
    with gr.Blocks(
        title="udclib", analytics_enabled=False, delete_cache=(_HOUR, 24 * _HOUR)
    ) as page:
        visit = gr.State(Visit(), delete_callback=workshop.discard)
        gr.Markdown("# Clear up your selfies\nFor phones whose camera is under the display.")
        with gr.Row():
            with gr.Column(scale=1, min_width=280):
                drop = gr.File(
                    label="Photos, raw files or videos", file_count="multiple", height=170
                )
                example = gr.Button("Try an example")
                phone = gr.Dropdown(list(_MODELS), label="Phone", filterable=False)
                strength = gr.Slider(
                    0,
                    1,
                    1,
                    step=0.05,
                    label="Strength",
                    elem_id="strength",
                    info="Lower keeps more texture and grain.",
                )
            with gr.Column(scale=3, min_width=280):
                status = gr.HTML("", elem_id="status", js_on_load=None)
                stop = gr.Button("Stop", visible=False)
                anyway = gr.Button("Restore anyway", variant="primary", visible=False)
                results = gr.HTML(
                    '<p class="empty">Before and after will appear here.</p>',
                    elem_id="results",
                    apply_default_css=False,
                    js_on_load=Path(__file__).with_name("viewer.js").read_text(encoding="utf-8"),
                )

        def order(visit: Visit, **changes: Any) -> None:
            visit.order, visit.is_stopped = replace(visit.order, **changes), False

        def take(visit: Visit, files: list[str] | None) -> None:
            """Returning None also empties the drop area for the next files."""
            visit.anyway = False
            order(visit, files=tuple(map(Path, files or ())))

        def take_example(visit: Visit) -> None:
            take(visit, [str(workshop.example())])

        def adjust(visit: Visit, phone: str, strength: float) -> None:
            order(visit, model=_MODELS[phone], strength=strength)

        def insist(visit: Visit) -> None:
            visit.anyway, visit.is_stopped = True, False

        def interrupt(visit: Visit) -> None:
            visit.is_stopped = True

        def restore(
            visit: Visit,
            progress: gr.Progress = gr.Progress(),  # noqa: B008 (Gradio looks for this default)
        ) -> Iterator[dict]:
            outcomes: list[Outcome] = []
            if visit.order.files:
                yield {stop: gr.Button(visible=True), anyway: gr.Button(visible=False)} | (
                    {} if visit.last == visit.order else {results: ""}
                )
            automatic = visit.order.model == AUTO
            for outcome in workshop.restore(visit, progress):
                outcomes.append(outcome)
                yield {results: render(outcomes, automatic)}
            left = sum(outcome.shows_no_panel for outcome in outcomes)
            label = "Restore anyway" + f" ({left} not recognised)" * (left < len(outcomes))
            yield {stop: gr.Button(visible=False), anyway: gr.Button(label, visible=left > 0)}

        quiet: dict = {"show_progress": "hidden", "api_visibility": "private"}
        settings = [visit, phone, strength]
        for change in (
            drop.upload(take, [visit, drop], drop, **quiet),
            example.click(take_example, visit, **quiet),
            anyway.click(insist, visit, **quiet),
            gr.on(
                [phone.change, strength.release],
                adjust,
                settings,
                trigger_mode="always_last",
                **quiet,
            ),
        ):
            change.success(
                restore,
                visit,
                [status, results, stop, anyway],
                show_progress_on=status,
                trigger_mode="multiple",
                concurrency_id="restore",
                api_visibility="private",
            )
        stop.click(interrupt, visit, **quiet)
    return page
