"""``udclib models``."""

from typing import Annotated

import typer


def models(
    name: Annotated[
        str | None, typer.Argument(help="A zoo name or checkpoint folder: show only its card.")
    ] = None,
) -> None:
    """List the pretrained models, with their cards."""
    from udclib.zoo import list_pretrained, model_card

    print("\n".join(model_card(each) for each in ([name] if name else list_pretrained())))
