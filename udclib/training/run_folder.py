"""What a run keeps on disk: its model, and under ``training/`` its state and its logs."""

import contextlib
import dataclasses
import importlib.util
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from udclib.atomic import atomic_file
from udclib.errors import UDCError
from udclib.schema import Range, parse
from udclib.training.migration import drop_removed_keys, with_earlier_defaults
from udclib.training.recipe import Recipe
from udclib.training.source_table import Share

FORMAT_VERSION = 2
# How the batch is split and computed, and how long it takes, may change between machines.
_FREE_KEYS = ("batch", "accumulate", "speed", "checkpoints", "vgg_weights", "minutes")


@dataclass(frozen=True)
class Checkpoint:
    """Where a run stood when it was saved.

    :param progress: The share of the budget that was spent.
    :param loss: The mean of the latest steps.
    :param psnr: The mean over the validation frames in dB, if the recipe has any.
    """

    step: Annotated[int, Range(0, 2**62)]
    progress: Share
    seconds: Annotated[float, Range(0, 1e12)]
    loss: float | None = None
    psnr: float | None = None


@dataclass(frozen=True)
class Header:
    """All of a run's state but its tensors."""

    format_version: int
    recipe: Recipe
    crops_per_step: int
    history: Annotated[tuple[Checkpoint, ...], Range(1, 10**6)]


class RunFolder:
    """Reads and writes the state of one run: tensors and a JSON header in one safetensors file."""

    def __init__(self, path: Path) -> None:
        self.path, self.training = path, path / "training"
        self.state_file = self.training / "state.safetensors"
        self.history_file = self.training / "history.json"
        self._writer: Any = None

    def save(self, tensors: dict[str, Tensor], header: Header) -> None:
        """Replace the state, all at once."""
        plain = dataclasses.asdict(header)
        tensors = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        with atomic_file(self.state_file) as draft:
            try:
                save_file(tensors, draft, {"udclib": json.dumps(plain)})
            except SafetensorError as error:
                raise OSError(str(error)) from error
        with atomic_file(self.history_file) as draft:
            draft.write_text(json.dumps(plain, indent=1), "utf-8")

    def load(self) -> tuple[dict[str, Tensor], Header]:
        """The saved tensors and header, of any format so far."""
        try:
            with safe_open(self.state_file, "pt") as file:
                plain = json.loads(file.metadata()["udclib"])
                # Copies, since Windows cannot replace a file of which a tensor is still a view.
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            newer = plain["format_version"] > FORMAT_VERSION
            drop_removed_keys(plain["recipe"])
        except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
            raise UDCError(f"{self.state_file} is not a training state: {error}") from error
        if newer:
            raise UDCError(f"{self.state_file} needs a newer udclib: pip install --upgrade udclib")
        return tensors, parse(Header, plain, str(self.state_file))

    def continued(self, stored: Header, recipe: Recipe, crops_per_step: int) -> Recipe:
        """The recipe to go on with. One that describes another run is refused."""
        recipe = with_earlier_defaults(recipe, stored.recipe)
        changed = [
            key
            for key, value in vars(stored.recipe).items()
            if key not in _FREE_KEYS and _plain(value) != _plain(vars(recipe)[key])
        ]
        if stored.crops_per_step != crops_per_step:
            changed.append(f"batch x accumulate x processes (it was {stored.crops_per_step})")
        if changed:
            raise UDCError(
                f"The run in {self.path} had other settings: {', '.join(changed)}. To train on "
                "with new ones, name it as model.start and choose another output."
            )
        return recipe

    def clear(self) -> None:
        """Remove the state and the logs of an earlier run."""
        for file in (self.state_file, self.history_file):
            file.unlink(missing_ok=True)
        shutil.rmtree(self.training / "tensorboard", ignore_errors=True)

    def remove_if_empty(self) -> None:
        """Leave nothing of a run that was refused."""
        with contextlib.suppress(OSError):
            self.training.rmdir()
            self.path.rmdir()

    def log(self, step: int, values: dict[str, float]) -> None:
        """Add points to the TensorBoard curves, if TensorBoard is installed."""
        if self._writer is None and importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            # This hides the points that a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(self.training / "tensorboard"), purge_step=step)
        for name, value in values.items() if self._writer else ():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        """Finish the logs."""
        if self._writer is not None:
            self._writer.close()


def _plain(value: object) -> object:
    """As JSON gives it back, so that a tuple equals its list, and 1 equals 1.0."""
    return json.loads(json.dumps(value, default=vars))
