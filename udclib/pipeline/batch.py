"""Many files: reading and writing overlap with the network, and a bad file stops nothing."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from udclib import io
from udclib.devices import naming_out_of_memory
from udclib.errors import UDCError
from udclib.kernels.switch import import_cpu_kernels
from udclib.messages import tell
from udclib.pipeline import outputs, provenance
from udclib.pipeline.clips import ClipJob, sample_frames
from udclib.pipeline.engine import AUTO, Engine, Model
from udclib.pipeline.options import Keywords, Options
from udclib.pipeline.outputs import Job
from udclib.pipeline.progress import one_step, restoring_bar
from udclib.pipeline.result import Result
from udclib.pipeline.running import Advance
from udclib.video.containers import is_video

_JUDGED_TOGETHER = 12
_NAMED = 20


@dataclass
class BatchReport:
    """What became of each input file. It is in one of the first four."""

    #: Input to output.
    restored: dict[Path, Path] = field(default_factory=dict)
    #: Input to output, where no model ran: a photo is as it was, and a raw is only developed.
    unchanged: dict[Path, Path] = field(default_factory=dict)
    #: Input to the output that was there already; or to None, if it is of no kind that is read.
    skipped: dict[Path, Path | None] = field(default_factory=dict)
    #: Input to the cause.
    failed: dict[Path, str] = field(default_factory=dict)
    #: With ``"auto"``: input to the checkpoint that was chosen, or to None if it shows no panel.
    models: dict[Path, str | None] = field(default_factory=dict)

    @property
    def written(self) -> dict[Path, Path]:
        """Input to output, restored or unchanged."""
        return self.restored | self.unchanged

    def summary(self) -> str:
        """The counts, such as ``"3 restored, 7 unchanged, 1 failed"``."""
        counts = {
            "restored": len(self.restored),
            "unchanged": len(self.unchanged),
            "skipped": len(self.skipped),
            "failed": len(self.failed),
        }
        return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no files"


def restore_files(
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    model: Model = AUTO,
    *,
    format: str | None = None,
    recursive: bool = False,
    skip_existing: bool = False,
    same_camera: bool = False,
    shard: tuple[int, int] = (0, 1),
    **options: Unpack[Keywords],
) -> BatchReport:
    """Restore files and folders into the folder ``output``, or one file into the file ``output``.

    A file that fails is named with its cause, and the rest go on. Check the report's ``failed``.

    :param format: A suffix for all results, such as ``"jpg"`` or ``"dng"``. By default a photo
        or a video keeps its format and a raw gives a 16-bit PNG.
    :param recursive: Include subfolders, and repeat them in ``output``.
    :param skip_existing: Pass over inputs whose result is there, to go on after an interruption.
        If a result's name is taken by that of another input, it gets its folder's name added.
    :param same_camera: The inputs all come from one camera, so ``"auto"`` judges up to 12 of them
        together, and uses that choice for all.
    :param shard: ``(index, count)``: do this process's share of the files.
    :param options: The keyword arguments of :func:`restore`.
    """
    settings, (index, count) = Options(**options), shard
    if skip_existing and settings.overwrite:
        raise UDCError("Existing results are either skipped or overwritten. Choose one.")
    if not 0 <= index < count:
        raise UDCError(f"A shard is (index, count) with 0 <= index < count, not {shard}.")
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    jobs = outputs.plan_jobs(paths, output, format, recursive)
    engine, report, pending = Engine(model, settings), BatchReport(), []
    identities = outputs.file_identities(job.source for job in jobs)
    for job in jobs[index::count]:
        with _noting_failure(job, report):
            if skip_existing:
                job = _with_own_target(job, jobs, Path(output), settings)
            may_exist = settings.overwrite or skip_existing
            outputs.check_target(job.target, identities, may_exist, is_video(job.source))
            if skip_existing and job.target.exists():
                report.skipped[job.source] = job.target
            else:
                pending.append(job)
    if others := outputs.other_files(paths, output, recursive, jobs)[index::count]:
        report.skipped |= dict.fromkeys(others)
        names = ", ".join(map(str, others[:_NAMED])) + ", ..." * (len(others) > _NAMED)
        tell(f"Skipped, since they are of no kind that is read: {names}")
    if same_camera and pending:
        engine.settle(_samples(jobs, settings), f"{len(jobs)} files of one camera")
    with restoring_bar(len(pending), settings.progress) as advance:
        _run([job for job in pending if not is_video(job.source)], engine, report, advance)
        _run_videos([job for job in pending if is_video(job.source)], engine, report, advance)
    return report


def _with_own_target(job: Job, plan: list[Job], output: Path, options: Options) -> Job:
    """``job`` under the first name that is free, or holds its own result."""
    others = None
    while job.target.is_file() and provenance.is_made_from_another(job.target, job.source, options):
        if job.target == output:
            raise UDCError(f"{output} was made from another input. Choose another name.")
        others = others or outputs.other_names(job, plan)
        job = next(others)
    return job


def _samples(jobs: list[Job], options: Options) -> Iterator[io.Photo | io.RawImage]:
    """Evenly spread inputs, the same in every process. A bad one is reported in its own turn."""
    count = min(len(jobs), _JUDGED_TOGETHER)
    for index in range(count):
        with suppress(UDCError):
            if is_video(source := jobs[index * len(jobs) // count].source):
                yield from sample_frames(source, _JUDGED_TOGETHER // count)
            else:
                yield io.read_image(source, **options.for_files)


def _run(jobs: list[Job], engine: Engine, report: BatchReport, advance: Advance | None) -> None:
    """Read one image ahead and write one behind, so that at most three are in memory."""

    def read(job: Job) -> io.Photo | io.RawImage:
        image = io.read_image(job.source, **engine.options.for_files)
        io.check_output(job.target, image)
        return image

    def write(job: Job, result: Result) -> None:
        with _noting_failure(job, report):
            result.write(job.target, engine.options, job.source)
            provenance.note_result(job.source, job.target)
            (report.restored if result.is_restored else report.unchanged)[job.source] = job.target

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reads = (reader.submit(read, job) for job in jobs)
        ahead = next(reads, None)
        behind: Future[None] | None = None
        if jobs and engine.device.type == "cpu":
            import_cpu_kernels()  # while the first image is read
        for job in jobs:
            current, ahead = ahead, next(reads, None)
            assert current is not None
            with one_step(advance) as share, _noting_failure(job, report):
                result = engine.restore(
                    current.result(), str(job.source), outputs.is_dng(job.target), share
                )
                if engine.is_automatic:
                    report.models[job.source] = engine.choice
                if behind is not None:
                    behind.result()
                behind = writer.submit(write, job, result)
                del result


def _run_videos(
    jobs: list[Job], engine: Engine, report: BatchReport, advance: Advance | None
) -> None:
    for job in jobs:
        with one_step(advance) as share, _noting_failure(job, report):
            clip = ClipJob(job.source, engine)
            if engine.is_automatic:
                report.models[job.source] = clip.engine.choice
            clip.write(job.target, share)
            provenance.note_result(job.source, job.target)
            (report.restored if clip.is_restored else report.unchanged)[job.source] = job.target


@contextmanager
def _noting_failure(job: Job, report: BatchReport) -> Iterator[None]:
    try:
        with naming_out_of_memory():
            yield
    except Exception as error:  # whatever one file does, the others go on
        cause = str(error) if isinstance(error, UDCError) else f"{type(error).__name__}: {error}"
        report.failed[job.source] = cause
        tell(cause if str(job.source) in cause else f"{job.source}: {cause}")
