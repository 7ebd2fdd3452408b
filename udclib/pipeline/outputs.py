"""Where results go: one name each, and never over an input."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from udclib import io
from udclib.atomic import check_writable
from udclib.errors import UDCError
from udclib.io.folders import image_stem, name_key
from udclib.video.containers import MUXERS, is_video, video_suffix

_SUFFIXES = {*io.OUTPUT_SUFFIXES, *MUXERS}


@dataclass(frozen=True)
class Job:
    """One input and its output."""

    source: Path
    target: Path


def is_dng(path: Path) -> bool:
    """Whether ``path`` asks for a raw file."""
    return path.suffix.lower() == ".dng"


def file_identities(paths: Iterable[str | os.PathLike[str]]) -> set[tuple[int, int | str]]:
    """What tells the existing files among ``paths`` apart, under whatever link or spelling."""
    identities = set()
    for path in map(Path, paths):
        with suppress(OSError, ValueError):
            status = path.stat()
            identities.add((status.st_dev, status.st_ino or str(path.resolve())))
    return identities


def check_target(
    target: Path, inputs: set[tuple[int, int | str]], overwrite: bool, video: bool = False
) -> None:
    """Refuse, before any work, an output that may not or cannot be written."""
    if file_identities([target]) & inputs:
        raise UDCError(f"{target} is an input, and inputs are never overwritten. Name another.")
    check_writable(target, overwrite)
    if video != (target.suffix.lower() in MUXERS):
        only = f"A video, and only a video, is written as {' '.join(MUXERS)}"
        raise UDCError(f"Cannot write {target}. {only}")
    if not video:
        io.check_output(target)


def default_output(inputs: Sequence[Path], format: str | None) -> str:
    """A name beside the one input: ``selfie-restored.jpg``, or the folder ``photos-restored``."""
    if len(inputs) > 1:
        _require_all(inputs)
        raise UDCError("For several inputs, name a folder for the results with -o.")
    (source,) = inputs
    if source.is_dir():
        named = source.resolve() if source.name in ("", "..") else source
        return f"{named}-restored{os.sep}"
    return str(source.with_name(_result_name(source, _suffix(format), "-restored")))


def plan_jobs(
    inputs: Sequence[Path], output: str | os.PathLike[str], format: str | None, recursive: bool
) -> list[Job]:
    """Give each input file its output. The plan is the same in every process and on a rerun."""
    names_folder = os.fspath(output).endswith(("/", os.sep)) or Path(output).is_dir()
    output, suffix = Path(output), _suffix(format)
    if len(inputs) == 1 and not inputs[0].is_dir() and output.suffix and not names_folder:
        if suffix and suffix != output.suffix.lower():
            raise UDCError(f"The format {format} contradicts the output's name, {output}.")
        return [Job(inputs[0], output)]
    if not names_folder and (output.exists() or output.suffix.lower() in _SUFFIXES):
        _require_all(inputs)
        raise UDCError(
            f"For a folder or several inputs, the output must be a folder, not {output}."
        )
    check_writable(output, overwrite=True, folder=True)
    if suffix and suffix not in MUXERS:
        io.check_output(output / f"*{suffix}")
    jobs = {}
    for source, folder in _sources(inputs, output, recursive, _images_and_videos):
        target = output / folder / _result_name(source, suffix)
        jobs[source.parent.resolve() / source.name] = Job(source, target)
    if not jobs:
        hint = "" if recursive else " For subfolders, pass --recursive (recursive=True)."
        raise UDCError(f"There are no images or videos in {', '.join(map(str, inputs))}.{hint}")
    return _with_distinct_targets(list(jobs.values()))


def other_files(
    inputs: Sequence[Path], output: str | os.PathLike[str], recursive: bool, plan: Iterable[Job]
) -> list[Path]:
    """The files in the input folders that the ``plan`` passes over."""
    planned, folders = {job.source for job in plan}, [path for path in inputs if path.is_dir()]
    found = _sources(folders, Path(output), recursive, io.list_other_files)
    return [file for file, _ in found if file not in planned]


def other_names(job: Job, plan: Iterable[Job]) -> Iterator[Job]:
    """``job`` under names that the ``plan`` leaves free: with its folder's, and then a number."""
    planned, folder = {_key(other.target) for other in plan}, job.source.parent.resolve().name
    marks = itertools.chain([folder], (f"{folder}_{number}" for number in itertools.count(2)))
    jobs = (_marked(job, job.target, mark) for mark in marks)
    return (job for job in jobs if _key(job.target) not in planned)


def _result_name(source: Path, suffix: str | None, mark: str = "") -> str:
    """A ``suffix`` for images leaves videos in their format, and the other way round."""
    video = is_video(source)
    if suffix is None or video != (suffix in MUXERS):
        suffix = video_suffix(source) if video else io.default_suffix(source)
    stem = source.stem if source.suffix.lower() in MUXERS else image_stem(source)
    return f"{stem}{mark}{suffix}"


def _suffix(format: str | None) -> str | None:
    return format and f".{format.lower().removeprefix('.')}"


def _require_all(inputs: Sequence[Path]) -> None:
    """Inputs that were meant as one are mostly a name that the shell split, or lack their -o."""
    if len(inputs) > 1 and (missing := [path for path in inputs if not os.path.lexists(path)]):
        raise UDCError(
            f"There is no file {missing[0]}. Put a name with spaces in quotes, and -o before "
            "the output."
        )


def _images_and_videos(folder: Path, recursive: bool) -> list[Path]:
    videos = filter(is_video, io.list_other_files(folder, recursive))
    return [*io.list_images(folder, recursive), *videos]


def _sources(
    inputs: Sequence[Path],
    output: Path,
    recursive: bool,
    listed: Callable[[Path, bool], list[Path]],
) -> Iterable[tuple[Path, Path]]:
    """Each input file, with the subfolder that it keeps in the output."""
    results = output.resolve()
    for path in inputs:
        if not path.is_dir():
            yield path, Path()
            continue
        root = path.resolve()
        if root == results:
            raise UDCError(f"{output} is an input folder. Write the results to another one.")
        for file in listed(path, recursive):
            relative = file.relative_to(path)
            # Earlier results in a subfolder of the input are not inputs.
            if not (results.is_relative_to(root) and (root / relative).is_relative_to(results)):
                yield file, relative.parent


def _with_distinct_targets(jobs: list[Job]) -> list[Job]:
    """Rename outputs that collide: by the input's suffix, else by its folder, else by number."""
    plain = [job.target for job in jobs]
    for mark in (lambda source: source.suffix[1:], lambda source: source.parent.resolve().name):
        counts = Counter(_key(job.target) for job in jobs)
        jobs = [
            _marked(job, base, mark(job.source)) if counts[_key(job.target)] > 1 else job
            for job, base in zip(jobs, plain, strict=True)
        ]
    taken, numbers, distinct = set(), Counter[str](), []
    for job in jobs:
        base = job.target
        while _key(job.target) in taken:
            numbers[_key(base)] += 1
            job = _marked(job, base, str(numbers[_key(base)] + 1))
        taken.add(_key(job.target))
        distinct.append(job)
    return distinct


def _marked(job: Job, base: Path, mark: str) -> Job:
    return replace(job, target=base.with_name(f"{base.stem}_{mark}{base.suffix}"))


def _key(path: Path) -> str:
    return name_key(str(path))
