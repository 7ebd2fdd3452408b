"""Move the zoo's weights to the Hub, in public: ``python -m tools.publish_zoo OWNER``."""

import tempfile

import typer

from tools.zoo_index import write_index
from udclib.errors import UDCError
from udclib.zoo import publish
from udclib.zoo.config import WEIGHTS_FILE
from udclib.zoo.hub import Access, download
from udclib.zoo.index import HubEntry, packaged_folder, read_index


def publish_zoo(owner: str, overwrite: bool = False) -> None:
    """Move each packaged checkpoint to OWNER/<name>, and pin that commit in the zoo's index.

    The packaged weights are deleted once a fresh download equals them. config.json stays, for the
    card. After an interruption, a rerun with --overwrite does the rest.
    """
    index = read_index()
    for name in [name for name, entry in index.items() if entry is None]:
        repo, weights = f"{owner}/{name}", packaged_folder(name) / WEIGHTS_FILE
        commit = publish(name, repo, private=False, overwrite=overwrite)
        with tempfile.TemporaryDirectory() as cache:
            # Without a token, as users will fetch it.
            copy = download(repo, commit, Access(token=False, cache_dir=cache)) / WEIGHTS_FILE
            if copy.read_bytes() != weights.read_bytes():
                raise UDCError(f"The weights that came back from {repo} differ from {weights}.")
        index[name] = HubEntry(repo, commit)
        write_index(index)
        weights.unlink()
        print(f"{name} is now {repo} at {commit}")


if __name__ == "__main__":
    typer.run(publish_zoo)
