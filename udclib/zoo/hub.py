"""Downloads from the Hugging Face Hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from udclib.errors import UDCError
from udclib.zoo.config import CONFIG_FILE, WEIGHTS_FILE

_LOG_IN = "run `hf auth login`, or set HF_TOKEN"


@dataclass(frozen=True)
class Access:
    """How to reach the Hub and its cache."""

    token: str | bool | None = field(default=None, repr=False)
    cache_dir: str | os.PathLike[str] | None = None
    offline: bool = False


def download(repo: str, revision: str | None, access: Access) -> Path:
    """The cached folder with the config and the weights of one commit of ``repo``."""
    from huggingface_hub import snapshot_download

    with hub_errors(repo):
        folder = Path(
            snapshot_download(
                repo,
                revision=revision,
                allow_patterns=[CONFIG_FILE, WEIGHTS_FILE],
                token=access.token,
                cache_dir=None if access.cache_dir is None else Path(access.cache_dir),
                local_files_only=access.offline,
            )
        )
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise UDCError(f"{repo} on the Hub has no {name}, so it is not a udclib checkpoint.")
    return folder


def _refusal(repo: str, error: BaseException | None) -> str | None:
    """The message for a 4xx answer, which the client often wraps in an error of another kind."""
    while error is not None:
        status = getattr(getattr(error, "response", None), "status_code", 0)
        if 400 <= status < 500:
            advice = f"\nFor a token that gives access, {_LOG_IN}." if status in (401, 403) else ""
            return f"The Hub refused a request for {repo}: {error}{advice}"
        error = error.__cause__
    return None


@contextmanager
def hub_errors(repo: str) -> Iterator[None]:
    """Turn the Hub client's errors into ones that name the cause."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise UDCError(f"{repo} is gated. Accept its terms on the Hub, then {_LOG_IN}.") from error
    except errors.RepositoryNotFoundError as error:
        raise UDCError(
            f"{repo} is not a local path, and on the Hub it is missing or private (the Hub does "
            f"not tell which). Check the name. For a private repository, {_LOG_IN}."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UDCError(f"{repo} is on the Hub, but has no such revision.") from error
    except errors.LocalEntryNotFoundError as error:
        cause = error.__cause__
        offline = cause is None or isinstance(cause, errors.OfflineModeIsEnabled)
        reason = "offline mode is on" if offline else f"the Hub is unreachable ({cause})"
        message = _refusal(repo, error) or f"{repo} is not in the cache, and {reason}."
        raise UDCError(message) from error
    except (errors.HFValidationError, errors.LocalTokenNotFoundError) as error:
        raise UDCError(str(error)) from error
    except Exception as error:  # the client's transport errors share no base class across versions
        failure = f"The Hub is unreachable, or the transfer of {repo} failed: {error}"
        raise UDCError(_refusal(repo, error) or failure) from error
