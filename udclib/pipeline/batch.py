"""Many files: reading and writing overlap with the network, and a bad file stops nothing."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from udclib import io
from udclib.errors import UDCError
from udclib.messages import tell
from udclib.pipeline.engine import AUTO, Engine, Model
from udclib.pipeline.options import Options
from udclib.pipeline.outputs import Job, check_target, file_identities, is_dng, plan_jobs
from udclib.pipeline.progress import restoring_bar
from udclib.pipeline.result import Result
from udclib.pipeline.running import Advance


@dataclass
class BatchReport:
    """What became of each input file."""

    #: Input to output.
    written: dict[Path, Path] = field(default_factory=dict)
    #: Input to the output that was there already.
    skipped: dict[Path, Path] = field(default_factory=dict)
    #: Input to the cause.
    failed: dict[Path, str] = field(default_factory=dict)


def restore_files(
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    model: Model = AUTO,
    *,
    format: str | None = None,
    recursive: bool = False,
    skip_existing: bool = False,
    shard: tuple[int, int] = (0, 1),
    **options: Any,
) -> BatchReport:
    """Restore files and folders into the folder ``output``, or one file into the file ``output``.

    A file that fails is named with its cause, and the rest go on. Check the report's ``failed``.

    :param format: A suffix for all results, such as ``"jpg"`` or ``"dng"``. By default a photo
        keeps its format and a raw gives a 16-bit PNG.
    :param recursive: Include subfolders, and repeat them in ``output``.
    :param skip_existing: Pass over inputs whose result is there, to go on after an interruption.
    :param shard: ``(index, count)``: do this process's share of the files.
    :param options: The keyword arguments of :func:`restore`.
    """
    settings, (index, count) = Options(**options), shard
    if skip_existing and settings.overwrite:
        raise UDCError("Existing results are either skipped or overwritten. Choose one.")
    if not 0 <= index < count:
        raise UDCError(f"A shard is (index, count) with 0 <= index < count, not {shard}.")
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    jobs = plan_jobs(paths, output, format, recursive)
    engine, report, pending = Engine(model, settings), BatchReport(), []
    identities = file_identities(job.source for job in jobs)
    for job in jobs[index::count]:
        with _noting_failure(job, report):
            check_target(job.target, identities, settings.overwrite or skip_existing)
            if skip_existing and job.target.exists():
                report.skipped[job.source] = job.target
            else:
                pending.append(job)
    with restoring_bar(len(pending), settings.progress) as advance:
        _run(pending, engine, report, advance)
    return report


def _run(jobs: list[Job], engine: Engine, report: BatchReport, advance: Advance | None) -> None:
    """Read one image ahead and write one behind, so that at most three are in memory."""

    def read(job: Job) -> io.Photo | io.RawImage:
        image = io.read_image(job.source, **engine.options.for_files)
        io.check_output(job.target, image)
        return image

    def write(job: Job, result: Result) -> None:
        with _noting_failure(job, report):
            result.write(job.target, engine.options, job.source)
            report.written[job.source] = job.target

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reads = (reader.submit(read, job) for job in jobs)
        ahead = next(reads, None)
        behind: Future[None] | None = None
        for job in jobs:
            current, ahead = ahead, next(reads, None)
            assert current is not None
            with _one_step(advance) as share, _noting_failure(job, report):
                result = engine.restore(
                    current.result(), str(job.source), is_dng(job.target), share
                )
                if behind is not None:
                    behind.result()
                behind = writer.submit(write, job, result)
                del result


@contextmanager
def _one_step(advance: Advance | None) -> Iterator[Advance | None]:
    """Advance by exactly one, however much of it the network reports."""
    left = 1.0

    def share(amount: float) -> None:
        nonlocal left
        amount = min(amount, left)
        left -= amount
        if advance is not None:
            advance(amount)

    yield advance and share
    share(left)


@contextmanager
def _noting_failure(job: Job, report: BatchReport) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # such as running out of memory on one huge file
        cause = str(error) if isinstance(error, UDCError) else f"{type(error).__name__}: {error}"
        report.failed[job.source] = cause
        tell(cause if str(job.source) in cause else f"{job.source}: {cause}")
