"""``udclib models``."""

from typing import Annotated

import typer


def models(
    name: Annotated[
        str | None, typer.Argument(help="A zoo name or checkpoint folder: show its card.")
    ] = None,
) -> None:
    """List the pretrained models and the phones they suit, or show one's card."""
    from udclib.zoo import list_pretrained, model_card
    from udclib.zoo.cameras import CAMERAS
    from udclib.zoo.config import read_config
    from udclib.zoo.index import packaged_folder

    if name:
        print(model_card(name), end="")
        return
    names = list_pretrained()
    for each in names:
        print(each.ljust(max(map(len, names)) + 1), read_config(packaged_folder(each)).card.summary)
    rows = [("Phone or panel", "Model", "Tried on real captures")] + [
        (camera.name, checkpoint, f"yes: {camera.tried}" if camera.tried else "not tried")
        for camera in CAMERAS
        for checkpoint in camera.checkpoints
    ]
    print()
    for row in rows:
        print("{:27}{:17}{}".format(*row))
    print("\nFor one's scores, limits and terms: udclib models NAME")
