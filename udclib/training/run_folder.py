"""What a run keeps on disk: its model, and under ``training/`` its state and its logs."""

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
from udclib.training.recipe import Recipe, Share

FORMAT_VERSION = 1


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
class _Header:
    format_version: int
    recipe: Recipe
    crops_per_step: int
    history: Annotated[tuple[Checkpoint, ...], Range(1, 10**6)]


class RunFolder:
    """Reads and writes the state of one run: tensors and a JSON header in one safetensors file."""

    def __init__(self, path: Path, recipe: Recipe, crops_per_step: int) -> None:
        self.path, self.recipe, self.crops_per_step = path, recipe, crops_per_step
        self.state_file = path / "training" / "state.safetensors"
        self.history_file = path / "training" / "history.json"
        self.events = path / "training" / "tensorboard"
        self._writer: Any = None

    def clear(self) -> None:
        """Remove the state and the logs of an earlier run."""
        if self.state_file.exists():
            self.state_file.unlink()
        shutil.rmtree(self.events, ignore_errors=True)

    def save(self, tensors: dict[str, Tensor], history: list[Checkpoint]) -> None:
        """Replace the state, all at once."""
        header = _Header(FORMAT_VERSION, self.recipe, self.crops_per_step, tuple(history))
        plain = dataclasses.asdict(header)
        tensors = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        with atomic_file(self.state_file) as draft:
            try:
                save_file(tensors, draft, {"udclib": json.dumps(plain)})
            except SafetensorError as error:
                raise OSError(str(error)) from error
        with atomic_file(self.history_file) as draft:
            draft.write_text(json.dumps(plain, indent=1), "utf-8")

    def load(self) -> tuple[dict[str, Tensor], list[Checkpoint]]:
        """The saved tensors and history, if this recipe continues the saved one."""
        try:
            with safe_open(self.state_file, "pt") as file:
                plain = json.loads(file.metadata()["udclib"])
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            newer = plain["format_version"] > FORMAT_VERSION
        except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
            raise UDCError(f"{self.state_file} is not a training state: {error}") from error
        if newer:
            raise UDCError(f"{self.state_file} needs a newer udclib: pip install --upgrade udclib")
        header = parse(_Header, plain, str(self.state_file))
        # How the batch is split and computed may change from one machine to the next.
        changed = [
            key
            for key, value in vars(header.recipe).items()
            if key not in ("batch", "accumulate", "speed", "checkpoints", "vgg_weights")
            and json.dumps(value, default=vars, sort_keys=True)
            != json.dumps(getattr(self.recipe, key), default=vars, sort_keys=True)
        ]
        if header.crops_per_step != self.crops_per_step:
            changed.append(f"batch x accumulate x processes (it was {header.crops_per_step})")
        if changed:
            raise UDCError(
                f"The run in {self.path} had other settings: {', '.join(changed)}. To train on "
                "with new ones, name it as model.start and choose another output."
            )
        return tensors, list(header.history)

    def log(self, step: int, values: dict[str, float]) -> None:
        """Add points to the TensorBoard curves, if TensorBoard is installed."""
        if self._writer is None and importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            # This hides the points that a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(self.events), purge_step=step)
        for name, value in values.items() if self._writer else ():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        """Finish the logs."""
        if self._writer is not None:
            self._writer.close()
