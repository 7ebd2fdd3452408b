"""Uploads to the Hugging Face Hub."""

import os
import re
import tempfile
from pathlib import Path

from torch import nn

from udclib.errors import UDCError
from udclib.messages import tell
from udclib.zoo.card_text import render_card
from udclib.zoo.config import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, read_config
from udclib.zoo.hub import hub_errors
from udclib.zoo.index import list_pretrained, packaged_folder
from udclib.zoo.loading import as_restorer

# The Hub's identifiers for the licences that weights commonly have.
_LICENCES = (
    *("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "gpl-3.0", "agpl-3.0", "cc0-1.0"),
    *(f"cc-by{kind}-4.0" for kind in ("", "-sa", "-nd", "-nc", "-nc-sa", "-nc-nd")),
)
_PAGE = """\
---
{licence}
library_name: udclib
pipeline_tag: image-to-image
tags:
- under-display-camera
- image-restoration
---

{card}
## Use

```python
import udclib

udclib.restore("selfie.jpg", "{repo}", output="restored.jpg")
```
"""


def publish(
    model: nn.Module | str | os.PathLike[str],
    repo: str,
    *,
    private: bool = True,
    token: str | None = None,
    overwrite: bool = False,
) -> str:
    """Upload a model and its card to the Hub as one commit, and return that commit's hash.

    Only ``config.json``, ``model.safetensors`` and ``README.md`` are sent. A repository that has
    any of them already is refused, unless ``overwrite``.

    :param private: A panel's profile can be a trade secret, so a new repository is private, and a
        public one is refused, unless this is false. No repository's visibility is ever changed.
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    if repo.count("/") != 1:
        raise UDCError(f"Name the repository as OWNER/REPO, not '{repo}'.")
    files, api = _files(model, repo), HfApi(token=token)
    with hub_errors(repo):
        api.create_repo(repo, private=private, exist_ok=True)
        info = api.model_info(repo)
    if private and not info.private:
        raise UDCError(
            f"{repo} exists and is public, so nothing was uploaded. To publish there for all to "
            "see, pass --public (private=False)."
        )
    if info.private and not private:
        tell(f"{repo} is private, and stays so. Its settings on the Hub can make it public.")
    if not overwrite and any(file.rfilename in files for file in info.siblings or ()):
        raise UDCError(f"{repo} holds a model or card already. Pass --overwrite (overwrite=True).")
    additions = [CommitOperationAdd(name, content) for name, content in files.items()]
    with hub_errors(repo):
        return api.create_commit(repo, additions, commit_message="Publish with udclib").oid


def _licence(terms: str) -> str:
    """The card's metadata for these terms: the Hub's own identifier, or else "other"."""
    if (name := _slug(terms)) in _LICENCES:
        return f"license: {name}"
    if not terms:
        return "license: unknown"
    name = _slug(re.split(r"[,.;(](?!\d)", terms)[0])  # the card's text has the terms in full
    if name in ("", *_LICENCES):  # a known licence with conditions is not that licence
        name = "see-model-card"
    return f'license: other\nlicense_name: "{name}"'


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower())[:60].strip("-.")


def _files(model: nn.Module | str | os.PathLike[str], repo: str) -> dict[str, bytes]:
    restorer = as_restorer(model)  # nothing is published that does not load
    from_zoo = model in list_pretrained()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if not isinstance(model, nn.Module):
            stored = packaged_folder(str(model)) if from_zoo else Path(model)
            # A checkpoint on disk goes byte for byte, and so keeps its precision.
            folder = stored if (stored / WEIGHTS_FILE).is_file() else folder
        if folder == Path(temporary):
            restorer.save(folder)
        config = read_config(folder)
        files = {name: (folder / name).read_bytes() for name in (CONFIG_FILE, WEIGHTS_FILE)}
    card, licence = render_card(repo, config, from_zoo), _licence(config.card.terms)
    return files | {CARD_FILE: _PAGE.format(card=card, licence=licence, repo=repo).encode()}
