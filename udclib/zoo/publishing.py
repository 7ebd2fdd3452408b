"""Uploads to the Hugging Face Hub."""

import os
import tempfile
from pathlib import Path

from torch import nn

from udclib.errors import UDCError
from udclib.messages import tell
from udclib.zoo.card_text import render_card
from udclib.zoo.config import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, read_config
from udclib.zoo.hub import Access, download, hub_errors
from udclib.zoo.index import HubEntry, list_pretrained, packaged_folder, read_index, write_index
from udclib.zoo.loading import as_restorer

_PAGE = """\
---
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
    private: bool = False,
    token: str | None = None,
    overwrite: bool = False,
) -> str:
    """Upload a model and its card to the Hub as one commit, and return that commit's hash.

    Only ``config.json``, ``model.safetensors`` and ``README.md`` are sent. A repository that has
    any of them already is refused, unless ``overwrite``.
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    if repo.count("/") != 1:
        raise UDCError(f"Name the repository as OWNER/REPO, not '{repo}'.")
    files, api = _files(model, repo), HfApi(token=token)
    with hub_errors(repo):
        api.create_repo(repo, private=private, exist_ok=True)
        info = api.model_info(repo)
    if private and not info.private:
        raise UDCError(f"{repo} exists and is public, so nothing was uploaded as private.")
    if not overwrite and any(file.rfilename in files for file in info.siblings or ()):
        raise UDCError(f"{repo} holds a model or card already. Pass --overwrite (overwrite=True).")
    additions = [CommitOperationAdd(name, content) for name, content in files.items()]
    with hub_errors(repo):
        return api.create_commit(repo, additions, commit_message="Publish with udclib").oid


def publish_zoo(owner: str, *, token: str | None = None, overwrite: bool = False) -> None:
    """For maintainers: move each packaged checkpoint to ``owner/<name>`` on the Hub.

    The index then names that commit. The packaged weights are deleted once a fresh download equals
    them; ``config.json`` stays, for the card. After an interruption, a rerun does the rest.
    """
    index = read_index()
    for name in [name for name, entry in index.items() if entry is None]:
        repo, weights = f"{owner}/{name}", packaged_folder(name) / WEIGHTS_FILE
        commit = publish(name, repo, token=token, overwrite=overwrite)
        with tempfile.TemporaryDirectory() as cache:
            copy = download(repo, commit, Access(token, cache)) / WEIGHTS_FILE
            if copy.read_bytes() != weights.read_bytes():
                raise UDCError(f"The weights that came back from {repo} differ from {weights}.")
        index[name] = HubEntry(repo, commit)
        write_index(index)
        weights.unlink()
        tell(f"{name} is now {repo} at {commit}")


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
        card = render_card(repo, read_config(folder), from_zoo)
        files = {name: (folder / name).read_bytes() for name in (CONFIG_FILE, WEIGHTS_FILE)}
    return files | {CARD_FILE: _PAGE.format(card=card, repo=repo).encode()}
