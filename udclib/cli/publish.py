"""``udclib publish``."""

from typing import Annotated

import typer


def publish(
    model: Annotated[str, typer.Argument(help="A checkpoint folder, zoo name or panel file.")],
    repo: Annotated[str, typer.Argument(metavar="OWNER/REPO", help="Created if it is missing.")],
    private: Annotated[
        bool, typer.Option("--private/--public", help="Who may see a new repository.")
    ] = True,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a model that is there already.")
    ] = False,
) -> None:
    """Upload a model and its card to the Hugging Face Hub.

    The token comes from HF_TOKEN or `hf auth login`.
    """
    from udclib import zoo

    commit = zoo.publish(model, repo, private=private, overwrite=overwrite)
    print(f"Published {repo} at {commit}")
